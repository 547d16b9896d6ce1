"""The probability that a set of slots is null, where the chains never see it so.

A chain is led from the posterior to the model in which the slots do nothing, and back, while the
rest of the model keeps adapting (annealed importance sampling; Neal 2001). The changes of log
density along the way add up to the log ratio of the two marginal likelihoods. Lag behind the
moving target biases the two directions oppositely, so they are bridged and their gap is a check.

The path has three parts. The slots' effects are first tied to a typical value, so that β is free:
a plain factor on them would make β rise to undo it, and then collapse. That value then falls to
zero. Last, the prior is tilted by the chance that the slots' W are all zero, for each gene that is
on. What is left is exactly the posterior probability of the null.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.kernels.genepath import Sampler
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.genepath.chain import Problem
from bhgen_cli.models.special import log_sum_exp

_OVERWHELMING = math.log(1e10)
_FIRST_STEPS = 32
_STEPS_FOR_A_GENE = 3
_MOST_ROUNDS = 4
_FEWEST_WHOLE_SWEEPS = 3
_SETTLING_SWEEPS = 20
# Steps in one call of the kernel, so that a signal is soon heard.
_CHUNK = 256
_BIASED_SHARE = 0.15


@dataclass(frozen=True)
class Precision:
    """The wanted error of a natural log: what `patience` can buy, between `best` and `worst`.

    For a Bayes factor above 10¹⁰, `worst` rises to a `relative` share of its log. Patience is in
    the units of `Problem.cost`, never in seconds, so that the clock cannot change a result.
    """

    best: float
    worst: float
    relative: float
    patience: float
    trips: int

    def tolerance(self, log_bf: float, affordable: float = math.inf) -> float:
        worst = max(self.worst, self.relative * log_bf * (log_bf > _OVERWHELMING))
        return max(self.best, min(affordable, worst))

    def among(self, count: int) -> "Precision":
        return replace(self, patience=self.patience / max(count, 1))


@dataclass(frozen=True)
class Target:
    """P(`slots` are null | the genes `given` are). `baseline` less its log is the log BF."""

    slots: Ints
    baseline: float
    precision: Precision
    given: tuple[int, ...] = ()


@dataclass(frozen=True)
class Fader:
    """`starts` are states from the posterior; `typical` has a usual β for each gene."""

    problem: Problem
    starts: Sequence[Arrays]
    typical: Floats
    most_steps: int

    def measure(self, target: Target, rng: np.random.Generator) -> Floats:
        """The log probability, its standard error, and the error that was wanted."""
        nearby, trips = self._nearby(target.slots), target.precision.trips
        steps = min(_FIRST_STEPS + _STEPS_FOR_A_GENE * len(nearby), self.most_steps)
        tying_share, least_variance = 0.6, 0.0
        samplers, works = self.samplers(target.given, trips, rng), []
        while True:
            path = self._path(steps, tying_share, nearby)
            for _ in range(trips):
                sampler = samplers[len(works) % len(samplers)]
                works.append(self._round_trip(sampler, target.slots, nearby, path))
            estimate, error = _combine(np.sum(works, axis=2), least_variance)
            cost = 2 * len(works) * steps * self.problem.cost(nearby)
            affordable = error * math.sqrt(cost / target.precision.patience)
            tolerance = target.precision.tolerance(target.baseline - estimate, affordable)
            # Near the target more trips finish the job. Far from it, slower ones lag less.
            rounds_done = len(works) / trips
            rounds_needed = rounds_done * (error / tolerance) ** 2
            if error < tolerance or (steps == self.most_steps and rounds_done >= _MOST_ROUNDS):
                return np.array([estimate, error, tolerance])
            if rounds_needed > _MOST_ROUNDS and steps < self.most_steps:
                longer = min(round(steps * min(6, rounds_needed / 2)), self.most_steps)
                # A few trips can agree by luck. They are not trusted to beat the last ones by far.
                least_variance = np.sum(works, axis=2).var(axis=0).mean() * steps / longer / 2
                steps = longer
                tying_share, works = _best_share(np.array(works), tying_share), []

    def samplers(
        self, given: tuple[int, ...], most: int, rng: np.random.Generator
    ) -> list[Sampler]:
        """Chains at the posterior, given that some genes are null."""
        states = [{name: value.copy() for name, value in start.items()} for start in self.starts]
        samplers = [Sampler(self.problem, state, rng) for state in states[:most]]
        if given:
            slots = self.problem.prior.slots_of(given)
            null = np.tile([0.0, 0.0, 1.0, 1.0], (_SETTLING_SWEEPS + 1, 1))
            for sampler in samplers:
                sampler.fade(slots, self._nearby(slots), null, self.typical)
        return samplers

    def _nearby(self, slots: Ints) -> Ints:
        """The genes of the slots, and those that could take over their signal."""
        links, gene = self.problem.links, self.problem.prior.gene
        chosen = np.zeros(len(gene), np.bool_)
        chosen[slots] = True
        partners = links.partner[
            np.repeat(chosen, np.diff(links.start)) & (links.correlation**2 > 0.25)
        ]
        return np.union1d(gene[slots], gene[partners])

    def _path(self, steps: int, tying_share: float, nearby: Ints) -> Floats:
        """Rows as `Sampler.fade` takes them, from the posterior down to the null."""
        prior = self.problem.prior
        tying = round(steps * tying_share)
        tilting = 1 if prior.model == 1 else (steps - tying) // 5
        path = np.zeros((steps + 1, 4))
        path[: tying + 1, 1] = np.linspace(1, 0, tying + 1) ** 2
        path[:tying, 0] = 1
        path[tying:-tilting, 0] = np.linspace(1, 0, steps + 1 - tying - tilting) ** 1.5
        path[-tilting:, 2] = np.arange(1, tilting + 1) / tilting
        # The other genes get about as much time as those nearby.
        period = len(prior.gene) // (4 * prior.sizes[nearby].sum())
        path[:: max(1, min(period, steps // _FEWEST_WHOLE_SWEEPS)), 3] = 1
        return path

    def _round_trip(self, sampler: Sampler, slots: Ints, nearby: Ints, path: Floats) -> Floats:
        """[direction, part]: the work down and up, of the tying and of the rest."""

        def follow(rows: Floats) -> float:
            chunks = (rows[k : k + _CHUNK + 1].copy() for k in range(0, len(rows) - 1, _CHUNK))
            return sum(sampler.fade(slots, nearby, chunk, self.typical) for chunk in chunks)

        def settle(row: Floats) -> None:
            rows = np.tile(row, (1 + _FEWEST_WHOLE_SWEEPS, 1))
            rows[:, 3] = 1
            follow(rows)

        tied = np.count_nonzero(path[:, 1])
        settle(path[0])
        down = follow(path[: tied + 1]), follow(path[tied:])
        settle(path[-1])
        up = follow(path[tied:][::-1]), follow(path[: tied + 1][::-1])
        return np.array([down, up[::-1]])


def _best_share(works: Floats, share: float) -> float:
    """Of the steps, for the tying. A part's variance falls as its steps rise."""
    tying, rest = np.sqrt(works.var(axis=0).mean(axis=0) * [share, 1 - share]) + 1e-9
    return float(np.clip(tying / (tying + rest), 0.2, 0.8))


def _combine(works: Floats, least_variance: float) -> tuple[float, float]:
    """Bennett's (1976) estimate from `works[trip, direction]`, and its standard error.

    Near equilibrium a leg's variance is twice its lag. Far from it, part of the lag may be bias.
    """
    down, up = works[:, 0], -works[:, 1]
    low, high = min(down.min(), up.min()), max(down.max(), up.max())
    for _ in range(40):
        middle = (low + high) / 2
        above = log_sum_exp(-np.logaddexp(0, middle - down))
        below = log_sum_exp(-np.logaddexp(0, up - middle))
        low, high = (middle, high) if above > below else (low, middle)
    lag = max(float(up.mean() - down.mean()) / 2, 0)
    variance = max(float(works.var(axis=0, ddof=1).mean()), lag, least_variance) / works.size
    return low, math.sqrt(variance + (_BIASED_SHARE * lag) ** 2)
