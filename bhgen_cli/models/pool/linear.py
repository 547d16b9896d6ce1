"""Weighted regression of each site's read rates on the pools' design.

It needs only the model's first two moments, so its sums of squares are unbiased however sparse
the reads. The dispersion, the calibration and the burden test rest on it.
"""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats


@dataclass(frozen=True)
class LinearFit:
    """All are [sites, pools]."""

    fitted: Floats
    residuals: Floats
    leverage: Floats


def fit_rates(rates: Floats, weights: Floats, design: Floats) -> LinearFit:
    """Pools of weight 0 are left out, even if that leaves a site's design short of full rank."""
    n_terms = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    weights = weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    # einsum, unlike BLAS, gives a site the same digits whatever block it is in.
    information = np.einsum("sp,pk->sk", weights, products).reshape(-1, n_terms, n_terms)
    inverse = np.linalg.inv(information + 1e-10 * np.eye(n_terms))
    coefficients = np.einsum("sij,sj->si", inverse, np.einsum("sp,pj->sj", weights * rates, design))
    fitted = np.einsum("sj,pj->sp", coefficients, design)
    leverage = weights * np.einsum("sk,pk->sp", inverse.reshape(len(rates), -1), products)
    return LinearFit(fitted, rates - fitted, leverage)


def status_given_covariates(weights: Floats, design: Floats) -> Floats:
    """The part of status that the other columns leave unexplained, under each row of weights."""
    status = np.broadcast_to(design[:, -1], weights.shape)
    return fit_rates(status, weights, design[:, :-1]).residuals
