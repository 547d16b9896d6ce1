"""Bayes factors along a path from the posterior to a set's null.

A chain never visits the null of a strong set. So cap the set's effects, |effect| ≤ c, and lower c
from infinity to 0 and back, sweeping all the while. The likelihood gained on the way down and on
the way up gives Z(∞) / Z(0) by Bennett's ratio (Crooks 1999). The covariates and the other genes
move meanwhile, so a gene in linkage disequilibrium takes over the signal if it can.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.mcmc.chains import batch_error
from bhgen_cli.models.ibri.chain import NOT_HELD, Ensemble, Sums
from bhgen_cli.models.special import expit
from bhgen_cli.parallel import ordered_map, seeded

# Standard errors in natural logs: for a gene or a set, and for a variant.
TIGHT, LOOSE = 0.095, 0.35
_FIRST_STEPS = 24
_TRIPS_A_ROUND = 8
# Steps are added until the variance of a trip's gain is below this.
_WANTED_VARIANCE = 1.0
# In visits to a carrier, as `Ensemble.sweep_cost` counts them.
_MOST_WORK, _WORK_A_CALL = 3e10, 5e7
# Genes that have no bearing on the set are updated this often.
_BACKGROUND = 0.02


class Estimate(NamedTuple):
    value: float
    error: float


@dataclass(frozen=True)
class Leg:
    """The rows to cap, the gene to hold associated, and how often to update each gene."""

    name: str
    capped: Bools
    held: int
    rate: Floats


class Paths:
    """Every path starts from the chains' last states, so none depends on another."""

    def __init__(self, ensemble: Ensemble, chance: Floats) -> None:
        self.ensemble, self.chance = ensemble, chance
        self.homes = [
            {name: array.copy() for name, array in sampler.state.items()}
            for sampler in ensemble.samplers
        ]
        self.streams: list[np.random.Generator] = []

    def leg(self, name: str, capped: Bools, held: int = NOT_HELD) -> Leg:
        inside = np.zeros(len(self.chance), np.bool_)
        inside[self.ensemble.target.problem.gene[capped]] = True
        leading = inside & ((self.chance > 0.05) | (np.arange(len(inside)) == held))
        rivals = self.ensemble.links.rivals
        rate = np.where(inside | (self.chance > 0.05), 5 * _BACKGROUND, _BACKGROUND)
        if np.any(self.chance[leading] > 0.05):
            rate[rivals[leading[rivals].any(axis=1)]] = 0.5
        rate[leading] = 1
        return Leg(name, capped, held, rate)

    def _start(self, leg: Leg, purpose: str) -> Floats:
        """Returns the first ladder of caps."""
        identity = (*self.ensemble.target.identity, purpose, leg.name)
        seed = self.ensemble.sampling.seed
        self.streams = [seeded(seed, *identity, index) for index in range(len(self.homes))]
        for sampler, home in zip(self.ensemble.samplers, self.homes, strict=True):
            for name, array in sampler.state.items():
                array[...] = home[name]
            sampler.focus(leg.rate, leg.capped, np.inf, leg.held)
        problem = self.ensemble.target.problem
        if problem.maximised:
            return np.linspace(1, 0, _FIRST_STEPS + 1) ** 2
        genes = np.unique(problem.gene[leg.capped])
        loads = [home["load"][genes][home["cell"][2, genes] > 0] for home in self.homes]
        top = 1.5 * np.concatenate(loads).max(initial=2 * math.exp(problem.prior.log_median))
        return top * np.linspace(1, 0, _FIRST_STEPS + 1) ** 2

    def _each(self, action: Callable[[kernel.Sampler, np.random.Generator], Floats]) -> Floats:
        workers = zip(self.ensemble.samplers, self.streams, strict=True)
        threads = self.ensemble.sampling.threads
        return np.array(list(ordered_map(lambda worker: action(*worker), workers, threads)))

    def _travel(self, leg: Leg, caps: Floats) -> Floats:
        """Each chain's gain at each step; then a rest at the last cap."""
        route = np.concatenate([caps, np.full(4 + len(caps) // 8, caps[-1])])
        calls = math.ceil(len(route) * self.ensemble.sweep_cost(leg.rate) / _WORK_A_CALL)
        gains = [
            self._each(lambda sampler, rng, part=part: sampler.travel(rng, part))  # type: ignore[misc]
            for part in np.array_split(route, calls)
        ]
        return np.hstack(gains)[:, : len(caps)]

    def _trips(self, leg: Leg, caps: Floats) -> Floats:
        """`gains[chain, trip, direction, step]`, each as the gain from the lower cap to the upper."""
        down, up = caps[1:], np.append(caps[-2:0:-1], np.inf)
        trips = [
            np.stack([-self._travel(leg, down), self._travel(leg, up)[:, ::-1]], axis=1)
            for _ in range(-(-_TRIPS_A_ROUND // len(self.homes)))
        ]
        return np.stack(trips, axis=1)

    def log_ratio(self, leg: Leg, tolerance: float) -> Estimate:
        """log Z(∞) − log Z(0)."""
        caps = self._start(leg, "path")
        self._travel(leg, np.full(_FIRST_STEPS, np.inf))
        step_work = 2 * _TRIPS_A_ROUND * self.ensemble.sweep_cost(leg.rate)
        allowed = _MOST_WORK * (TIGHT / tolerance) ** 2 / step_work
        if self.ensemble.sampling.iterations:
            allowed = min(allowed, self.ensemble.sampling.iterations)
        caps = _respace(caps, self._trips(leg, caps), _FIRST_STEPS)
        gains = self._trips(leg, caps)
        while True:
            allowed -= len(caps)
            totals = gains.sum(axis=-1)
            estimate, variance = _bennett(totals), _variance(totals)
            enough = totals[..., 0].size >= 2 * _TRIPS_A_ROUND or tolerance >= LOOSE
            settled = variance < 2 * _WANTED_VARIANCE
            if allowed < 0 or (enough and settled and estimate.error < tolerance):
                return estimate
            if settled and (enough or variance < _WANTED_VARIANCE):
                gains = np.concatenate([gains, self._trips(leg, caps)], axis=1)
            else:
                steps = len(caps) * min(1.5 * variance / _WANTED_VARIANCE, 4)
                caps = _respace(caps, gains, int(min(steps, max(allowed, len(caps)))))
                gains = self._trips(leg, caps)

    def at_null(self, leg: Leg, sweeps: int, precise: Callable[[Sums], bool]) -> Sums:
        """Batches of averages with the cap at 0, until they are precise."""
        self._travel(leg, np.append(np.repeat(self._start(leg, "null")[1:], 2), np.zeros(30)))

        def batch(sampler: kernel.Sampler, rng: np.random.Generator) -> Floats:
            sampler.advance(rng, sweeps, False)
            return self.ensemble.averages(sampler, sweeps)

        batches: list[Floats] = []
        while True:
            batches += [self._each(batch) for _ in range(max(4, len(batches) // 2))]
            sums = self.ensemble.target.split(np.stack(batches, axis=1))
            if precise(sums) or len(batches) * len(self.homes) > 400:
                return sums


def _respace(caps: Floats, gains: Floats, steps: int) -> Floats:
    """A ladder whose steps are equally noisy."""
    noise = gains.std(axis=(0, 1, 2))
    length = np.concatenate([[0], np.cumsum(noise + 0.2 * noise.mean() + 1e-9)])
    return np.interp(np.linspace(0, length[-1], steps + 1), length, caps)


def _variance(totals: Floats) -> float:
    """Of a trip's gain. Near equilibrium it also equals the gap between the two directions."""
    down, up = totals[..., 0], totals[..., 1]
    return max(float(down.var() + up.var()) / 2, float(down.mean() - up.mean()))


def _bennett(totals: Floats) -> Estimate:
    down, up = totals[..., 0], totals[..., 1]
    low, high = float(totals.min()), float(totals.max())
    for _ in range(50):
        middle = (low + high) / 2
        too_low = expit(up - middle).sum() > expit(middle - down).sum()
        low, high = (middle, high) if too_low else (low, middle)
    by_spread = math.sqrt(_variance(totals) / totals.size)
    return Estimate(low, max(by_spread, float(batch_error((down + up) / 2))))
