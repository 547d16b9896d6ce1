"""The samplers of the Bayesian risk index. `bhgen_cli.models.ibri` states the model.

A row is one variant in one gene, and a column is its genotypes. A cell is one value of a gene's
own parameters: a bin of the log load, an inclusion level and a risk share.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, M_LN2, M_PI, expm1, fabs, floor, log1p, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_beta,
    random_standard_normal,
    random_standard_uniform,
)

from draws cimport accept, bit_generator
from logistic cimport expit, softplus
from normal cimport normal_cdf
from vector cimport exp, hot, log

import numpy as np

include "ibri/columns.pxi"
include "ibri/likelihood.pxi"
include "ibri/tempered.pxi"
include "ibri/collapsed.pxi"
include "ibri/maximised.pxi"
include "ibri/genes.pxi"
include "ibri/importance.pxi"
include "ibri/moves.pxi"
include "ibri/hyper.pxi"
include "ibri/sampler.pxi"
