"""One likelihood and the prior of its genes: what a kernel is built from, and what it finds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.models.ibri.data import Runs, ranges, starts_of
from bhgen_cli.models.ibri.prior import GenePrior, chance_of_any
from bhgen_cli.models.ibri.trait import Trait

FLOOR = 1e-300


@dataclass(frozen=True)
class Links:
    """Pairs of rows that can stand in for each other, by `row`, and the genes that they join."""

    row: Ints
    other: Ints
    sign: NDArray[np.int8]
    rivals: Ints


@dataclass(frozen=True)
class Problem:
    trait: Trait
    runs: Runs
    start: Ints
    column: Ints
    prior: GenePrior
    marks: Bools
    maximised: bool

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.start)

    @cached_property
    def gene(self) -> Ints:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def rank(self) -> Ints:
        """Rises within each gene, and is equal for a column's rows in different genes."""
        return self.column - self.runs.sizes[self.column] * len(self.runs.centre)

    @cached_property
    def theta(self) -> Floats:
        return self.prior.theta[self.prior.pattern]

    def chance_of_any(self) -> Floats:
        return chance_of_any(self.theta, self.prior.level_weight, self.start)

    def likelihood(self, collapsed: bool) -> kernel.Likelihood:
        if self.maximised:
            # Under a prior with no favoured sign, a model and its mirror image are one fit.
            signed = self.prior.shares.tolist() == [0.5]
            return kernel.Maximised(self.trait, self.runs, self.column, self.gene, signed)
        kind = kernel.Collapsed if collapsed else kernel.Tempered
        return kind(self.trait, self.runs, self.column)

    def only(self, rows: Ints, level_weight: Floats) -> Problem:
        """These rows as one gene."""
        prior = replace(
            self.prior,
            pattern=np.arange(len(rows)),
            theta=self.theta[rows],
            level_weight=level_weight[None, :],
        )
        start, column, marks = np.array([0, len(rows)]), self.column[rows], self.marks[rows]
        return replace(self, start=start, column=column, prior=prior, marks=marks)

    def links(self) -> Links:
        columns, place, uses = np.unique(self.column, return_inverse=True, return_counts=True)
        partners, signs = kernel.find_partners(self.runs, columns, self.trait.sign)
        # A column is also its own partner, in any other gene that holds it.
        partners = np.column_stack([np.arange(len(columns)), partners])[place]
        signs = np.column_stack([np.ones(len(columns), np.int8), signs])[place]
        row, slot = np.nonzero(partners >= 0)
        partner, sign = partners[row, slot], signs[row, slot]
        other = np.argsort(place, kind="stable")[ranges(starts_of(uses)[partner], uses[partner])]
        row, sign = np.repeat(row, uses[partner]), np.repeat(sign, uses[partner])
        pairs = np.column_stack([np.minimum(row, other), np.maximum(row, other), sign])
        pairs = np.unique(pairs[row != other], axis=0)
        ends = pairs[:, :2]
        genes = self.gene[ends]
        genes = np.unique(genes, axis=0)
        differ = genes[:, 0] != genes[:, 1]
        rivals = np.ascontiguousarray(genes[differ])
        return Links(pairs[:, 0].copy(), pairs[:, 1].copy(), pairs[:, 2].astype(np.int8), rivals)

    def twins(self, likelihood: kernel.Likelihood, prior_key: Ints) -> Ints:
        """For each row, the first in its gene with the same genotypes and the same prior."""
        key = likelihood.fingerprints().view(np.int64) + (self.gene << 32) + prior_key
        _, first, group = np.unique(key, return_index=True, return_inverse=True)
        return first[group]


def average_twins(values: Floats, twins: Ints) -> Floats:
    """Rows that nothing can tell apart get their mean, along the last axis."""
    counts = np.bincount(twins, minlength=len(twins))[twins]
    totals = [np.bincount(twins, row, len(twins))[twins] for row in values]
    return np.array(totals) / counts


@dataclass
class Within:
    """The posterior given that each gene is associated."""

    # For each row: P(γ = +1), P(γ = −1) and log P(γ = 0).
    risk: Floats
    protective: Floats
    log_zero: Floats
    # For each gene.
    load_mean: Floats
    load_sd: Floats

    @staticmethod
    def of(rows: Floats, genes: Floats, has_loads: bool) -> Within:
        """From weighted sums of (zero, risk, protective) and of (1, load, load²)."""
        zero, risk, protective = rows / np.maximum(rows.sum(axis=0), FLOOR)
        mean, square = genes[1:] / np.where(has_loads & (genes[0] > 0), genes[0], np.nan)
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        return Within(risk, protective, np.log(np.maximum(zero, FLOOR)), mean, sd)

    def doubtful_rows(self, problem: Problem, twins: Ints) -> Ints:
        """Rows so rarely left out that sampling cannot say how rarely."""
        has_company = problem.sizes[problem.gene] > 1
        is_first = twins == np.arange(len(twins))
        return np.flatnonzero((self.log_zero < np.log(0.002)) & has_company & is_first)
