"""The test of one more effect for a variant, with the covariance fitted once."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.models.brsvd.fit import Fit
from bhgen_cli.models.brsvd.probit import Propagation, log_normal_density
from bhgen_cli.models.panels import Panel, cached_slices
from bhgen_cli.models.regression import has_long_tails
from bhgen_cli.models.saddlepoint import log_two_sided_p
from bhgen_cli.models.shuffled_sum import ShuffledSum
from bhgen_cli.models.special import LN10, expit, log_normal_cdf, softplus, z_from_neg_log10_p

# Of the extra effect for one allele, in standard deviations of the trait or of the liability.
EFFECT_SD = 0.2
# Nearer the centre the normal distribution is as good, and the saddlepoint is unstable.
_SADDLEPOINT_FROM = 1.9


class Association(NamedTuple):
    z: Floats
    standard_error: Floats
    log10_bf: Floats


class Scores(NamedTuple):
    """For each variant of a panel: g′`Fit.scores`, g′Pg and g′Mg."""

    score: Floats
    information: Floats
    squares: Floats


class Test(Protocol):
    def __call__(self, panel: Panel, scores: Scores) -> Association: ...


def test_for(fit: Fit) -> Test:
    return LinearTest(fit) if fit.propagation is None else ProbitTest(fit, fit.propagation)


def _log10_bayes_factor(z: Floats, standard_error: Floats) -> Floats:
    """`standard_error` is in the units of `EFFECT_SD`."""
    ratio = (EFFECT_SD / standard_error) ** 2
    log10_bf: Floats = (z**2 * ratio / (1 + ratio) - np.log1p(ratio)) / (2 * LN10)
    return log10_bf


class LinearTest:
    """Generalised least squares: the estimate is g′Py / g′Pg, with variance σ² / g′Pg.

    If Py has long tails, a rare variant's score does too. Its error is then widened until the
    normal tail of z is that of the score with Py shuffled.
    """

    def __init__(self, fit: Fit) -> None:
        trait = fit.kinship.trait
        self.variance = float(fit.scores @ trait.residuals) / trait.degrees_of_freedom
        self.trait_sd, self.adjust = float(trait.values.std(ddof=1)), trait.adjust
        self.long_tail = ShuffledSum(fit.scores) if has_long_tails(fit.scores) else None

    def __call__(self, panel: Panel, scores: Scores) -> Association:
        error = np.sqrt(self.variance / scores.information)
        z = scores.score / scores.information / error
        if self.long_tail:
            size = np.abs(z)
            honest = self.long_tail.honest_z(size, lambda r: self.adjust(panel.dense(rows=r).T).T)
            widening = np.divide(size, honest, out=np.ones(len(z)), where=honest < size)
            z, error = z / widening, error * widening
        return Association(z, error, _log10_bayes_factor(z, error / self.trait_sd))


@dataclass(frozen=True)
class _BernoulliSums:
    """Σ_i weights[row, i] (y_i − μ_i), for independent y_i with these log odds."""

    weights: Floats
    log_odds: Floats

    def value(self, rows: Ints, theta: Floats) -> Floats:
        tilt = theta[:, None] * self.weights[rows]
        total: Floats = softplus(self.log_odds + tilt).sum(axis=1) - softplus(self.log_odds).sum()
        centred: Floats = total - tilt @ expit(self.log_odds)
        return centred

    def derivatives(self, rows: Ints, theta: Floats) -> tuple[Floats, Floats]:
        weights = self.weights[rows]
        terms = weights * expit(self.log_odds + theta[:, None] * weights)
        slope = terms.sum(axis=1) - weights @ expit(self.log_odds)
        return slope, np.maximum(np.vecdot(terms, weights - terms), 0)


class ProbitTest:
    """The score is g′α, where α_i = h_i (y_i − μ_i) and μ_i is predicted from everyone else.

    Were people independent, its variance would be Σ d_i g̃_i², with d = h² μ (1 − μ) and g̃ the
    genotype less its d-weighted fit on the covariates. Relatedness multiplies that by g′Pg / g′Mg
    over the mean eigenvalue of P. The tail is that of the independent sum, by saddlepoint.
    """

    def __init__(self, fit: Fit, state: Propagation) -> None:
        trait = fit.kinship.trait
        z = np.clip(state.cavity_z[:, 0], -8, 8)
        log_case, log_control = log_normal_cdf(z), log_normal_cdf(-z)
        self.log_odds = log_case - log_control
        binomial = np.exp(log_case + log_control)
        self.slopes = np.exp(log_normal_density(z)) / binomial / state.cavity_sd[0]
        self.variances = self.slopes**2 * binomial
        # The residuals' own size replaces the predicted one, as σ² does for a quantitative trait.
        dispersion = fit.scores @ fit.scores / self.variances.sum()
        mean_eigenvalue = fit.kinship.eigenvalues.resolvent(fit.ridge) / trait.degrees_of_freedom
        self.inflation = float(dispersion / mean_eigenvalue)
        self.to_log_odds = math.sqrt(self.variances.sum() / binomial.sum())
        # Orthonormal under the weights d.
        self.roots = np.sqrt(self.variances)
        self.basis = np.linalg.qr(trait.basis * self.roots[:, None]).Q.astype(np.float32)

    def __call__(self, panel: Panel, scores: Scores) -> Association:
        relatedness = self.inflation * scores.information / scores.squares
        z, error = np.empty(len(panel)), np.empty(len(panel))
        for rows in cached_slices(len(panel), len(self.roots)):
            weighted = panel.dense(rows=rows) * self.roots.astype(np.float32)
            weighted -= (weighted @ self.basis) @ self.basis.T
            independent = np.vecdot(weighted, weighted).astype(np.float64)
            # Only people whom the covariates already classify carry such a variant.
            independent[independent < 1e-6 * self.variances.mean() * scores.squares[rows]] = np.nan
            error[rows] = 1 / np.sqrt(independent * relatedness[rows])
            normal = scores.score[rows] * error[rows]
            far = np.flatnonzero(np.abs(normal) > _SADDLEPOINT_FROM)
            weights = weighted[far] * (self.slopes / self.roots) / np.sqrt(independent[far, None])
            log_p = log_two_sided_p(_BernoulliSums(weights, self.log_odds), normal[far])
            size = z_from_neg_log10_p(-log_p / LN10)
            normal[far] = np.copysign(size, normal[far])
            z[rows] = normal
        return Association(z, error * self.to_log_odds, _log10_bayes_factor(z, error))
