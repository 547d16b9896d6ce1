"""The cavity variances of expectation propagation: exact, and cheap in between.

Given the sites' precisions, τ [p] on effects and w [n] on predictors, each effect has a cavity
precision ρ and each predictor a cavity variance v. Finding them exactly costs
min(n, p)² max(n, p). The cheap version keeps the LD within blocks of neighbouring variants and
treats the other blocks as noise. It is multiplied by its ratio to the last exact result, so it
decides only how many exact passes are needed, and not where they lead.
"""

from collections.abc import Iterator

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.hlasso_linear import inverse_factors
from bhgen_cli.models.hlasso.problem import COVARIATE_PRECISION, Problem, chunks_of
from bhgen_cli.parallel import ordered_map

BLOCK = 64
MAX_WHOLE = 3000
_PANEL = 256
# Keeps positive the cavity of a variant that the data say nothing about, relative to τ.
_LEAST_INFORMATION = 1e-10
_MOST_LEVERAGE = 1 - 1e-6


def _invert_factor(matrix: Floats, ridge: Floats) -> None:
    """Overwrites the lower triangle A with the M for which MᵀM = (A + diag(ridge))⁻¹."""
    if len(matrix) <= BLOCK:
        matrix[:] = inverse_factors(np.ascontiguousarray(matrix)[None], ridge[None])[0]
        return
    half = len(matrix) // 2
    first, between, second = matrix[:half, :half], matrix[half:, :half], matrix[half:, half:]
    _invert_factor(first, ridge[:half])
    between[:] = between @ first.T
    second -= between @ between.T
    _invert_factor(second, ridge[half:])
    between[:] = -(second @ (between @ first))
    matrix[:half, half:] = 0


def _panels(size: int) -> list[slice]:
    return [slice(start, min(start + _PANEL, size)) for start in range(0, size, _PANEL)]


def _gram(pieces: Iterator[Array], size: int, threads: int) -> Floats:
    """The lower triangle of the sum of piece.T @ piece."""
    gram = np.zeros((size, size))
    for piece in pieces:

        def add(rows: slice, piece: Array = piece) -> None:
            panel = piece[:, rows]
            gram[rows, : rows.start] += panel.T @ piece[:, : rows.start]
            gram[rows, rows] += panel.T @ panel

        list(ordered_map(add, _panels(size)[::-1], threads))
    return gram


def _squared_norms(factor: Array, vectors: Array) -> Floats:
    """|M x|² for each row x, skipping the zero half of M."""
    norms = np.zeros(len(vectors))
    for rows in _panels(len(factor)):
        product = vectors[:, : rows.stop] @ factor[rows, : rows.stop].T
        norms += np.einsum("ij,ij->i", product, product)
    return norms


def _exact_by_people(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The share of each site's variance that the rest explains, from an n × n matrix."""
    root, deviation = np.sqrt(weights), (tau**-0.5).astype(np.float32)[:, None]
    pieces = (problem.genotypes[rows] * deviation[rows] for rows in chunks_of(problem.p, problem.n))
    factor = _gram(pieces, problem.n, problem.threads)
    for rows in _panels(problem.n):
        factor[rows] += problem.covariates[rows] @ problem.covariates.T / COVARIATE_PRECISION
        factor[rows] *= np.outer(root[rows], root)
    _invert_factor(factor, np.ones(problem.n))
    leverage = 1 - np.einsum("ij,ij->j", factor, factor)
    factor *= root
    singles = factor.astype(np.float32)
    norms = problem.each_chunk(lambda rows: _squared_norms(singles, problem.genotypes[rows]))
    return np.concatenate(list(norms)) / tau, leverage


def _weighted_people(problem: Problem, weights: Floats, people: slice) -> Floats:
    rows = np.vstack([problem.genotypes[:, people], problem.covariates[people].T])
    rows *= np.sqrt(weights[people])
    return rows.T


def _covariance_factor(problem: Problem, tau: Floats, weights: Floats) -> Floats:
    """MᵀM is the covariance of (β, a). Strong LD makes it nearly singular, hence the doubles."""
    size = problem.p + problem.q
    pieces = (_weighted_people(problem, weights, people) for people in chunks_of(problem.n, size))
    factor = _gram(pieces, size, problem.threads)
    _invert_factor(factor, np.append(tau, np.full(problem.q, COVARIATE_PRECISION)))
    return factor


def _exact_by_variants(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The same from a p × p matrix."""
    factor = _covariance_factor(problem, tau, weights)
    variances = np.einsum("ij,ij->j", factor, factor)[: problem.p]
    norms = ordered_map(
        lambda people: _squared_norms(factor, _weighted_people(problem, weights, people)),
        chunks_of(problem.n, len(factor)),
        problem.threads,
    )
    return 1 - tau * variances, np.concatenate(list(norms))


def _odds(share: Floats) -> Floats:
    share = np.clip(share, _LEAST_INFORMATION, _MOST_LEVERAGE)
    return share / (1 - share)


def exact_cavities(problem: Problem, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
    exact = _exact_by_people if problem.n < 1.5 * problem.p else _exact_by_variants
    explained, leverage = exact(problem, tau, weights)
    return tau * _odds(explained), _odds(leverage) / weights


class Variances:
    """The cheap cavities, which also precondition the equations for the means."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._grams = np.zeros((-(-problem.p // BLOCK), BLOCK, BLOCK))
        for gram, start in zip(self._grams, range(0, problem.p, BLOCK), strict=True):
            rows = problem.genotypes[start : start + BLOCK].astype(np.float64)
            gram[: len(rows), : len(rows)] = rows @ rows.T
        self._factors = np.empty_like(self._grams, np.float32)
        self._covariate_covariance: Array = np.eye(problem.q)
        self.covariate_variances: Floats = np.ones(problem.q)
        self._whole_factor: Floats | None = None
        # The variance of a person's genetic predictor given everyone else, and each block's share.
        self.spread = 0.0
        self._shares = np.zeros(len(self._grams))
        self._precision_ratio, self._variance_ratio = np.ones(problem.p), np.ones(problem.n)

    def _blocked(self, values: Floats, padding: float) -> Floats:
        blocked = np.full(len(self._grams) * BLOCK, padding, np.float64)
        blocked[: len(values)] = values
        return blocked.reshape(-1, BLOCK)

    def _block_weights(self, weights: Floats) -> Floats:
        """The average weight of a person once the other blocks count as noise."""
        damped = weights / (1 + weights * self.spread)
        own = self._shares * self.spread * (damped @ damped) / damped.sum()
        return np.asarray(damped.mean() / (1 - own))

    def _block_precisions(self, tau: Floats, block_weights: Floats) -> Floats:
        ridges = self._blocked(tau, 1)
        variances, self._factors = np.empty_like(ridges), np.empty_like(self._factors)

        def invert(blocks: slice) -> None:
            scaled = self._grams[blocks] * block_weights[blocks, None, None]
            factors = inverse_factors(scaled, ridges[blocks])
            variances[blocks] = np.einsum("bij,bij->bj", factors, factors)
            self._factors[blocks] = factors

        groups = [slice(start, start + 16) for start in range(0, len(ridges), 16)]
        list(ordered_map(invert, groups, min(self.problem.threads, len(groups))))
        return tau * _odds(1 - tau * variances.ravel()[: len(tau)])

    def _balance(self, tau: Floats, weights: Floats, precisions: Floats) -> Floats:
        """Sets the spread so that people and variants agree on the degrees of freedom."""
        relative = precisions / np.mean(weights / (1 + weights * self.spread))
        free = 1 - self.problem.q / self.problem.n
        for _ in range(50):
            damped = weights / (1 + weights * self.spread)
            explained = 1 / (1 + tau / (relative * damped.mean()))
            gap = explained.sum() - free * self.spread * damped.sum()
            slope = (damped @ damped) / damped.sum() * (explained @ (1 - explained))
            step = gap / (slope + free * np.sum(damped**2 / weights))
            # The gap is convex, so only a step down can overshoot.
            self.spread = max(self.spread + step, self.spread / 4)
            if abs(step) < 1e-7 * self.spread:
                break
        self._shares = self._blocked(explained, 0).sum(axis=1) / explained.sum()
        return np.asarray(relative * damped.mean())

    def _from_covariates(self, weights: Floats) -> Floats:
        covariates, ridge = self.problem.covariates, COVARIATE_PRECISION * np.eye(self.problem.q)
        self._covariate_covariance = np.linalg.inv((covariates.T * weights) @ covariates + ridge)
        damped = weights / (1 + weights * self.spread)
        covariance = np.linalg.inv((covariates.T * damped) @ covariates + ridge)
        self.covariate_variances = covariance.diagonal().astype(np.float64)
        return _odds(damped * np.einsum("nq,nq->n", covariates @ covariance, covariates)) / damped

    def cavities(self, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """ρ and v."""
        precisions = self._block_precisions(tau, self._block_weights(weights))
        precisions = self._balance(tau, weights, precisions)
        variances = self.spread + self._from_covariates(weights)
        return precisions * self._precision_ratio, variances * self._variance_ratio

    def calibrate(self, tau: Floats, weights: Floats) -> float:
        """Makes `cavities` exact at these sites, and says how far the blocks alone are off."""
        cheap_precisions, cheap_variances = self.cavities(tau, weights)
        precisions, variances = exact_cavities(self.problem, tau, weights)
        self._precision_ratio = self._precision_ratio * precisions / cheap_precisions
        self._variance_ratio = self._variance_ratio * variances / cheap_variances
        explained = precisions / (precisions + tau)
        misfit = np.average(np.abs(np.log(self._precision_ratio)), weights=explained)
        if self.problem.binary:
            leverage = weights * variances / (1 + weights * variances)
            misfit += np.average(np.abs(np.log(self._variance_ratio)), weights=leverage)
        return float(misfit)

    def sharpen(self, tau: Floats, weights: Floats) -> None:
        """Preconditions with the whole covariance from now on, if that is affordable."""
        if self.problem.p <= MAX_WHOLE:
            self._whole_factor = _covariance_factor(self.problem, tau, weights)

    def precondition(self, residual: Floats) -> Floats:
        """Roughly the covariance times a vector over (β, a)."""
        if self._whole_factor is not None:
            return (self._whole_factor @ residual) @ self._whole_factor
        p = self.problem.p
        half = self._factors @ self._blocked(residual[:p], 0).astype(np.float32)[:, :, None]
        effects = (half.transpose(0, 2, 1) @ self._factors).ravel()[:p]
        return np.concatenate([effects, self._covariate_covariance @ residual[p:]])
