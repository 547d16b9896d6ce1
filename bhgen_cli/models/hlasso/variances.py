"""The cavity variances of expectation propagation between exact passes.

They keep the LD within blocks of neighbouring variants and treat the other blocks as noise. They
are multiplied by their ratio to the last exact result, so they decide only how many exact passes
are needed, and not where those lead.
"""

import numpy as np

from bhgen_cli.arrays import Array, Floats
from bhgen_cli.kernels.hlasso_linear import inverse_factors, times_inverses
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

        groups = slices(len(ridges), _GROUP_ENTRIES // self._grams[0].size)
        for_each(invert, groups, self.problem.threads)
        return tau * odds(1 - tau * variances.ravel()[: len(tau)])

    def _balance(self, tau: Floats, weights: Floats, precisions: Floats) -> Floats:
        """Sets the spread so that people and variants agree on the degrees of freedom."""
        relative = precisions / np.mean(weights / (1 + weights * self.spread))
        free = 1 - self.problem.q / self.problem.n
        self.spread = balanced_spread(weights, tau / relative, free, self.spread)
        precisions = relative * float(np.mean(weights / (1 + weights * self.spread)))
        explained = precisions / (precisions + tau)
        self._shares = self._blocked(explained, 0).sum(axis=1) / explained.sum()
        return precisions

    def _from_covariates(self, weights: Floats) -> Floats:
        covariates, ridge = self.problem.covariates, COVARIATE_PRECISION * np.eye(self.problem.q)
        self._covariate_covariance = np.linalg.inv((covariates.T * weights) @ covariates + ridge)
        damped = weights / (1 + weights * self.spread)
        covariance = np.linalg.inv((covariates.T * damped) @ covariates + ridge)
        self.covariate_variances = covariance.diagonal().astype(np.float64)
        return odds(damped * np.einsum("nq,nq->n", covariates @ covariance, covariates)) / damped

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
            self._whole_factor = covariance_factor(self.problem, tau, weights)

    def precondition(self, residual: Floats) -> Floats:
        """Roughly the covariance times a vector over (β, a)."""
        if self._whole_factor is not None:
            return (self._whole_factor @ residual) @ self._whole_factor
        p = self.problem.p
        effects = times_inverses(self._factors, residual[:p])
        return np.concatenate([effects, self._covariate_covariance @ residual[p:]])
