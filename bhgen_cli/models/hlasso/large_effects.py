"""A second, wider Laplace for traits with a few effects too large for the first.

One Laplace cannot serve ten large effects among a thousand nulls: it shrinks the ten and lets
noise through the others. When the cavities show such tails, the effects get the prior

    β_j ~ (1 − ε_j) Laplace(scale b r_j) + ε_j Laplace(scale c √r_j),   ε_j / (1 − ε_j) = o r_j

where r_j = exp(π₀ + W_j π) over its geometric mean, so that the annotations weigh on a
variant's variance as before. b, c and o maximise the sites' normalisers.

This prior is not log-concave, and plain expectation propagation on it swings under LD. Instead
each variant holds the single Laplace that gives it the mixture's posterior mean, and those
penalties are brought to rest in rounds, between which the fit is log-concave.
"""

import numpy as np

from bhgen_cli.arrays import Floats
from bhgen_cli.kernels.hlasso_sites import laplace_moments
from bhgen_cli.models.hlasso.effects import Mixture
from bhgen_cli.models.hlasso.prior import SCALE_SD
from bhgen_cli.models.hlasso.propagation import Accuracy, Cavities, Propagation

# With fewer variants there is too little noise to let through.
_MIN_VARIANTS = 100
# The gain in log likelihood that pays for two more parameters, by Akaike's criterion.
_LEAST_GAIN = 2.0
_MOST_ODDS = 0.2
_LEARNING_ROUNDS, _MAX_ROUNDS = 12, 400
# Under strong LD some penalties swing slowly. Later rounds are slower to lengthen their steps.
_EAGER_ROUNDS = 30
_ROUND = Accuracy(2e-2, np.inf, 0)
# In posterior standard deviations.
_AT_REST = 0.05


class _Family:
    """The mixtures that respect given penalties, indexed by (log b, log c, log o)."""

    def __init__(self, penalties: Floats) -> None:
        self.centre = float(-np.log(penalties).mean())
        self.log_ratios = -np.log(penalties) - self.centre

    def mixture(self, shape: Floats) -> Mixture:
        return Mixture(
            np.exp(-shape[0] - self.log_ratios),
            np.exp(-shape[1] - self.log_ratios / 2),
            shape[2] + self.log_ratios,
        )

    def best(self, cavities: Cavities, grid: list[Floats]) -> tuple[Floats, float]:
        """The best shape on a grid of each coordinate, and its gain over one Laplace."""
        narrow = [cavities.tilted(np.exp(-b - self.log_ratios))[0] for b in grid[0]]
        wide = [cavities.tilted(np.exp(-c - self.log_ratios / 2))[0] for c in grid[1]]
        odds = np.exp(grid[2][:, None] + self.log_ratios)
        single = np.sum(narrow, axis=1) - 0.5 * ((grid[0] - self.centre) / SCALE_SD) ** 2
        scores = np.empty([len(values) for values in grid])
        for b, c in np.ndindex(scores.shape[:2]):
            excess = wide[c] - narrow[b]
            bounded = np.minimum(excess, 50)
            scores[b, c] = single[b] + np.sum(excess - bounded)
            scores[b, c] += np.log1p(odds * np.exp(bounded)).sum(axis=1)
        scores -= np.log1p(odds).sum(axis=1)
        place = np.unravel_index(scores.argmax(), scores.shape)
        shape = np.array([values[k] for values, k in zip(grid, place, strict=True)])
        return shape, float(scores.max() - single.max())

    def first_grid(self) -> list[Floats]:
        return [
            self.centre - np.array([0, 0.03, 0.08, 0.16, 0.3, 0.5, 0.9, 1.5]),
            self.centre + np.linspace(0.7, 4.2, 6),
            np.linspace(*self._odds_range(), 6),
        ]

    def grid_around(self, shape: Floats) -> list[Floats]:
        steps = np.array([-1.0, 0.0, 1.0])
        odds = np.clip(shape[2] + 0.4 * steps, *self._odds_range())
        return [shape[0] + np.array([-0.4, -0.1, 0, 0.1]), shape[1] + 0.25 * steps, odds]

    def _odds_range(self) -> tuple[float, float]:
        total = np.exp(self.log_ratios).sum()
        return -np.log(total), np.log(_MOST_ODDS * len(self.log_ratios) / total)


def _matching_log_penalties(mixture: Mixture, cavities: Cavities) -> Floats:
    """The Laplace with the mixture's posterior mean lies between its two, so bisection finds it."""
    errors = cavities.errors
    # At z = 0 every prior has the same mean.
    shift = np.maximum(np.abs(cavities.z), 0.01) / errors
    nudged = Cavities(cavities.precision, shift, cavities.p)
    target = mixture.tilted(nudged)[2]
    low, high = np.sort(np.log([mixture.narrow, mixture.wide]), axis=0)
    for _ in range(11):
        middle = (low + high) / 2
        too_weak = laplace_moments(nudged.z, np.exp(middle) * errors)[1] > target
        low, high = np.where(too_weak, middle, low), np.where(too_weak, high, middle)
    return np.asarray((low + high) / 2)


def _refitted_noise(propagation: Propagation) -> float:
    """One step towards the σ that best predicts each person from the others."""
    if propagation.problem.binary:
        return 1.0
    cavities, noise = propagation.cavities, propagation.noise
    total, errors = cavities.variance + noise**2, propagation.problem.trait - cavities.mean
    ratio = np.sum((errors / total) ** 2) - np.log(noise) / noise**2
    return float(noise * np.sqrt(np.clip(ratio / np.sum(1 / total), 0.25, 4)))


def refit_large_effects(propagation: Propagation, accuracy: Accuracy) -> tuple[Mixture, bool]:
    """Moves the fit to the mixture, unless one Laplace is enough. Says if it came to rest."""
    single, settled = Mixture.single(propagation.penalties), True
    if propagation.problem.p < _MIN_VARIANTS:
        return single, settled
    family = _Family(propagation.penalties)
    shape, gain = family.best(propagation.cavities, family.first_grid())
    if gain < _LEAST_GAIN:
        return single, settled
    log_penalties, noise = np.log(propagation.penalties), propagation.noise
    damping, last_step = np.full(len(log_penalties), 0.5), np.zeros(len(log_penalties))
    for count in range(_MAX_ROUNDS):
        cavities = propagation.cavities
        if 0 < count < _LEARNING_ROUNDS:
            shape, _ = family.best(cavities, family.grid_around(shape))
            noise = _refitted_noise(propagation)
        mixture = family.mixture(shape)
        _, _, mean, variance = mixture.tilted(cavities)
        gaps = np.abs(mean - cavities.tilted(propagation.penalties)[1]) / np.sqrt(variance)
        if count >= _LEARNING_ROUNDS and gaps.max() < _AT_REST:
            return mixture, settled
        step = _matching_log_penalties(mixture, cavities) - log_penalties
        growth = 1.2 if count < _EAGER_ROUNDS else 1.08
        change = np.where(step * last_step < 0, 0.5, growth)
        damping = np.minimum(damping * change, 0.8)
        log_penalties, last_step = log_penalties + damping * step, step
        propagation.rescale(np.exp(log_penalties), noise)
        settled = propagation.converge(_ROUND if count + 1 < _LEARNING_ROUNDS else accuracy)
    return mixture, False
