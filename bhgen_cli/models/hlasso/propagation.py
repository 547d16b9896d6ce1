"""Expectation propagation at fixed hyperparameters.

Each Laplace prior and each likelihood term is replaced by a Gaussian site. An iteration finds
the Gaussian's means by conjugate gradients, reads off the cavities, which are what everything
else says about one effect or one person's predictor, and matches each site to its cavity.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.hlasso_mixer import Mixer
from bhgen_cli.kernels.hlasso_sites import (
    cavity_changes,
    laplace_moments,
    logistic_derivatives,
    match_sites,
)
from bhgen_cli.mcmc.chains import Progress
from bhgen_cli.models.hlasso.problem import COVARIATE_PRECISION, LOGISTIC_VARIANCE, Problem
from bhgen_cli.models.hlasso.variances import Variances

_MAX_ITERATIONS = 200
_MAX_PASSES = 30
_SLOW_SOLVE, _MAX_SOLVER_STEPS = 30, 500
# Each iteration only shrinks the residual of the means by this, since the sites will move again.
_REDUCTION = 0.3


@dataclass(frozen=True)
class Accuracy:
    """Of the cavities, of their variances between exact passes, and of θ in its own deviations."""

    tolerance: float
    slack: float
    step: float


@dataclass(frozen=True)
class Cavities:
    """Normal densities, in natural parameters, over the p effects and then the n predictors."""

    precision: Floats
    shift: Floats
    p: int

    @property
    def errors(self) -> Floats:
        """The standard error of each effect, given the data and the other priors."""
        return self.precision[: self.p] ** -0.5

    @property
    def z(self) -> Floats:
        return self.shift[: self.p] * self.errors

    @property
    def variance(self) -> Floats:
        """Of each person's predictor, given everyone else."""
        return 1 / self.precision[self.p :]

    @property
    def mean(self) -> Floats:
        return self.shift[self.p :] * self.variance

    def tilted(self, penalties: Floats) -> Floats:
        """Rows: log Bayes factor, and the mean, variance and mean size in standard errors."""
        return laplace_moments(self.z, penalties * self.errors)

    def change_from(self, other: Cavities) -> Floats:
        """Free of units."""
        return cavity_changes(self.precision, self.shift, other.precision, other.shift, self.p)


class Propagation:
    """A Gaussian approximation that follows the hyperparameters it is given.

    `sites` is [2, p + n]: each site is exp(sites[1] x − sites[0] x² / 2). `coefficients` holds
    the means of (β, a).
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.variances = Variances(problem)
        self.coefficients, self._predictor = np.zeros(problem.p + problem.q), np.zeros(problem.n)
        # Sites for unit penalties and noise, and for a logistic term at zero.
        self.penalties, self.noise = np.ones(problem.p), 1.0
        self.sites = np.zeros((2, problem.p + problem.n))
        self.sites[0] = np.repeat([0.5, 0.25 if problem.binary else 1], [problem.p, problem.n])
        self.sites[1, problem.p :] = problem.trait - 0.5 * problem.binary
        self.cavities = Cavities(self.sites[0], self.sites[1], problem.p)
        self._calibrated_at: Floats | None = None
        self.misfit = 0.0
        self.iterations = self.passes = 0
        self._advance: Callable[[float], None] = lambda amount: None

    @contextmanager
    def reporting(self, progress: Progress) -> Iterator[None]:
        with progress("EP iterations", None) as self._advance:
            yield

    @property
    def tau(self) -> Floats:
        return self.sites[0, : self.problem.p]

    @property
    def weights(self) -> Floats:
        return self.sites[0, self.problem.p :]

    def _matched(self) -> Floats:
        """The likelihood of a quantitative trait is its own site."""
        cavities, matched = self.cavities, self.sites.copy()
        cases = self.problem.trait if self.problem.binary else np.empty(0)
        match_sites(cavities.precision, cavities.shift, self.penalties, cases, matched)
        return matched

    def _ridge(self) -> Floats:
        return np.concatenate([self.tau, [COVARIATE_PRECISION] * self.problem.q])

    def solve(self, residual: Floats, reduction: float) -> tuple[Floats, Floats]:
        """The Gaussian's covariance times a vector over (β, a), and the result's predictor."""
        problem, ridge = self.problem, self._ridge()
        solution, predictor = np.zeros(len(residual)), np.zeros(problem.n)
        direction = self.variances.precondition(residual)
        size = float(residual @ direction)
        target = reduction**2 * size
        taken = 0
        while size > max(target, 1e-24) and taken < _MAX_SOLVER_STEPS:
            taken += 1
            along = problem.predict(direction)
            curved = problem.score(self.weights * along) + ridge * direction
            length = size / (direction @ curved)
            solution += length * direction
            predictor += length * along
            residual = residual - length * curved
            preconditioned = self.variances.precondition(residual)
            size, before = float(residual @ preconditioned), size
            direction = preconditioned + size / before * direction
        if taken > _SLOW_SOLVE:
            self.variances.sharpen(self.tau, self.weights)
        return solution, predictor

    def _means(self) -> Floats:
        return np.concatenate([self.coefficients[: self.problem.p], self._predictor])

    def _update_cavities(self) -> None:
        problem, p = self.problem, self.problem.p
        precision, variance = self.variances.cavities(self.tau, self.weights)
        residual = problem.score(self.sites[1, p:] - self.weights * self._predictor)
        residual -= self._ridge() * self.coefficients
        residual[:p] += self.sites[1, :p]
        step, along = self.solve(residual, _REDUCTION)
        self.coefficients, self._predictor = self.coefficients + step, self._predictor + along
        precision = np.concatenate([precision, 1 / variance])
        shift = (precision + self.sites[0]) * self._means() - self.sites[1]
        self.cavities = Cavities(precision, shift, p)
        self.iterations += 1
        self._advance(1)

    def _settle(self, tolerance: float) -> bool:
        mixer = Mixer(self.sites.shape[1])
        self._update_cavities()
        for _ in range(_MAX_ITERATIONS):
            before = self.cavities
            precisions = before.precision + self.sites[0]
            self.sites = mixer.next(self.sites, self._matched(), self._means(), precisions)
            self._update_cavities()
            change = self.cavities.change_from(before)
            largest = max(np.abs(change).max(), mixer.last_size)
            if change @ change < len(change) * tolerance**2 and largest < 100 * tolerance:
                return True
        return False

    def _staleness(self) -> float:
        """About the relative error of the cheap variances: their misfit times the sites' drift."""
        if self._calibrated_at is None:
            return np.inf
        share = self.sites[0] / (self.sites[0] + self.cavities.precision)
        moves, weights = np.log(self.sites[0] / self._calibrated_at), share * (1 - share)
        # A factor common to all sites scales cheap and exact variances alike.
        drift = (moves - moves @ weights / (weights.sum() + 1e-300)) ** 2 @ weights
        freedom = self.problem.p - share[: self.problem.p].sum() + share[self.problem.p :].sum()
        return self.misfit * float(np.sqrt(drift / freedom))

    def rescale(self, penalties: Floats, noise: float) -> None:
        """Takes new hyperparameters, and stretches the sites to suit them."""
        ratio, p = penalties / self.penalties, self.problem.p
        self.sites = self.sites.copy()
        self.sites[:, :p] *= [ratio**2, ratio]
        self.sites[:, p:] *= (self.noise / noise) ** 2
        if self.problem.binary:
            # Where the predictor is far more uncertain than the logistic is wide, all stretches.
            shares = self.problem.variances / self.tau
            growth = shares.sum() / (shares @ ratio**2 + 1e-300)
            spread = self.variances.spread / LOGISTIC_VARIANCE
            stretch = np.sqrt((1 + spread * growth) / (1 + spread))
            self.sites[:, p:] /= [[stretch**2], [stretch]]
            self.coefficients = stretch * self.coefficients
            self._predictor = stretch * self._predictor
            self.variances.spread *= stretch**2
        self.penalties, self.noise = penalties, noise

    def copy(self) -> Propagation:
        """One that can move without moving this. It shares the large arrays."""
        twin = copy.copy(self)
        twin.variances = copy.copy(self.variances)
        return twin

    def mirror(self, other: Propagation) -> None:
        """Starts as far from here as `other` is, on the opposite side."""
        fall = np.clip(self.sites[0] / other.sites[0], 0.3, 3)
        self.penalties = self.penalties**2 / other.penalties
        self.noise = self.noise**2 / other.noise
        scaled = 2 * self.sites[1] / np.sqrt(self.sites[0]) - other.sites[1] / np.sqrt(
            other.sites[0]
        )
        self.sites = np.array([self.sites[0] * fall, scaled * np.sqrt(self.sites[0] * fall)])
        self.coefficients = 2 * self.coefficients - other.coefficients
        self._predictor = 2 * self._predictor - other._predictor
        self.variances.spread *= self.variances.spread / other.variances.spread

    def converge(self, accuracy: Accuracy) -> bool:
        """Finds the fixed point, with exact passes while the variances may be too far off."""
        for _ in range(_MAX_PASSES):
            settled = self._settle(accuracy.tolerance)
            if self._staleness() <= accuracy.slack:
                return settled
            self.misfit = self.variances.calibrate(self.tau, self.weights)
            self._calibrated_at = self.sites[0]
            self.passes += 1
        return False

    def stretch_slope(self) -> float:
        """For a binary trait, the evidence's slope in log scale, as the people's sites see it.

        Widening every prior is the same as stretching the predictor and narrowing the covariates'
        prior. Under separation this sum is far less sensitive to error than the effects' own.
        """
        mean, variance = (2 * self.problem.trait - 1) * self.cavities.mean, self.cavities.variance
        slope, curvature = logistic_derivatives(mean, variance)
        squares = self.coefficients[self.problem.p :] ** 2 + self.variances.covariate_variances
        people = np.sum(mean * slope + variance * (slope**2 - curvature))
        return float(people + np.sum(1 - COVARIATE_PRECISION * squares))

    def covariate_effects(self) -> tuple[Floats, Floats]:
        """Means, and deviations past the intercept, beside the variants as they were given."""
        contrasts = np.hstack([-self.problem.loadings.T, np.eye(self.problem.q)])
        variances = [contrast @ self.solve(contrast, 1e-3)[0] for contrast in contrasts[1:]]
        return contrasts @ self.coefficients, np.sqrt(variances)
