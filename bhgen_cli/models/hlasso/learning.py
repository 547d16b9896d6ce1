"""The posterior mode of the hyperparameters, with the effects integrated out, and its curvature.

At a fixed point of expectation propagation, the gradient of the log marginal likelihood is that
of the sites' normalisers with the cavities held still. Its curvature is not: the cavities move,
and ignoring that would overstate the information many times over when classes are separable.
So the curvature comes from differences of gradients between fixed points.
"""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.models.hlasso.prior import Prior
from bhgen_cli.models.hlasso.problem import Problem
from bhgen_cli.models.hlasso.propagation import Accuracy, Cavities, Propagation

_MAX_STEPS = 60
_MAX_RESTARTS = 4
_LONGEST_STEP = 1.0
# A mode bracketed this closely is found, whatever noise is left in the gradient.
_SHORTEST_STEP = 1e-3
_LONGEST_DIFFERENCE = 0.25
_ROUGH = Accuracy(3e-2, np.inf, 0.3)
_USUAL = Accuracy(1e-3, 2e-2, 0.05)
_DIFFERENCE = Accuracy(2e-3, np.inf, 0)
_FINE = Accuracy(1e-4, 2e-3, 0.02)
# Multiplications in an exact pass, below which the finest accuracy costs next to nothing.
_CHEAP_PASS = 3e7
# Cheap variances that are off by less than this give the curvature without further exact passes.
_FAIR_MISFIT = 0.4


def _scores(cavities: Cavities, penalties: Floats) -> Floats:
    """The slope of each site's log normaliser in the log of its scale."""
    return np.asarray(penalties * cavities.tilted(penalties)[3] * cavities.errors - 1)


class Surface:
    """The log posterior of θ, known through its gradient. `theta` is where it was last asked."""

    def __init__(self, propagation: Propagation, prior: Prior, theta: Floats) -> None:
        self.propagation, self.prior, self.theta = propagation, prior, theta
        self.settled = False

    def gradient(self, theta: Floats, accuracy: Accuracy) -> Floats:
        self.theta = theta
        penalties, noise = self.prior.penalties(theta), self.prior.noise(theta)
        self.propagation.rescale(penalties, noise)
        self.settled = self.propagation.converge(accuracy)
        cavities = self.propagation.cavities
        scores = _scores(cavities, penalties)
        if self.prior.problem.binary:
            scores += self._correction(scores.sum())
        gradient: Floats = scores @ self.prior.design + self.prior.gradient(theta)
        if not self.prior.problem.binary:
            total = cavities.variance + noise**2
            errors = self.propagation.problem.trait - cavities.mean
            gradient[-1] += np.sum(noise**2 / total * (errors**2 / total - 1))
        return gradient

    def _correction(self, total: float) -> Floats:
        """Near separation, takes the error in the scores' total from those most open to it."""
        propagation = self.propagation
        explained = 1 / (1 + propagation.tau * propagation.cavities.errors**2)
        exposure, trust = explained * (1 - explained), 1 - 1 / (1 + propagation.variances.spread**2)
        return np.asarray(trust * (propagation.stretch_slope() - total) * exposure / exposure.sum())

    def rough_curvature(self) -> Floats:
        """The Fisher information with the cavities held still, to start the search."""
        cavities, design = self.propagation.cavities, self.prior.design
        signal = 2 / (cavities.errors * self.propagation.penalties) ** 2
        information = (signal / (1 + signal)) ** 2 * (1 + 1 / (1 + signal))
        curvature: Floats = (design.T * information) @ design + np.diag(self.prior.precision)
        if not self.prior.problem.binary:
            curvature[-1, -1] += 2 * np.sum(
                (1 + cavities.variance / self.propagation.noise**2) ** -2
            )
        return curvature

    def _reach(self, step: Floats) -> float:
        """How far a step moves the parameters, or a fifth of how far it moves any one penalty."""
        return float(max(np.abs(step).max(), np.abs(self.prior.design @ step).max() / 5))

    def climb(
        self, curvature: Floats, gradient: Floats, accuracy: Accuracy
    ) -> tuple[Floats, Floats, bool]:
        """BFGS with a bounded step. Returns where its arguments end, and if that is the mode."""
        longest = _LONGEST_STEP
        for _ in range(_MAX_STEPS):
            step = np.linalg.solve(curvature, gradient).astype(np.float64)
            rise = gradient @ step
            if rise < accuracy.step**2 or longest < _SHORTEST_STEP:
                return curvature, gradient, self.settled
            step *= min(1, longest / self._reach(step))
            before, gradient = gradient, self.gradient(self.theta + step, accuracy)
            overshot = gradient @ step < -0.5 * (before @ step)
            longest = self._reach(step) / 2 if overshot else min(2 * longest, _LONGEST_STEP)
            curvature = _updated(curvature, step, before - gradient)
        return curvature, gradient, False

    def measured_curvature(self, guess: Floats, accuracy: Accuracy) -> Floats:
        """Central differences along the axes of `guess`."""
        if self.propagation.misfit < _FAIR_MISFIT and accuracy is not _FINE:
            accuracy = _DIFFERENCE
        values, axes = np.linalg.eigh(guess)
        steps = [axis / np.sqrt(value) for value, axis in zip(values, axes.T, strict=True)]
        steps = [step * min(1, _LONGEST_DIFFERENCE / self._reach(step)) for step in steps]
        changes = []
        for step in steps:
            ahead, behind = (Surface(self.propagation.copy(), self.prior, self.theta) for _ in "+-")
            gradient = ahead.gradient(self.theta + step, accuracy)
            behind.propagation.mirror(ahead.propagation)
            changes.append((behind.gradient(self.theta - step, accuracy) - gradient) / 2)
        return _no_flatter_than(np.linalg.solve(steps, changes), self.prior.precision)

    def find_mode(self, curvature: Floats, accuracy: Accuracy) -> tuple[Floats, bool]:
        """Climbs until the measured curvature agrees that the mode is reached."""
        curvature, gradient, reached = self.climb(
            curvature, self.gradient(self.theta, accuracy), accuracy
        )
        for _ in range(_MAX_RESTARTS):
            measured_at, measured = self.theta, self.measured_curvature(curvature, accuracy)
            curvature, gradient, reached = self.climb(measured, gradient, accuracy)
            if np.abs(self.theta - measured_at).max() < _LONGEST_DIFFERENCE / 2:
                break
        return measured, reached


def _updated(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """BFGS with Powell's damping, which keeps it positive where the surface is not concave."""
    expected = curvature @ step
    assumed, seen = step @ expected, step @ change
    if seen < 0.1 * assumed:
        share = 0.9 * assumed / (assumed - seen)
        change = share * change + (1 - share) * expected
    updated: Floats = (
        curvature
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / assumed
    )
    return updated


def _no_flatter_than(curvature: Floats, prior_precision: Floats) -> Floats:
    """A plateau in the likelihood leaves the prior's uncertainty, and no more."""
    units = np.sqrt(np.outer(prior_precision, prior_precision))
    values, axes = np.linalg.eigh((curvature + curvature.T) / 2 / units)
    return np.asarray((axes * np.maximum(values, 1)) @ axes.T * units)


@dataclass(frozen=True)
class Hyperparameters:
    """θ's posterior mode and covariance.

    `widening` is the factor on each deviation that makes it hold for effects with heavier tails
    than Laplace, by the sandwich formula.
    """

    mode: Floats
    covariance: Floats
    widening: Floats
    converged: bool

    @property
    def root(self) -> Floats:
        return np.linalg.cholesky(self.covariance).astype(np.float64)


def accuracy_for(problem: Problem) -> Accuracy:
    return _FINE if min(problem.n, problem.p) * problem.n * problem.p < _CHEAP_PASS else _USUAL


def learn(propagation: Propagation, prior: Prior) -> Hyperparameters:
    """Leaves `propagation` at the mode."""
    surface = Surface(propagation, prior, prior.mean)
    gradient = surface.gradient(prior.mean, _ROUGH)
    curvature, _, _ = surface.climb(surface.rough_curvature(), gradient, _ROUGH)
    curvature, converged = surface.find_mode(curvature, accuracy_for(prior.problem))
    covariance = np.linalg.inv(curvature).astype(np.float64)
    widening = _widening(propagation.cavities, propagation.penalties, prior.design, covariance)
    return Hyperparameters(surface.theta, covariance, widening, converged)


def _widening(cavities: Cavities, penalties: Floats, design: Floats, covariance: Floats) -> Floats:
    scores = _scores(cavities, penalties)
    information = (_scores(cavities, penalties * np.exp(1e-3)) - scores) / 1e-3
    excess = (scores**2 - information) @ (design @ covariance) ** 2
    widening: Floats = np.sqrt(1 + np.maximum(excess, 0) / covariance.diagonal())
    return widening
