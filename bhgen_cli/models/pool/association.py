"""Each site's test and posterior, as the columns of a table."""

import numpy as np

from bhgen_cli.arrays import Array, Bools, Floats
from bhgen_cli.models.pool.learning import Hyper
from bhgen_cli.models.pool.linear import status_given_covariates
from bhgen_cli.models.pool.quadrature import fit_sites
from bhgen_cli.models.pool.study import Pools, Reads
from bhgen_cli.models.special import neg_log10_p_from_z

POSTERIOR_COLUMNS = ("post_mean", "post_sd", "ci_lower", "ci_upper")


def is_testable(reads: Reads, pools: Pools) -> Bools:
    """Whether the pools that have reads can tell status from the other columns of the design."""
    covered = (reads.depth > 0).astype(np.float64)
    testable: Bools = np.asarray(covered.all(axis=1))
    if not testable.all():
        partly = covered[~testable]
        left = partly * status_given_covariates(partly, pools.design) ** 2
        testable[~testable] = left.sum(axis=1) > 1e-6
    return testable


def z_from_t(t: Floats, degrees: Floats | float) -> Floats:
    """The normal deviate with the tail area of Student's t (Wallace 1959), safe at any size."""
    shrunk = np.sqrt(degrees * np.log1p(t * t / degrees))
    return np.copysign(shrunk * (8 * degrees + 1) / (8 * degrees + 3), t)


def signed_root(fits: Array, hyper: Hyper) -> Floats:
    """The calibrated likelihood ratio as a normal deviate.

    A dispersion learned from few sites is uncertain, which makes the root a t statistic.
    """
    root = np.sqrt(fits["ratio"] / hyper.calibration.at(fits["frequency"]))
    root = np.copysign(root, fits["beta"])
    return z_from_t(root, hyper.dispersion.degrees) if hyper.dispersion.degrees else root


def associate(reads: Reads, pools: Pools, hyper: Hyper) -> tuple[Array, dict[str, Floats]]:
    """The kernel's records, and the method's own columns of the variants table."""
    fits = fit_sites(reads, pools, hyper.prior, hyper.dispersion.value)
    neg_log10_p = neg_log10_p_from_z(signed_root(fits, hyper))
    estimates = ("case_frequency", "control_frequency", "error_rate", "beta", "standard_error")
    return fits, {
        **{name: fits[name].copy() for name in estimates},
        "p_value": 10.0**-neg_log10_p,
        "neg_log_10_p_value": neg_log10_p,
        **{name: fits[name].copy() for name in (*POSTERIOR_COLUMNS, "log10_bf")},
    }
