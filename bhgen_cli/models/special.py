"""Special functions on arrays, in logs where a float would underflow."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.kernels.normal_functions import log_normal_cdf as log_normal_cdf
from bhgen_cli.kernels.normal_functions import normal_cdf as normal_cdf
from bhgen_cli.kernels.normal_functions import normal_quantile as normal_quantile
from bhgen_cli.kernels.normal_functions import upper_quantile_of_log

LN2 = math.log(2)
LN10 = math.log(10)
Z_95 = 1.959963984540054


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, dtype=np.float64)


def neg_log10_p_from_z(z: ArrayLike) -> Floats:
    """Of the two-sided test."""
    log_p: Floats = log_normal_cdf(-np.abs(_floats(z))) + LN2
    return np.abs(log_p) / LN10


def z_from_neg_log10_p(neg_log10_p: ArrayLike) -> Floats:
    """|z| of a two-sided test."""
    return upper_quantile_of_log(-LN10 * _floats(neg_log10_p) - LN2)


def half_ranks(values: Floats) -> Ints:
    """Twice each value's rank from 0, which is whole even where ties take their mean rank."""
    _, value, counts = np.unique(values, return_inverse=True, return_counts=True)
    doubled: Ints = 2 * np.cumsum(counts) - counts - 1
    return doubled[value].reshape(values.shape)


def normal_scores_by_half_rank(n: int) -> Floats:
    """Blom's scores of n values, indexed by `half_ranks`."""
    return normal_quantile((np.arange(2 * n - 1) / 2 + 0.625) / (n + 0.25))


def expit(x: ArrayLike) -> Floats:
    with np.errstate(over="ignore"):
        probability: Floats = 1 / (1 + np.exp(-_floats(x)))
    return probability


def softplus(x: Floats) -> Floats:
    """log(1 + exp(x)), to an absolute error of 1e-16. NumPy's logaddexp is far slower."""
    return np.asarray(np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x))))


def logit(p: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        log_odds: Floats = np.log(_floats(p)) - np.log1p(-_floats(p))
    return log_odds


def log_sum_exp(values: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Floats:
    peak = np.max(_floats(values), axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    with np.errstate(divide="ignore"):
        total = np.log(np.exp(_floats(values) - peak).sum(axis=axis))
    return _floats(total + np.squeeze(peak, axis=axis))
