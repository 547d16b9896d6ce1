"""The probability that a set of slots is null, where the chains never see it so.

A chain is led from the posterior to the model in which the slots do nothing, and back, while the
rest of the model keeps adapting (annealed importance sampling; Neal 2001). The changes of log
density along the way add up to the log ratio of the two marginal likelihoods. Lag behind the
moving target biases the two directions oppositely, so they are bridged and their gap is a check.

The path has three parts. The slots' effects are first tied to a typical value, so that β is free:
a plain factor on them would make β rise to undo it, and then collapse. That value then falls to
zero. Last, the prior is tilted by the chance that the slots' W are all zero, for each gene that is
on. What is left is exactly the posterior probability of the null.

Where other SNPs can take the signal over, a second path is quicker. It lowers the slots' prior
until they leave, and only then removes their effect. Both are tried, and the steadier one is kept.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Semaphore

import numpy as np

from bhgen_cli.arrays import Floats, Ints
from bhgen_cli.kernels.genepath import Sampler
from bhgen_cli.mcmc.checkpoint import Arrays
from bhgen_cli.models.genepath.chain import Problem
from bhgen_cli.models.genepath.trips import Route, Trips
from bhgen_cli.parallel import ordered_map

_OVERWHELMING = math.log(1e10)
_FIRST_STEPS = 25
# Times the root of the number of genes that move.
_STEPS_FOR_GENES = 10
_FEW_ROUNDS = 4
_FEWEST_WHOLE_SWEEPS = 3
_SETTLING_SWEEPS = 20
# Steps in one call of the kernel, so that a signal is soon heard.
_CHUNK = 256
_STEPS_TO_COMPARE = 150
_MOST_RARITY = 24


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

    def among(self, count: int) -> Precision:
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
    # Rounds of trips on the longest path.
    most_rounds: int
    threads: int
    # Targets run side by side, and so do the chains of each. Only those with a seat work.
    seats: Semaphore

    def _each[Result](
        self, action: Callable[[Sampler], Result], samplers: list[Sampler]
    ) -> list[Result]:
        def seated(sampler: Sampler) -> Result:
            with self.seats:
                return action(sampler)

        return list(ordered_map(seated, samplers, self.threads))

    def measure(self, target: Target, rng: np.random.Generator) -> Floats:
        """The log probability, its standard error, and the error that was wanted."""
        nearby, precision = self._nearby(target.slots), target.precision
        samplers = self.samplers(target.given, precision.trips, rng)

        def travel(route: Route) -> Trips:
            path = self._path(route, nearby)
            works: list[Floats] = []
            while left := precision.trips - len(works):
                works += self._each(
                    lambda sampler: self._round_trip(sampler, target.slots, nearby, path),
                    samplers[:left],
                )
            return Trips(route, np.array(works))

        steps = _FIRST_STEPS + round(_STEPS_FOR_GENES * math.sqrt(len(nearby)))
        trips = travel(Route(min(steps, self.most_steps)))
        may_starve = np.ptp(self.problem.prior.gene[target.slots]) == 0
        while True:
            (estimate, error), route = trips.estimate(), trips.route
            cost = 2 * len(trips.works) * route.steps * self.problem.cost(nearby)
            affordable = error * math.sqrt(cost / precision.patience)
            tolerance = precision.tolerance(target.baseline - estimate, affordable)
            rounds_done, longest = (
                len(trips.works) / precision.trips,
                route.steps == self.most_steps,
            )
            if error < tolerance or (longest and rounds_done >= self.most_rounds):
                return np.array([estimate, error, tolerance])
            # Near the target more trips finish the job. Far from it, slower ones lag less.
            rounds_needed = rounds_done * (error / tolerance) ** 2
            if rounds_needed <= _FEW_ROUNDS or longest:
                trips = replace(trips, works=np.concatenate([trips.works, travel(route).works]))
                continue
            steps = min(round(route.steps * min(6, rounds_needed / 2)), self.most_steps)
            # A few trips can agree by luck. They are not trusted to beat the last ones by far.
            floor = trips.variance() * route.steps / steps / 3
            slower = [
                replace(travel(Route(steps, trips.best_share(), route.starving)), floor=floor)
            ]
            if may_starve and steps >= _STEPS_TO_COMPARE and estimate > -_MOST_RARITY:
                slower.append(travel(Route(steps, starving=True)))
                may_starve = False
            trips = min(slower, key=lambda tried: tried.estimate()[1])

    def samplers(
        self, given: tuple[int, ...], most: int, rng: np.random.Generator
    ) -> list[Sampler]:
        """Chains at the posterior, given that some genes are null."""
        states = [{name: value.copy() for name, value in start.items()} for start in self.starts]
        pairs = zip(states, rng.spawn(most), strict=False)
        samplers = [Sampler(self.problem, state, stream) for state, stream in pairs]
        if given:
            slots = self.problem.prior.slots_of(given)
            null = np.tile([0.0, 0.0, 1.0, 1.0, 0.0], (_SETTLING_SWEEPS + 1, 1))
            nearby = self._nearby(slots)
            self._each(lambda sampler: sampler.fade(slots, nearby, null, self.typical), samplers)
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

    def _path(self, route: Route, nearby: Ints) -> Floats:
        """Rows as `Sampler.fade` takes them, from the posterior down to the null."""
        prior, steps = self.problem.prior, route.steps
        tying = round(steps * route.tying_share)
        tilting = 1 if prior.model == 1 else (steps - tying) // 5
        path = np.zeros((steps + 1, 5))
        shrink, following, tilt, whole, rarity = path.T
        if route.starving:
            shrink[: -tilting - 1] = following[: -tilting - 1] = 1
            rarity[:] = _MOST_RARITY * np.linspace(0, 1, steps + 1) ** 2
        else:
            following[: tying + 1] = np.linspace(1, 0, tying + 1) ** 2
            shrink[:tying] = 1
            shrink[tying:-tilting] = np.linspace(1, 0, steps + 1 - tying - tilting) ** 1.5
        tilt[-tilting:] = np.arange(1, tilting + 1) / tilting
        # The other genes get about twice the time of those nearby.
        period = len(prior.gene) // (10 * prior.sizes[nearby].sum())
        whole[:: max(1, min(period, steps // _FEWEST_WHOLE_SWEEPS))] = 1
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
