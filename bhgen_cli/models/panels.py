"""The genotypes as a matrix to multiply by, a few thousand variants at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from bhgen_cli.arrays import Array, Floats, Ints, Singles
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.kernels import packed_products as kernel
from bhgen_cli.kernels.packed import unpack
from bhgen_cli.parallel import slices
from bhgen_cli.text import to_numpy
from bhgen_cli.variants import Variants, chromosome_key

_PANEL_VARIANTS = 4096
_PANEL_GENOTYPES = 10**8
_CACHED_GENOTYPES = 2**21


@dataclass(frozen=True)
class Panel:
    """G[k, n]: centred counts of the minor allele, with 0 for a missing call.

    Counting the minor allele keeps single-precision sums small; `sign` turns an effect back to
    ALT. `squares` is g′g, `weights` is w, and `first` is the place of the first variant in the run.
    """

    first: int
    variants: Variants
    frequency: Floats
    minor: GenotypeBlock
    means: Singles
    squares: Floats
    weights: Floats

    @staticmethod
    def of(block: GenotypeBlock, first: int = 0, standardize: bool = False) -> Panel:
        minor = block.as_minor()
        called, copies = minor.tally()
        means = copies / np.maximum(called, 1)
        if minor.has_dosages:
            centred = minor.dense(center=True)
            squares = np.vecdot(centred, centred).astype(np.float64)
        else:
            squares = minor.counts[:, 1] + 4 * minor.counts[:, 2] - means * copies
        weights = np.ones(len(block))
        if standardize:
            np.divide(block.n_samples, squares, out=weights, where=squares > 0)
        return Panel(
            first,
            block.variants,
            block.frequency,
            minor,
            means.astype(np.float32),
            squares,
            weights,
        )

    def __len__(self) -> int:
        return len(self.minor)

    @property
    def sign(self) -> Floats:
        return np.where(self.frequency > 0.5, -1.0, 1.0)

    @property
    def chromosome(self) -> str:
        """Of the first variant."""
        return str(chromosome_key(self.variants.chromosome[:1])[0])

    @property
    def _n_missing(self) -> int:
        return int(self.minor.counts[:, 3].sum())

    def dense(self, dtype: DTypeLike = np.float32, rows: Ints | slice | None = None) -> Array:
        return (self.minor if rows is None else self.minor.take(rows)).dense(dtype, center=True)

    def of_samples(self, samples: slice) -> Singles:
        """Some columns of `dense`, of hard calls. They start at a multiple of four."""
        values = np.column_stack(
            [np.arange(3, dtype=np.float32) - self.means[:, None], 0 * self.means]
        )
        out = np.empty((len(self), samples.stop - samples.start), np.float32)
        unpack(self.minor.calls[:, samples.start // 4 : -(-samples.stop // 4)].copy(), values, out)
        return out

    def times(self, vectors: Array) -> Array:
        """G · vectors[n, c], in their precision. Shorter vectors are taken to end in zeros."""
        if self.minor.has_dosages or vectors.dtype == np.float64:
            product: Array = self.dense(vectors.dtype)[:, : len(vectors)] @ vectors
            return product
        vectors = np.ascontiguousarray(vectors)
        return kernel.sum_over_samples(self.minor.calls, self.means, self._n_missing, vectors)

    def combine(self, effects: Singles, lower: bool = False, rows: int | None = None) -> Singles:
        """G′ · effects[k, c], or its first rows. With `lower`, only that triangle need be right."""
        rows = rows or self.minor.n_samples
        if self.minor.has_dosages:
            product: Singles = self.dense().T[:rows] @ effects
            return product
        calls, effects = self.minor.calls, np.ascontiguousarray(effects)
        return kernel.sum_over_variants(calls, self.means, self._n_missing, effects, rows, lower)

    def kinship(self) -> Singles:
        """This panel's share of K, in the lower triangle."""
        centred = self.dense()
        if self.minor.has_dosages:
            centred *= np.sqrt(self.weights, dtype=np.float32)[:, None]
            product: Singles = centred.T @ centred
            return product
        centred *= self.weights.astype(np.float32)[:, None]
        return self.combine(centred, lower=True)

    def adjusted_squares(self, basis: Array) -> Floats:
        """g′Mg, given an orthonormal basis of the covariates with the intercept first."""
        if basis.shape[1] == 1:
            return self.squares
        explained = self.times(basis[:, 1:]).astype(np.float64)
        adjusted: Floats = np.maximum(self.squares - np.vecdot(explained, explained), 0)
        return adjusted


def panel_size(n_samples: int) -> int:
    return max(64, min(_PANEL_VARIANTS, _PANEL_GENOTYPES // n_samples))


def cached_slices(rows: int, n_samples: int) -> list[slice]:
    """Cuts rows into runs that fit the processor's cache when dense."""
    return slices(rows, max(1, _CACHED_GENOTYPES // n_samples)) if rows else []


def _chromosome_runs(block: GenotypeBlock) -> Iterator[tuple[str, GenotypeBlock]]:
    keys = chromosome_key(block.variants.chromosome)
    changes = np.flatnonzero(np.diff(to_numpy(keys.dictionary_encode().indices))) + 1
    for start, end in pairwise([0, *changes.tolist(), len(block)]):
        yield str(keys[start]), block.take(slice(start, end))


def _regrouped(pieces: Iterable[tuple[str, GenotypeBlock]]) -> Iterator[GenotypeBlock]:
    """Blocks of `panel_size` variants, cut short where the label changes."""
    waiting: list[GenotypeBlock] = []
    current = None
    for label, piece in pieces:
        if waiting and label != current:
            yield GenotypeBlock.concat(waiting)
            waiting = []
        current = label
        while len(piece):
            room = panel_size(piece.n_samples) - sum(map(len, waiting))
            waiting.append(piece.take(slice(0, room)))
            if len(piece) < room:
                break
            yield GenotypeBlock.concat(waiting)
            waiting, piece = [], piece.take(slice(room, len(piece)))
    if waiting:
        yield GenotypeBlock.concat(waiting)


def panels_of(
    blocks: Iterable[GenotypeBlock], standardize: bool = False, by_chromosome: bool = False
) -> Iterator[Panel]:
    """The cuts ignore those of the file, so that every format gives the same rounding."""
    pieces = (
        piece
        for block in blocks
        if len(block)
        for piece in (_chromosome_runs(block) if by_chromosome else [("", block)])
    )
    first = 0
    for block in _regrouped(pieces):
        yield Panel.of(block, first, standardize)
        first += len(block)
