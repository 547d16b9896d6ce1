"""The regression of a trait on its covariates alone, which every method starts from.

    binary:        logit P(y = 1) = offset + Z a
    quantitative:  y ~ N(offset + Z a, σ²)

Z is [n, q], with the intercept first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.models.special import expit, half_ranks, normal_scores_by_half_rank, softplus

# A column is collinear when the earlier ones leave less than this share of its variance.
_COLLINEAR = 1e-8
_MAX_STEPS = 200
# Keeps Newton's equations solvable while a coefficient runs off under separation.
_RIDGE = 1e-10


@dataclass(frozen=True)
class Design:
    """The intercept, then covariates centred and scaled to unit variance, of full rank.

    A covariate's effect for one unit as given is its coefficient over its scale.
    """

    matrix: Floats
    names: tuple[str, ...]
    scales: Floats

    @property
    def covariates(self) -> Floats:
        """Centred, in the units given."""
        return self.matrix[:, 1:] * self.scales

    @staticmethod
    def of(covariates: Floats, names: Sequence[str]) -> Design:
        """Leaves out each column that is constant or that earlier columns determine."""
        n = len(covariates)
        centred = covariates - covariates.mean(axis=0)
        scales = centred.std(axis=0)
        varies = np.ptp(covariates, axis=0) > 0
        standard = np.where(varies, centred / np.where(varies, scales, 1), 0)
        keep = independent_columns(standard.T @ standard / n)
        return Design(
            np.ascontiguousarray(np.column_stack([np.ones(n), standard[:, keep]])),
            tuple(name for name, kept in zip(names, keep, strict=True) if kept),
            scales[keep],
        )


def independent_columns(correlation: Floats) -> Bools:
    """Which columns add something to those before them."""
    left = correlation.copy()
    keep = np.zeros(len(left), np.bool_)
    for k in range(len(left)):
        if left[k, k] > _COLLINEAR:
            keep[k] = True
            left -= np.outer(left[k], left[k]) / left[k, k]
    return keep


@dataclass(frozen=True)
class NullFit:
    """The maximum-likelihood fit. `covariance` is that of the coefficients.

    For a binary trait `weights` is mean · (1 − mean) and `residual_variance` is 1. For a
    quantitative one `weights` is 1 and `residual_variance` has n − q degrees of freedom.
    """

    coefficients: Floats
    predictor: Floats
    mean: Floats
    weights: Floats
    residuals: Floats
    covariance: Floats
    residual_variance: float
    log_likelihood: float


def has_long_tails(residuals: Floats, least: float = 1.0) -> bool:
    """Whether their excess kurtosis is above `least`, and above what chance gives normal errors."""
    kurtosis = np.mean(residuals**4) / np.mean(residuals**2) ** 2 - 3
    return bool(kurtosis > max(least, 4 * math.sqrt(24 / len(residuals))))


def with_normal_residuals(fit: NullFit) -> Floats:
    """The quantitative trait, with normal scores of the same spread in place of its residuals."""
    n = len(fit.residuals)
    scores = normal_scores_by_half_rank(n)[half_ranks(fit.residuals)]
    return fit.mean + scores * math.sqrt(fit.residuals.var() / scores.var())


def logistic_log_likelihood(trait: Floats, predictor: Floats) -> float:
    return -float(softplus(np.where(trait > 0, -predictor, predictor)).sum())


def fit_null(design: Floats, trait: Floats, binary: bool, offset: Floats | None = None) -> NullFit:
    """Where covariates separate some people, their weights end near 0 and they add nothing."""
    known = np.zeros(len(trait)) if offset is None else offset
    return _fit_logistic(design, trait, known) if binary else _fit_linear(design, trait, known)


def _fit_linear(design: Floats, trait: Floats, offset: Floats) -> NullFit:
    n, q = design.shape
    coefficients = np.linalg.lstsq(design, trait - offset)[0].astype(np.float64)
    mean = offset + design @ coefficients
    residuals = trait - mean
    squares = max(float(residuals @ residuals), 1e-300)
    variance = squares / max(n - q, 1)
    covariance = variance * np.linalg.inv(design.T @ design).astype(np.float64)
    log_likelihood = -0.5 * n * (math.log(2 * math.pi * squares / n) + 1)
    return NullFit(
        coefficients, mean, mean, np.ones(n), residuals, covariance, variance, log_likelihood
    )


def _fit_logistic(design: Floats, trait: Floats, offset: Floats) -> NullFit:
    coefficients = np.zeros(design.shape[1])
    predictor = offset
    log_likelihood = logistic_log_likelihood(trait, predictor)
    for _ in range(_MAX_STEPS):
        mean = expit(predictor)
        weights = mean * expit(-predictor)
        information = (design.T * weights) @ design + _RIDGE * np.eye(design.shape[1])
        score = design.T @ (trait - mean)
        step = np.linalg.solve(information, score)
        if score @ step < 1e-10:
            break
        while True:
            predictor = offset + design @ (coefficients + step)
            proposed = logistic_log_likelihood(trait, predictor)
            if not proposed < log_likelihood - 1e-9 * (1 + abs(log_likelihood)):
                break
            step /= 2
        coefficients, log_likelihood = coefficients + step, proposed
    covariance = np.linalg.inv(information).astype(np.float64)
    return NullFit(
        coefficients, predictor, mean, weights, trait - mean, covariance, 1.0, log_likelihood
    )
