"""Genotypes, genes and annotations, arranged for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bhgen_cli.arrays import Bools, Floats, Ints
from bhgen_cli.genotypes import Carriers
from bhgen_cli.kernels import ibri as kernel
from bhgen_cli.models.ibri.trait import Trait

# A column with more carriers than this is centred, or the intercept would hold its γ in place.
_COMMON = 0.12


@dataclass(frozen=True)
class Runs:
    """Column c has runs `run_start[c:c + 2]`; in run r, `sample[entry_start[r:r + 2]]` share
    `value[r]`, which is (copies − centre) × the trait's sign."""

    run_start: Ints
    entry_start: Ints
    sample: NDArray[np.int32]
    value: Floats
    centre: Floats

    @staticmethod
    def of(carriers: Carriers, trait: Trait) -> Runs:
        common = np.diff(carriers.start) > _COMMON * len(trait.sign)
        return Runs(*kernel.arrange_runs(carriers, common, trait.sign))

    @staticmethod
    def concat(parts: list[Runs]) -> Runs:
        """Empties `parts` as it goes, so that the carriers are never held twice."""
        run_start = _join_starts([part.run_start for part in parts])
        entry_start = _join_starts([part.entry_start for part in parts])
        value = np.concatenate([np.empty(0), *(part.value for part in parts)])
        centre = np.concatenate([np.empty(0), *(part.centre for part in parts)])
        sample, end = np.empty(entry_start[-1], np.int32), entry_start[-1]
        while parts:
            piece = parts.pop().sample
            sample[end - len(piece) : end] = piece
            end -= len(piece)
        return Runs(run_start, entry_start, sample, value, centre)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.entry_start[self.run_start])


def _join_starts(starts: Sequence[Ints]) -> Ints:
    return starts_of(np.concatenate([np.empty(0, np.int64), *map(np.diff, starts)]))


def starts_of(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def ranges(first: Ints, sizes: Ints) -> Ints:
    """first[0], first[0] + 1, ... for sizes[0] values, then the same for each of the others."""
    start = starts_of(sizes)
    return np.repeat(first - start[:-1], sizes) + np.arange(start[-1])


@dataclass(frozen=True)
class Features:
    """`values[column, k]` are annotations over their `scales`; `binary` ones also define sets."""

    names: tuple[str, ...]
    values: Floats
    scales: Floats
    binary: Bools
    pathway_names: tuple[str, ...]
    pathways: Bools  # [gene, pathway]

    @staticmethod
    def none(columns: int, genes: int) -> Features:
        no_values, no_pathways = np.zeros((columns, 0)), np.zeros((genes, 0), np.bool_)
        return Features((), no_values, np.ones(0), np.zeros(0, np.bool_), (), no_pathways)

    @property
    def set_names(self) -> list[str]:
        return [name for name, binary in zip(self.names, self.binary, strict=True) if binary]


@dataclass(frozen=True)
class Data:
    """Gene g has the rows `start[g]:start[g + 1]`, commonest first."""

    trait: Trait
    runs: Runs
    genes: Sequence[str]
    start: Ints
    column: Ints
    features: Features

    @staticmethod
    def of(
        trait: Trait, runs: Runs, genes: Sequence[str], gene: Ints, column: Ints, features: Features
    ) -> Data:
        """`gene` and `column` list the rows in any order."""
        order = np.lexsort((column, -runs.sizes[column], gene))
        start = starts_of(np.bincount(gene, minlength=len(genes)))
        return Data(trait, runs, genes, start, column[order], features)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.start)

    @cached_property
    def gene(self) -> Ints:
        return np.repeat(np.arange(len(self.genes)), self.sizes)

    def marks(self, rows: Ints | slice) -> Bools:
        """Which of the 0/1 annotations each row has."""
        values = self.features.values[self.column[rows]]
        return np.ascontiguousarray(values[:, self.features.binary] > 0.5)

    def gene_features(self) -> Floats:
        """W̄ / max(1, ‖W̄‖) as [gene, feature]: the means of its annotations, then its pathways."""
        totals = np.add.reduceat(self.features.values[self.column], self.start[:-1])
        joined = np.hstack([totals / self.sizes[:, None], self.features.pathways])
        scaled: Floats = joined / np.maximum(np.sqrt((joined**2).sum(axis=1, keepdims=True)), 1)
        return scaled

    def gene_feature_labels(self) -> tuple[list[str], Floats]:
        """The names and scales of `gene_features`."""
        features = self.features
        names = [*(f"gene_mean:{name}" for name in features.names), *features.pathway_names]
        return names, np.concatenate([features.scales, np.ones(len(features.pathway_names))])
