"""Learns a scan's λ, α and δ: the mode of Π_g [1 − π_g + π_g Z_g(α)] times their prior.

Z_g is an active gene's likelihood ratio. A rough pass of importance sampling at some α gives its
value and gradient, and treating the rows as independent given the level extends it to any other α.
The genes that matter are then sampled again at the mode, where the extension becomes exact.
"""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.evidence import Parameter
from bhgen_cli.models.ibri.prior import inclusion
from bhgen_cli.models.ibri.problem import FLOOR
from bhgen_cli.models.ibri.scan import Scan
from bhgen_cli.models.special import expit, log_sum_exp
from bhgen_cli.parallel import ordered_map

_PASSES, _DRAWS_AGAIN = 4, 1000
# A level that no draw reached still gets this share of its prior, so that α can move to it.
_UNSEEN = 1e-3


@dataclass(frozen=True)
class Learned:
    """Gene g is active with probability 1 − exp(−exp(log_rate + W̄_g δ))."""

    log_rate: float
    alpha: Floats
    delta: Floats
    parameters: list[Parameter]

    def activity(self, gene_features: Floats) -> Floats:
        rate: Floats = np.exp(self.log_rate + (gene_features * self.delta).sum(axis=1))
        return -np.expm1(-rate)


def _expand(scan: Scan, genes: Ints, alpha: Floats, draws: int) -> Arrays:
    """Z(α) ≈ Σ_level exp(log_mass) Π_row (left_out + gain × θ)."""
    problem = scan.problem(genes, alpha)
    sampler = kernel.Importance(problem.likelihood(collapsed=True), problem)
    streams = scan.streams(genes, "learn")
    log_associated = sampler.estimate(streams, np.zeros(len(genes)), None, draws)[0]
    theta, weights, gene = problem.theta, problem.prior.level_weight, problem.gene
    empty = weights * np.exp(np.add.reduceat(np.log1p(-theta), problem.start[:-1]))
    log_total = np.logaddexp(log_associated, np.log(empty.sum(axis=1) + FLOOR))
    if not len(alpha):
        return {"log_mass": log_total[:, None]}
    unit = np.exp(log_associated - log_total) / np.maximum(sampler.sums["genes"][0], FLOOR)
    mass = unit[:, None] * sampler.sums["levels"] + _UNSEEN * weights
    mass += np.exp(np.log(empty + FLOOR) - log_total[:, None])
    included = unit[gene, None] * sampler.sums["included_at"] + _UNSEEN * weights[gene] * theta
    chance = np.minimum(included / mass[gene], 1 - 1e-9)
    left_out = (1 - chance) / (1 - theta)
    log_mass = np.log(mass / (1 + _UNSEEN)) + log_total[:, None]
    return {"log_mass": log_mass, "left_out": left_out, "gain": chance / theta - left_out}


def _expand_all(scan: Scan, genes: Ints, alpha: Floats, step: int) -> Arrays:
    def expand(block: Ints) -> Arrays:
        return scan.sampling.remember(
            f"learn {step} {block[0]}",
            lambda: _expand(scan, block, alpha, _DRAWS_AGAIN * (step > 0)),
        )

    parts = []
    with scan.sampling.progress("genes, first pass", len(genes)) as advance:
        for part in ordered_map(expand, scan.blocks(genes), scan.sampling.threads, uneven=True):
            parts.append(part)
            advance(len(part["log_mass"]))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class _Objective:
    """The negative log posterior of x = (log λ, α, δ)."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.data = scan, scan.data
        self.k, genes = len(self.data.features.names), np.arange(len(self.data.genes))
        self.expansion = _expand_all(scan, genes, np.zeros(self.k), 0)
        self.gene_features = self.data.gene_features()
        self.values = self.data.features.values[self.data.column]
        self.offsets = scan.levels(genes)[0] if self.k else np.zeros(0)
        self.last: tuple[bytes, Floats, Floats] | None = None

    def expand_again(self, x: Floats, step: int) -> None:
        genes = np.flatnonzero(self.posterior(x)[1] > 0.02)
        if len(genes):
            for name, values in _expand_all(self.scan, genes, self.alpha(x), step).items():
                self.expansion[name][genes if name == "log_mass" else self.scan.rows(genes)] = (
                    values
                )
            self.last = None

    def alpha(self, x: Floats) -> Floats:
        return x[1 : 1 + self.k]

    def log_ratios(self, alpha: Floats) -> tuple[Floats, Floats]:
        """log Z for each gene, and its derivative in each row's probit."""
        if not self.k:
            return self.expansion["log_mass"][:, 0], np.zeros(len(self.values))
        if self.last is None or self.last[0] != alpha.tobytes():
            probit = self.offsets + (self.values @ alpha)[:, None]
            factor = self.expansion["left_out"] + self.expansion["gain"] * inclusion(probit)
            levels = self.expansion["log_mass"] + np.add.reduceat(
                np.log(factor), self.data.start[:-1]
            )
            log_ratio = log_sum_exp(levels, axis=1)
            slope = np.exp(levels - log_ratio[:, None])[self.data.gene] * self.expansion["gain"]
            slope *= np.exp(-(probit**2) / 2) / factor
            self.last = alpha.tobytes(), log_ratio, slope.sum(axis=1) / np.sqrt(2 * np.pi)
        return self.last[1:]

    def log_omega(self, x: Floats) -> Floats:
        score = self.gene_features @ x[1 + self.k :]
        log_shares: Floats = score - log_sum_exp(score)
        return log_shares

    def posterior(self, x: Floats) -> tuple[float, Floats]:
        """The log posterior, and each gene's probability of being active."""
        rate = np.exp(x[0] + self.log_omega(x))
        active = np.log(-np.expm1(-rate) + FLOOR) + self.log_ratios(self.alpha(x))[0]
        prior = x[0] - 2 * np.logaddexp(0, x[0]) - x[1:] @ x[1:] / 2
        return float(np.logaddexp(-rate, active).sum() + prior), expit(active + rate)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        value, active = self.posterior(x)
        omega = np.exp(self.log_omega(x))
        rate = np.exp(x[0]) * omega + FLOOR
        by_gene = active * rate / -np.expm1(-rate) - rate
        by_alpha = (active[self.data.gene] * self.log_ratios(self.alpha(x))[1]) @ self.values
        by_delta = (by_gene - by_gene.sum() * omega) @ self.gene_features
        gradient = np.concatenate([[by_gene.sum()], by_alpha, by_delta])
        return -value, np.concatenate([np.tanh(x[:1] / 2), x[1:]]) - gradient

    def mode(self, x: Floats) -> Floats:
        from scipy.optimize import minimize

        bounds = [(-10, 20)] + [(-8, 8)] * (len(x) - 1)
        found: Floats = minimize(self, x, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
        return found

    def standard_deviations(self, x: Floats) -> Floats:
        """Of α and δ, from the curvature at the mode."""
        gradient, step = self(x)[1], 1e-4
        hessian = np.array([self(x + step * unit)[1] - gradient for unit in np.eye(len(x))]) / step
        curvature, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        variances: Floats = (directions**2 / np.maximum(curvature, 0.1)).sum(axis=1)
        return np.sqrt(variances[1:])

    def rate_posterior(self, x: Floats) -> tuple[Floats, Floats]:
        """A grid of log λ and its weights, given α and δ."""
        grid = np.linspace(-10, 20, 121)
        for _ in range(2):
            log_weight = np.array([self.posterior(np.append(at, x[1:]))[0] for at in grid])
            weight, coarse = np.exp(log_weight - log_weight.max()), grid
            likely = coarse[weight > 1e-5]
            grid = np.linspace(likely[0] - 0.25, likely[-1] + 0.25, 121)
        return coarse, weight / weight.sum()


def learn(scan: Scan) -> Learned:
    objective = _Objective(scan)
    names, scales = scan.data.gene_feature_labels()
    names = [*scan.data.features.names, *names]
    scales = np.concatenate([scan.data.features.scales, scales])
    x, parameters = np.zeros(1 + len(names)), []
    if names:
        x = objective.mode(x)
        for step in range(1, _PASSES if objective.k else 1):
            objective.expand_again(x, step)
            x, before = objective.mode(x), x
            if np.abs(x - before).max() < 0.03:
                break
        effects = zip(names, x[1:] / scales, objective.standard_deviations(x) / scales, strict=True)
        parameters = [Parameter.normal(*effect) for effect in effects]
    grid, weight = objective.rate_posterior(x)
    lower, median, upper = np.interp([0.025, 0.5, 0.975], np.cumsum(weight) - weight / 2, grid)
    # λ itself has a prior with no mean, so it is summarised in logs.
    mean = float(weight @ grid)
    rate = Parameter("log_lambda", mean, float(np.sqrt(weight @ (grid - mean) ** 2)), lower, upper)
    delta = x[1 + objective.k :]
    log_rate = float(median - log_sum_exp(objective.gene_features @ delta))
    return Learned(log_rate, objective.alpha(x), delta, [rate, *parameters])
