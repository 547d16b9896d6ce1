"""Bayes factors along a path from the posterior to a set's null.

A chain never visits the null of a strong set, so it is led there and back. First the set's part of
the log likelihood is weakened, which keeps its likeliest models the same. Then its effects are
capped, |effect| ≤ c, and c is lowered to 0. The log likelihood gained on the way down and on the
way up gives Z(posterior) / Z(no effect) by Bennett's ratio (Crooks 1999). The covariates and the
other genes move meanwhile, so a gene in linkage disequilibrium takes over the signal if it can.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhgen_cli.arrays import Bools, Floats
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.mcmc.chains import batch_error
from bhgen_cli.models.ibri.chain import NOT_HELD, Ensemble, Sums
from bhgen_cli.models.ibri.problem import FLOOR
from bhgen_cli.models.special import expit
from bhgen_cli.parallel import ordered_map, seeded

# Standard errors in natural logs: for a gene, another set and a variant.
TIGHT, MEDIUM, LOOSE = 0.095, 0.15, 0.35
# Past this many sweeps a path is the cheaper way to that error.
_HANDICAP_ERROR, _HANDICAP_SWEEPS = 0.08, 25_000
# The strength falls until the set adds this much to the log likelihood.
_WEAK = 4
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


@dataclass(frozen=True)
class _Route:
    """From 1 to ½ the strength falls to `weakest`; from ½ to 0 the cap falls from `top` to 0.

    The AIC has no effect to cap, so its strength falls all the way.
    """

    weakest: float
    top: float

    def at(self, ladder: Floats) -> tuple[Floats, Floats]:
        if self.weakest == 0:
            return ladder**3, np.full(len(ladder), np.inf)
        strengths = self.weakest ** np.minimum(2 - 2 * ladder, 1)
        return strengths, np.where(ladder > 0.5, np.inf, self.top * (2 * ladder) ** 2)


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

    def _go_home(self, leg: Leg, purpose: str, may_temper: bool) -> None:
        identity = (*self.ensemble.target.identity, purpose, leg.name)
        seed, samplers = self.ensemble.sampling.seed, self.ensemble.samplers
        self.streams = [seeded(seed, *identity, index) for index in range(len(self.homes))]
        for sampler, home in zip(samplers, self.homes, strict=True):
            for name, array in sampler.state.items():
                array[...] = home[name]
            sampler.focus(leg.rate, leg.capped, leg.held, may_temper)

    def _start(self, leg: Leg, purpose: str, may_temper: bool) -> _Route:
        self._go_home(leg, purpose, may_temper)
        problem, samplers = self.ensemble.target.problem, self.ensemble.samplers
        if problem.maximised:
            return _Route(0, 1)
        self._travel(leg, _Route(1, 1), np.ones(_FIRST_STEPS))
        evidence = float(np.mean([sampler.evidence() for sampler in samplers])) if may_temper else 0
        weakest = 1 if evidence < 2 * _WEAK else _WEAK / evidence
        genes, loads = np.unique(problem.gene[leg.capped]), []
        for sampler in samplers:
            sampler.focus(leg.rate, leg.capped, leg.held, weakest < 1)
            loads += list(sampler.state["load"][genes][sampler.state["cell"][2, genes] > 0])
        return _Route(weakest, 1.5 * max([2.5 * math.exp(problem.prior.log_median), *loads]))

    def _each(self, action: Callable[[kernel.Sampler, np.random.Generator], Floats]) -> Floats:
        workers = zip(self.ensemble.samplers, self.streams, strict=True)
        threads = self.ensemble.sampling.threads
        return np.array(list(ordered_map(lambda worker: action(*worker), workers, threads)))

    def _travel(self, leg: Leg, route: _Route, ladder: Floats) -> Floats:
        """Each chain's gain at each step; then a rest at the last."""
        steps = np.concatenate([ladder, np.full(4 + len(ladder) // 8, ladder[-1])])
        calls = math.ceil(len(steps) * self.ensemble.sweep_cost(leg.rate) / _WORK_A_CALL)

        def travel(part: Floats) -> Floats:
            targets = route.at(part)
            return self._each(lambda sampler, rng: sampler.travel(rng, *targets))

        return np.hstack([travel(part) for part in np.array_split(steps, calls)])[:, : len(ladder)]

    def _trips(self, leg: Leg, route: _Route, ladder: Floats) -> Floats:
        """`gains[chain, trip, direction, step]`, each from the lower rung to the upper."""
        trips = []
        for _ in range(-(-_TRIPS_A_ROUND // len(self.homes))):
            down = -self._travel(leg, route, ladder[1:])
            up = self._travel(leg, route, ladder[-2::-1])[:, ::-1]
            trips.append(np.stack([down, up], axis=1))
        return np.stack(trips, axis=1)

    def log_ratio(self, leg: Leg, tolerance: float) -> Estimate:
        """log Z(∞) − log Z(0)."""
        route, ladder = self._start(leg, "path", True), np.linspace(1, 0, _FIRST_STEPS + 1)
        step_work = 2 * _TRIPS_A_ROUND * self.ensemble.sweep_cost(leg.rate)
        allowed = _MOST_WORK * (TIGHT / tolerance) ** 2 / step_work
        if self.ensemble.sampling.iterations:
            allowed = min(allowed, self.ensemble.sampling.iterations)
        ladder = _respace(ladder, self._trips(leg, route, ladder), _FIRST_STEPS)
        gains = self._trips(leg, route, ladder)
        while True:
            allowed -= len(ladder)
            totals = gains.sum(axis=-1)
            estimate, variance = _bennett(totals), _variance(totals)
            enough = totals[..., 0].size >= 2 * _TRIPS_A_ROUND or tolerance >= LOOSE
            settled = variance < 2 * _WANTED_VARIANCE
            if allowed < 0 or (enough and settled and estimate.error < tolerance):
                return estimate
            if settled and (enough or variance < _WANTED_VARIANCE):
                gains = np.concatenate([gains, self._trips(leg, route, ladder)], axis=1)
            else:
                steps = len(ladder) * min(1.5 * variance / _WANTED_VARIANCE, 4)
                ladder = _respace(ladder, gains, int(min(steps, max(allowed, len(ladder)))))
                gains = self._trips(leg, route, ladder)

    def log_odds(self, g: int, guess: float, absent: Sequence[int] = ()) -> Estimate | None:
        """The gene's posterior odds if the `absent` genes are null, without a path.

        A handicap evens the odds, so that the chains pass between null and association by
        whole-gene proposals. None if they do so too rarely.
        """
        gene = self.ensemble.target.problem.gene
        leg = self.leg(f"gene {g} without {list(absent)}", np.isin(gene, [g, *absent]))
        leg.rate[g] = 1
        self._go_home(leg, "handicap", False)
        sweeps = int(np.clip(_WORK_A_CALL / self.ensemble.sweep_cost(leg.rate), 20, 60))
        handicap = np.where(np.isin(np.arange(len(leg.rate)), absent), -1e6, 0.0)

        def chances(warming: bool) -> Floats:
            def advance(sampler: kernel.Sampler, rng: np.random.Generator) -> Floats:
                sampler.set_handicap(handicap)
                sampler.advance(rng, sweeps, warming)
                return sampler.sums["chances"][[0, 2], g] / sweeps + FLOOR

            return self._each(advance)

        for attempt in range(8):
            handicap[g] = -guess
            associated, null = chances(warming=True).mean(axis=0)
            guess += math.log(associated / null)
            if attempt and min(associated, null) > 0.25:
                break
        handicap[g], batches = -guess, []
        while True:
            batches += [chances(warming=False) for _ in range(max(24 // len(self.homes), 4))]
            associated = np.stack(batches, axis=1)[:, :, 0]
            mean = float(associated.mean())
            if not 0.1 < mean < 0.9:
                return None
            error = float(batch_error(associated)) / (mean * (1 - mean))
            if error < _HANDICAP_ERROR:
                return Estimate(guess + math.log(mean / (1 - mean)), error)
            if associated.size * sweeps * (error / _HANDICAP_ERROR) ** 2 > _HANDICAP_SWEEPS:
                return None

    def at_null(self, leg: Leg, sweeps: int, precise: Callable[[Sums], bool]) -> Sums:
        """Batches of averages with the cap at 0, until they are precise."""
        descent = np.append(np.linspace(0.5, 0, 50), np.zeros(30))
        self._travel(leg, self._start(leg, "null", False), descent)

        def batch(sampler: kernel.Sampler, rng: np.random.Generator) -> Floats:
            sampler.advance(rng, sweeps, False)
            return self.ensemble.averages(sampler, sweeps)

        batches: list[Floats] = []
        while True:
            batches += [self._each(batch) for _ in range(max(4, len(batches) // 2))]
            sums = self.ensemble.target.split(np.stack(batches, axis=1))
            if precise(sums) or len(batches) * len(self.homes) > 400:
                return sums


def _respace(ladder: Floats, gains: Floats, steps: int) -> Floats:
    """A ladder whose steps are equally noisy."""
    noise = gains.std(axis=(0, 1, 2))
    length = np.concatenate([[0], np.cumsum(noise + 0.2 * noise.mean() + 1e-9)])
    spaced: Floats = np.interp(np.linspace(0, length[-1], steps + 1), length, ladder)
    return spaced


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
