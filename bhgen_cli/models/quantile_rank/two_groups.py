"""The two-groups model.

    z_j ~ N(V_j, 1),  T_j = |z_j|                       j = 1..n
    V_j = 0, or with probability expit(x_j·γ) a draw from the slab
    slab: symmetric, and uniform on each of G pieces of |V| ≥ 1, with weights w = softmax(0, θ)

The priors are N(−4, 4²) for the log odds of an average variant, N(0, s²) for each effect, and a
fraction of an observation in each piece. The scale s is the most probable of a few, so useless
annotations are shrunk away. The score is the posterior log odds, at the mode of θ, averaged over
a normal approximation for γ, and with the odds discounted by a tenth.
"""

import math
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.quantile_rank.newton import Derivatives, Mode, maximise
from bhgen_cli.models.quantile_rank.quantile import log10_against_null
from bhgen_cli.models.quantile_rank.rows import (
    Predictors,
    Ranking,
    Rows,
    distinct,
    normal_parameters,
)
from bhgen_cli.models.special import LN10, expit, log_normal_cdf, log_sum_exp

_FIRST_EDGES = (*np.arange(1, 4, 0.25), 4.0, 4.5, 5.0, 6.0, 8.0)
_INTERCEPT_MEAN, _INTERCEPT_SD = -4.0, 4.0
# Prior scales of the effects, with their own prior probabilities.
_EFFECT_SCALES = {2.0: 0.5, 1.0: 0.45, 0.5: 0.04, 0.25: 0.01}
# A chance excess of small T passes for weak signals, and a deficit cannot undo that. Where all
# true signals are strong, the fit finds about 4% too many. This factor on the odds keeps the FDR.
_CAUTION = 0.9
# The slab's density is tabulated at this many values of T to the unit.
_GRID = 512


@dataclass(frozen=True)
class _Slab:
    edges: Floats

    @staticmethod
    def reaching(largest: float) -> _Slab:
        edges = list(_FIRST_EDGES)
        while edges[-1] < largest + 4:
            edges.append(1.5 * edges[-1])
        return _Slab(np.array(edges))

    def pseudo_counts(self) -> Floats:
        """Least where a signal is hard to tell from a null: weight there understates the FDR."""
        return np.where(self.edges[1:] <= 2, 0.02, 0.1)

    def _truncated(self, statistic: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """`[T, sign, piece]`: the mean ±T, the piece's ends about it, and the log mass between."""
        mean = statistic[:, None, None] * np.array([[1.0], [-1.0]])
        low, high = self.edges[:-1] - mean, self.edges[1:] - mean
        near = log_normal_cdf(np.minimum(high, -low))
        far = log_normal_cdf(np.minimum(low, -high))
        return mean, low, high, near + np.log1p(-np.exp(far - near))

    def log_densities(self, statistic: Floats) -> Floats:
        """`[T, piece]`: the folded likelihood φ(T − V) + φ(T + V), averaged over each piece."""
        log_mass = self._truncated(statistic)[3]
        densities: Floats = log_sum_exp(log_mass, axis=1) - np.log(np.diff(self.edges))
        return densities

    def posterior(self, statistic: Floats, log_weights: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density of T, and the mean and variance of |V|, given that V is not 0."""
        mean, low, high, log_mass = self._truncated(statistic)
        log_joint = log_mass + log_weights - np.log(np.diff(self.edges))
        log_density = log_sum_exp(log_joint, axis=(1, 2))
        share = np.exp(log_joint - log_density[:, None, None])
        at_low, at_high = (
            np.exp(-0.5 * end**2 - log_mass) / math.sqrt(2 * math.pi) for end in (low, high)
        )
        shift = at_low - at_high
        overall = (share * (mean + shift)).sum(axis=(1, 2))
        within = 1 + low * at_low - high * at_high - shift**2
        between = (mean + shift - overall[:, None, None]) ** 2
        return log_density, overall, (share * (within + between)).sum(axis=(1, 2))


def _log_weights(theta: Floats) -> Floats:
    logits = np.append(0.0, theta)
    log_weights: Floats = logits - log_sum_exp(logits)
    return log_weights


class _Posterior:
    """The log posterior of (γ, θ). The slab sees only the distinct values of the rounded T."""

    def __init__(self, rows: Rows, slab: _Slab, threads: int) -> None:
        self.rows, self.threads, self.p = rows, threads, len(rows.design)
        self.pseudo_counts = slab.pseudo_counts()
        levels, self.level = distinct(np.rint(rows.statistic * _GRID).astype(np.int64))
        statistic = levels / _GRID
        self.log_ratios = LN10 * log10_against_null(
            slab.log_densities(statistic), statistic[:, None]
        )
        # Only differences between pieces matter once association is certain.
        self.log_ratios -= np.maximum(self.log_ratios.max(axis=1, keepdims=True) - 200, 0)

    def mode(self, scale: float, start: Floats) -> Mode:
        return maximise(lambda point: self._with_prior(point, scale), start)

    def _with_prior(self, point: Floats, scale: float) -> Derivatives:
        p = self.p
        log_weights = _log_weights(point[p:])
        value, gradient, information = self._likelihood(point[:p], log_weights)
        sd = np.append(_INTERCEPT_SD, np.full(p - 1, scale))
        standard = (point[:p] - _INTERCEPT_MEAN * (np.arange(p) == 0)) / sd
        weights, total = np.exp(log_weights[1:]), self.pseudo_counts.sum()
        value += self.pseudo_counts @ log_weights - 0.5 * standard @ standard - np.log(sd).sum()
        gradient += np.append(-standard / sd, self.pseudo_counts[1:] - total * weights)
        information[:p, :p] += np.diag(sd**-2)
        information[p:, p:] += total * (np.diag(weights) - np.outer(weights, weights))
        return value, gradient, information

    def _likelihood(self, gamma: Floats, log_weights: Floats) -> Derivatives:
        log_joint = self.log_ratios + log_weights
        log_ratio = log_sum_exp(log_joint, axis=1)
        share, weights = np.exp(log_joint - log_ratio[:, None])[:, 1:], np.exp(log_weights[1:])
        slope = share - weights  # of log_ratio in θ
        parts = self.rows.map(lambda run: self._sums(run, gamma, log_ratio, slope), self.threads)
        totals = next(parts)
        for part in parts:
            totals = [total + term for total, term in zip(totals, part, strict=True)]
        value, score, of_gamma, mixed, associated, doubt = totals
        of_theta = (
            (share.T * associated) @ share
            - np.diag(associated @ slope)
            - associated.sum() * np.outer(weights, weights)
            - (slope.T * doubt) @ slope
        )
        information = np.block([[of_gamma, mixed], [mixed.T, of_theta]])
        return float(value), np.append(score, associated @ slope), information

    def _sums(self, run: slice, gamma: Floats, log_ratio: Floats, slope: Floats) -> list[Floats]:
        x, weight = self.rows.design[:, run].astype(np.float64), self.rows.weight[run]
        level = self.level[run]
        log_odds = gamma @ x
        posterior_log_odds = log_odds + log_ratio[level]
        prior, posterior = expit(log_odds), expit(posterior_log_odds)
        doubt = weight * posterior * (1 - posterior)
        return [
            weight @ (np.logaddexp(0, posterior_log_odds) - np.logaddexp(0, log_odds)),
            x @ (weight * (posterior - prior)),
            (x * (weight * prior * (1 - prior) - doubt)) @ x.T,
            -(x * doubt) @ slope.take(level, axis=0),
            np.bincount(level, weight * posterior, len(slope)).astype(np.float64),
            np.bincount(level, doubt, len(slope)).astype(np.float64),
        ]


def _fit(rows: Rows, slab: _Slab, threads: int) -> tuple[Mode, float]:
    """The mode under the likeliest prior scale of the effects, and that scale."""
    p = len(rows.design)
    start = np.zeros(p + len(slab.edges) - 2)
    start[0] = _INTERCEPT_MEAN
    if pilot := rows.pilot():
        start = _fit(pilot, slab, threads)[0].point
    posterior = _Posterior(rows, slab, threads)
    fits = []
    for scale in _EFFECT_SCALES if p > 1 else [1.0]:
        fits.append((posterior.mode(scale, start), scale))
        start = fits[-1][0].point
    return max(fits, key=lambda fit: fit[0].log_evidence + math.log(_EFFECT_SCALES[fit[1]]))


def _averaged_log_odds(mean: Floats, sd: Floats) -> Floats:
    """logit E[expit(N(mean, sd²))], by Gauss-Hermite quadrature, without saturating."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    against = np.exp(nodes[:, None] * np.minimum(sd, 50))
    likely = 1 / (1 + against * np.exp(np.maximum(-np.abs(mean), -300)))
    correction = np.log((weights @ likely) / (weights @ (likely * against)))
    log_odds: Floats = mean + np.sign(mean) * correction
    return log_odds


def rank_by_two_groups(statistic: Floats, predictors: Predictors, threads: int = 1) -> Ranking:
    """`post_mean` and `post_sd` are those of |V|."""
    slab, p = _Slab.reaching(statistic.max()), len(predictors.names)
    mode, scale = _fit(Rows.condensed(predictors, statistic), slab, threads)
    gamma, log_weights = mode.point[:p], _log_weights(mode.point[p:])
    covariance = mode.covariance[:p, :p]
    below = distinct(np.floor(statistic * _GRID).astype(np.int64))[0]
    grid = np.union1d(below, below + 1) / _GRID
    tables = slab.posterior(grid, log_weights)

    def summarise(run: slice) -> Floats:
        log_density, mean, variance = (np.interp(statistic[run], grid, table) for table in tables)
        log10_bf = log10_against_null(log_density, statistic[run])
        x = predictors.design[:, run].astype(np.float64)
        spread = np.sqrt(np.einsum("aj,aj->j", x, covariance @ x))
        log_odds = _averaged_log_odds(gamma @ x + math.log(_CAUTION) + LN10 * log10_bf, spread)
        prior_log_odds = log_odds - LN10 * log10_bf
        associated = expit(log_odds)
        sd = np.sqrt(associated * (variance + (1 - associated) * mean**2))
        return np.stack([log_odds, associated * mean, sd, log10_bf, expit(prior_log_odds)])

    columns = np.hstack(list(Rows.each(predictors, statistic).map(summarise, threads)))
    transform = predictors.to_given_units()
    parameters = normal_parameters(predictors.names, transform, gamma, covariance)
    if p > 1:
        parameters.append(Parameter("prior_scale", scale, math.nan, math.nan, math.nan))
    log_odds, mean, sd, log10_bf, prior = columns
    return Ranking(log_odds, mean, sd, log10_bf, parameters, prior)
