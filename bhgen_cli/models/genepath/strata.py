"""Matched sets, as the rows of their conditional likelihood.

A set with k cases and predictors η contributes exp(Σ_cases η) / e_k(exp η), where e_k sums the
products of every k people. Taking the cases' mean from η leaves 1 / e_k. A lone case's row is
then zero and is left out. A set of mostly cases is turned around, since its controls with −η
give the same value. Without matching, a person contributes 1 / (1 + exp(∓η)): the same form.
"""

from dataclasses import dataclass

import numpy as np

from bhgen_cli.arrays import Bools, Floats, Ints, Singles
from bhgen_cli.kernels.genepath import Likelihood


@dataclass(frozen=True)
class Strata:
    """A row is `sign` × (the value of `person` − the mean of the cases of its `row_set`)."""

    person: Ints
    sign: Floats
    row_set: Ints
    # The cases, set after set, and where each set's start. Empty without matching.
    reference: Ints
    reference_start: Ints
    # The order of the rows, as `Likelihood` takes it.
    layers: Ints
    sizes: Ints
    cases: Ints

    @staticmethod
    def unmatched(is_case: Bools) -> Strata:
        n, none = len(is_case), np.zeros(0, np.int64)
        sign = np.where(is_case, -1.0, 1.0)
        return Strata(np.arange(n), sign, none, none, none, np.array([n]), none, none)

    @staticmethod
    def matched(is_case: Bools, stratum: Ints) -> Strata:
        """Every stratum must hold a case and a control."""
        group = np.unique(stratum, return_inverse=True)[1]
        size = np.bincount(group)
        turned = 2 * np.bincount(group, is_case) > size
        is_reference = is_case != turned[group]
        count = np.bincount(group[is_reference], minlength=len(size))
        by_set = np.argsort(group, kind="stable")

        lone = by_set[(count[group] == 1)[by_set] & ~is_reference[by_set]]
        layer = np.arange(len(lone)) - np.searchsorted(group[lone], group[lone])
        lone = lone[np.lexsort((group[lone], -size[group[lone]], layer))]
        person = np.concatenate([lone, by_set[count[group[by_set]] > 1]])
        is_turned = turned[group[person]]
        return Strata(
            person,
            np.where(is_turned, -1.0, 1.0),
            group[person],
            by_set[is_reference[by_set]],
            np.cumsum(count) - count,
            np.bincount(layer),
            size[count > 1],
            count[count > 1],
        )

    @property
    def is_matched(self) -> bool:
        return len(self.reference) > 0

    def contrasts(self, values: Floats | Singles) -> Floats:
        """[k, people] to [k, rows]."""
        rows = values.take(self.person, axis=1).astype(np.float64)
        if self.is_matched:
            cases = values.take(self.reference, axis=1).astype(np.float64)
            counts = np.diff(self.reference_start, append=len(self.reference))
            means = np.add.reduceat(cases, self.reference_start, axis=1) / counts
            rows -= means.take(self.row_set, axis=1)
        return rows * self.sign

    def likelihood(self) -> Likelihood:
        """Each holds scratch space, so threads cannot share one."""
        return Likelihood(self.layers, self.sizes, self.cases)
