"""The search for the best pooled design that a budget allows.

    cost = fixed + per pool · P + per read of depth · P · λ,    P · N ≤ people available

Pool size N is free, so P alone fixes the depth λ, and each P has one best N.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from bhgen_cli.arrays import Array, Floats, Ints
from bhgen_cli.errors import UsageError
from bhgen_cli.models.pool.power import Scenario, log_missed, pool_information

INDIVIDUAL_DEPTH = 4.0
MAX_DEPTH = 1e6
_LEAST_DEPTH = 1.0
_EVERY_UP_TO = 1000  # beyond this, candidates for N and P / 2 are 1% apart


def cost(fixed: float, per_pool: float, per_depth: float, n_pools: Array, depth: Floats) -> Floats:
    total: Floats = fixed + n_pools * (per_pool + per_depth * depth)
    return total


@dataclass(frozen=True)
class Budget:
    total: float
    fixed: float
    per_pool: float
    per_depth: float
    max_samples: int
    max_pool_size: int
    min_pools: int

    def most_pools(self, depth: float) -> int:
        each = self.per_pool + self.per_depth * depth
        return min(math.floor((self.total - self.fixed) / each + 1e-9), self.max_samples)

    def depth(self, n_pools: Ints) -> Floats:
        """Rounded down to hundredths."""
        exact = ((self.total - self.fixed) / n_pools - self.per_pool) / self.per_depth
        return np.minimum(np.floor(100 * exact + 1e-9) / 100, MAX_DEPTH)


@dataclass(frozen=True)
class Designs:
    n_pools: Ints
    pool_size: Ints
    depth: Floats
    power: Floats
    log_missed: Floats  # by one arm; NaN where it was not needed

    def take(self, rows: Array) -> Designs:
        return Designs(*(getattr(self, field.name)[rows] for field in fields(self)))

    def then(self, other: Designs) -> Designs:
        names = [field.name for field in fields(self)]
        return Designs(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))

    @property
    def detection(self) -> Floats:
        """The chance of seeing the variant in both arms."""
        return np.expm1(self.log_missed) ** 2

    @property
    def discovery(self) -> Floats:
        """The chance of seeing it in any pool."""
        return -np.expm1(2 * self.log_missed)

    def ranking(self, objective: str) -> Ints:
        """Best first. Of equal designs, the one with more people."""
        merit = self.power if objective == "power" else -self.log_missed
        return np.lexsort((-self.n_pools * self.pool_size, -merit))


def rate(scenario: Scenario, n_pools: Ints, sizes: Ints, depths: Floats) -> Designs:
    information = np.empty(len(sizes))
    for size in np.unique(sizes).tolist():
        information[sizes == size] = pool_information(scenario, size, depths[sizes == size])
    missed = log_missed(scenario, n_pools, sizes, depths)
    return Designs(n_pools, sizes, depths, scenario.power(information, n_pools), missed)


def individual(scenario: Scenario, budget: Budget) -> Designs:
    """One person a pool, with genotypes free of error. Empty if two people cost too much."""
    people = np.array([budget.most_pools(INDIVIDUAL_DEPTH) // 2 * 2])
    people = people[people >= 2]
    information = np.full(len(people), scenario.ploidy * scenario.maf * (1 - scenario.maf))
    return Designs(
        people,
        np.ones_like(people),
        np.full(len(people), INDIVIDUAL_DEPTH),
        scenario.power(information, people),
        people / 2 * scenario.ploidy * math.log1p(-scenario.maf),
    )


def _whole_numbers(last: int, every_up_to: int, ratio: float) -> Ints:
    """From 1 to `last`: all at first, and then about `ratio` apart."""
    first = min(last, every_up_to)
    spaced = np.geomspace(first, last, 1 + math.ceil(math.log(last / first, ratio)))
    return np.unique(np.concatenate([np.arange(1, first), np.round(spaced).astype(np.int64)]))


def _pool_counts(budget: Budget) -> Ints:
    fewest, most = budget.min_pools + budget.min_pools % 2, budget.most_pools(_LEAST_DEPTH)
    if budget.max_samples < fewest:
        raise UsageError(
            f"--max-samples {budget.max_samples} cannot fill {fewest} pools. Lower --min-pools."
        )
    if most < fewest:
        prices = budget.fixed, budget.per_pool, budget.per_depth
        needed = cost(*prices, np.array(fewest), np.array(_LEAST_DEPTH))
        raise UsageError(
            f"The budget of {budget.total:,.10g} is too small for any design: {fewest} pools at "
            f"depth 1 cost {needed:,.10g}. Raise --budget, or lower --min-pools."
        )
    counts = 2 * _whole_numbers(most // 2, _EVERY_UP_TO, 1.01)
    return np.union1d(counts[counts > fewest], [fewest])


def search(
    scenario: Scenario, budget: Budget, objective: str, min_detection: float
) -> tuple[Designs, Designs]:
    """The best design for each number of pools, and a coarse grid of feasible designs."""
    counts = _pool_counts(budget)
    depths = budget.depth(counts)
    largest = np.minimum(budget.max_samples // counts, budget.max_pool_size)
    sizes = np.union1d(_whole_numbers(int(largest[0]), _EVERY_UP_TO, 1.01), largest)
    # Information is smooth in pool size, so it is computed at a few sizes and interpolated.
    knots = _whole_numbers(int(largest[0]), 8, 1.2)
    table = np.log([pool_information(scenario, size, depths) for size in knots.tolist()])
    row, column = np.nonzero(sizes <= largest[:, None])
    smooth = np.array([np.interp(np.log(sizes), np.log(knots), curve) for curve in table.T])
    every = counts[row], sizes[column], depths[row]
    needs_detection = objective == "discovery" or min_detection > 0
    candidates = Designs(
        *every,
        scenario.power(np.exp(smooth[row, column]), counts[row]),
        log_missed(scenario, *every) if needs_detection else np.full(len(row), np.nan),
    )
    shown = counts[_whole_numbers(len(counts), 12, 1.12) - 1]
    grid = candidates.take(np.isin(every[0], shown) & np.isin(every[1], knots))
    allowed = candidates.take(~(candidates.detection < min_detection))
    if not len(allowed.power):
        raise UsageError(
            f"No design within the budget detects the variant with probability {min_detection}; "
            f"the best reaches {candidates.detection.max():.2g}. Lower --min-detection."
        )
    ranked = allowed.take(allowed.ranking(objective))
    best = ranked.take(np.unique(ranked.n_pools, return_index=True)[1])
    return rate(scenario, best.n_pools, best.pool_size, best.depth), grid
