"""Smooth functions of the effect β, many in one array."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Floats, Ints


@dataclass(frozen=True)
class Curves:
    """Curve i has the rows `starts[i]:starts[i + 1]` of `knots`.

    A knot is β, the value, the slope and minus the second derivative. Quintics join the knots and
    parabolas continue past the ends, so one knot is a normal log density.
    """

    knots: Floats
    starts: Ints

    @staticmethod
    def normal(beta: Floats, standard_error: Floats) -> Curves:
        """The log-likelihood ratios of estimates, against β = 0."""
        zero = np.zeros(len(beta))
        precision = standard_error**-2.0
        knots = np.column_stack([zero, zero, beta * precision, precision])
        return Curves(knots, np.arange(len(beta) + 1))

    @staticmethod
    def concat(parts: Sequence[Curves]) -> Curves:
        sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return Curves(np.concatenate([part.knots for part in parts]), np.cumsum(sizes))

    def with_normal(self, rows: Ints, beta: Floats, standard_error: Floats) -> Curves:
        """The curves of `rows` give way to those of estimates."""
        sizes, kept = np.diff(self.starts), np.ones(len(self), np.bool_)
        kept[rows] = False
        chosen, knots = np.repeat(kept, sizes), self.knots.copy()
        chosen[self.starts[rows]] = True
        knots[self.starts[rows]] = Curves.normal(beta, standard_error).knots
        return Curves(knots[chosen], np.cumsum(np.append(0, np.where(kept, sizes, 1))))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, rows: slice) -> Curves:
        starts = self.starts[rows.start : rows.stop + 1]
        return Curves(self.knots[starts[0] : starts[-1]], starts - starts[0])
