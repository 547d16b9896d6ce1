"""The cavity variances of expectation propagation between exact passes.

They keep the LD within blocks of neighbouring variants and treat the other blocks as noise. They
are multiplied by their ratio to the last exact result, so they decide only how many exact passes
are needed, and not where those lead.
"""

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.hlasso_linear import inverse_factors, invert_blocks, times_inverses
from bhgen_cli.kernels.hlasso_sites import balanced_spread
from bhgen_cli.models.hlasso.exact import covariance_factor, exact_cavities, odds
from bhgen_cli.models.hlasso.problem import BLOCK, COVARIATE_PRECISION, Problem
from bhgen_cli.parallel import for_each, slices

MAX_WHOLE = 3000
_GROUP_ENTRIES = 2**16
_SMALLEST_BLOCK = 8
# The r² for each variant, beyond chance, that halving the blocks may lose.
_NEGLIGIBLE_LD = 0.01


def _smallest_blocks(problem: Problem) -> Floats:
    """Halves the blocks while their halves are unlinked, as in a pruned set of variants."""
    grams = problem.grams
    while grams.shape[1] > _SMALLEST_BLOCK and problem.p > BLOCK:
        half, squares = grams.shape[1] // 2, np.einsum("bjj->bj", grams)
        products = squares[:, half:, None] * squares[:, None, :half]
        excess = (grams[:, half:, :half] ** 2 - products / (problem.n - problem.q)) / (
            products + 1e-300
        )
        if excess.sum() > _NEGLIGIBLE_LD * problem.p:
            break
        halves = np.stack([grams[:, :half, :half], grams[:, half:, half:]], axis=1)
        grams = halves.reshape(-1, half, half)
    return grams


class Variances:
    """The cheap cavities, which also precondition the equations for the means."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._grams = _smallest_blocks(problem)
        self._factors = np.empty_like(self._grams, np.float32)
        self._covariate_covariance: Array = np.eye(problem.q)
        self.covariate_variances: Floats = np.ones(problem.q)
        self._whole_factor: Floats | None = None
        # The variance of a person's genetic predictor given everyone else, and each block's share.
        self.spread = 0.0
        self._shares = np.zeros(len(self._grams))
        self._precision_ratio, self._variance_ratio = np.ones(problem.p), np.ones(problem.n)

    def _blocked(self, values: Floats, padding: float) -> Floats:
        blocked = np.full(self._grams.shape[:2], padding, np.float64)
        blocked.ravel()[: len(values)] = values
        return blocked

    def _damped(self, weights: Floats) -> Floats:
        """Each person's weight once the variants count as noise."""
        return weights / (1 + weights * self.spread)

    def _block_precisions(self, tau: Floats, damped: Floats) -> Floats:
        """Relative to the mean of `damped`. A block's own variants are no noise to it."""
        total = damped.sum()
        mean = total / len(damped)
        block_weights = mean / (1 - self._shares * (self.spread * (damped @ damped) / total))
        ridges = self._blocked(tau, 1)
        variances, self._factors = np.empty_like(ridges), np.empty_like(self._factors)

        def invert(blocks: slice) -> None:
            given = self._grams[blocks], block_weights[blocks], ridges[blocks]
            invert_blocks(*given, self._factors[blocks], variances[blocks])

        groups = slices(len(ridges), _GROUP_ENTRIES // self._grams[0].size)
        for_each(invert, groups, self.problem.threads)
        return np.asarray(tau * odds(1 - tau * variances.ravel()[: len(tau)]) / mean)

    def _from_covariates(self, weights: Floats, damped: Floats) -> Floats:
        covariates = self.problem.covariates
        grams = np.array([np.dot(covariates.T * each, covariates) for each in (weights, damped)])
        plain, noisy = inverse_factors(grams, np.full(grams.shape[:2], COVARIATE_PRECISION))
        self._covariate_covariance = np.dot(plain.T, plain)
        self.covariate_variances = np.square(noisy).sum(axis=0)
        return odds(damped * np.square(np.dot(noisy, covariates.T)).sum(axis=0)) / damped

    def cavities(self, tau: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """ρ and v. The spread makes people and variants agree on the degrees of freedom."""
        n, q = self.problem.n, self.problem.q
        relative = self._block_precisions(tau, self._damped(weights))
        self.spread = balanced_spread(weights, tau / relative, 1 - q / n, self.spread)
        damped = self._damped(weights)
        precisions = relative * (damped.sum() / n)
        explained = self._blocked(precisions / (precisions + tau), 0)
        shares = np.dot(explained, np.ones(explained.shape[1]))
        self._shares = shares / shares.sum()
        variances = self.spread + self._from_covariates(weights, damped)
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
            self._whole_factor = covariance_factor(self.problem, tau, weights)

    def precondition(self, residual: Floats) -> Floats:
        """Roughly the covariance times a vector over (β, a)."""
        if self._whole_factor is not None:
            solved: Floats = (self._whole_factor @ residual) @ self._whole_factor
            return solved
        return times_inverses(self._factors, self._covariate_covariance, residual)
