"""A block of genotypes in memory: k variants by n samples, as hard calls or as dosages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from bhgen_cli.arrays import Array, Bools, Bytes, Floats, Ints, Singles
from bhgen_cli.kernels import packed as kernel
from bhgen_cli.text import join, text
from bhgen_cli.variants import Variants


class Carriers(NamedTuple):
    """Variant v is carried by `sample[start[v]:start[v + 1]]`, in increasing order."""

    start: Ints
    sample: NDArray[np.int32]
    copies: Singles


class Tally(NamedTuple):
    """For each variant, some samples' number of calls and their sum."""

    called: Array
    copies: Array


@dataclass(frozen=True)
class GenotypeBlock:
    """Copies of `variants.alt`. A haploid call is 0 or 2, but counts once in `frequency`.

    `calls` is either packed (uint8, two bits a sample, low bits first; 3 is missing and pads each
    row to whole 64-bit words) or dosages (float32[k, n], NaN missing). `counts[k, 4]` tallies the
    codes of packed calls; for dosages it tallies them rounded.
    """

    variants: Variants
    n_samples: int
    calls: Array
    counts: Ints
    frequency: Floats

    @staticmethod
    def of(variants: Variants, n_samples: int, calls: Array) -> GenotypeBlock:
        if calls.dtype == np.uint8:
            counts = kernel.count(calls, np.ones(n_samples, np.bool_))
        else:
            rounded = np.rint(calls)
            called = [np.count_nonzero(rounded == code, axis=1) for code in range(3)]
            counts = np.column_stack([*called, n_samples - sum(called)])
        block = GenotypeBlock(variants, n_samples, calls, counts, np.empty(0))
        return block.with_haploid(Tally(np.zeros(1), np.zeros(1)))

    @staticmethod
    def from_counts(counts: NDArray[np.int8], variants: Variants | None = None) -> GenotypeBlock:
        """From `counts[k, n]`, with -1 for missing."""
        k, n = counts.shape
        packed = kernel.pack(np.ascontiguousarray(counts, np.int8))
        return GenotypeBlock.of(made_up_variants(k) if variants is None else variants, n, packed)

    @staticmethod
    def concat(blocks: Sequence[GenotypeBlock]) -> GenotypeBlock:
        return GenotypeBlock(
            Variants.concat([block.variants for block in blocks]),
            blocks[0].n_samples,
            np.concatenate([block.calls for block in blocks]),
            np.concatenate([block.counts for block in blocks]),
            np.concatenate([block.frequency for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.variants)

    @property
    def has_dosages(self) -> bool:
        return bool(self.calls.dtype != np.uint8)

    @property
    def packed(self) -> Bytes | None:
        return None if self.has_dosages else self.calls

    @property
    def dosages(self) -> Singles | None:
        return self.calls if self.has_dosages else None

    @property
    def n_called(self) -> Ints:
        return self.n_samples - self.counts[:, 3]

    def take(self, selection: Array | slice) -> GenotypeBlock:
        return GenotypeBlock(
            self.variants.take(selection),
            self.n_samples,
            self.calls[selection],
            self.counts[selection],
            self.frequency[selection],
        )

    def tally(self, among: Bools | None = None) -> Tally:
        if self.has_dosages:
            chosen = self.calls if among is None else self.calls[:, among]
            called = ~np.isnan(chosen)
            return Tally(called.sum(axis=1), chosen.sum(axis=1, where=called, dtype=np.float64))
        counts = self.counts if among is None else kernel.count(self.calls, among)
        return Tally(counts[:, :3].sum(axis=1), counts[:, 1] + 2 * counts[:, 2])

    def with_haploid(self, haploid: Tally) -> GenotypeBlock:
        """With frequencies in which those calls count as one allele."""
        called, copies = self.tally()
        alleles = np.maximum(2 * called - haploid.called, 1)
        return replace(self, frequency=(copies - haploid.copies / 2) / alleles)

    def missing_among(self, mask: Bools) -> Ints:
        missing: Ints = np.count_nonzero(mask) - self.tally(mask).called
        return missing

    def varies(self) -> Bools:
        """Whether any two calls differ."""
        differ: Bools = (
            np.fmax.reduce(self.calls, axis=1) > np.fmin.reduce(self.calls, axis=1)
            if self.has_dosages
            else self.counts[:, :3].max(axis=1) < self.n_called
        )
        return differ

    def packed_if_whole(self) -> GenotypeBlock:
        """Dosages that are all whole numbers become hard calls, which multiply faster."""
        if not self.has_dosages or any(np.any(row % 1 > 0) for row in self.calls):
            return self
        counts = [np.nan_to_num(row, nan=-1).astype(np.int8) for row in self.calls]
        return replace(self, calls=kernel.pack(np.array(counts)))

    def as_minor(self) -> GenotypeBlock:
        """The same genotypes, counting the minor allele."""
        major = self.frequency > 0.5
        if not major.any():
            return self
        calls = self.calls.copy()
        if self.has_dosages:
            calls[major] = 2 - calls[major]
        else:
            kernel.flip(calls, np.flatnonzero(major))
        return GenotypeBlock(
            self.variants.with_swapped_alleles(major),
            self.n_samples,
            calls,
            np.where(major[:, None], self.counts[:, [2, 1, 0, 3]], self.counts),
            np.where(major, 1 - self.frequency, self.frequency),
        )

    def dense(
        self,
        dtype: DTypeLike = np.float32,
        missing: Literal["mean", "nan", "zero"] = "mean",
        center: bool = False,
    ) -> Array:
        """A new [k, n] array. Centring subtracts the mean of the calls that are there."""
        called, copies = self.tally()
        mean = copies / np.maximum(called, 1)
        values = np.tile([0.0, 1.0, 2.0, 0.0], (len(self), 1))
        values[:, 3] = {"mean": mean, "nan": np.nan, "zero": 0}[missing]
        values = (values - center * mean[:, None]).astype(dtype)
        out = np.empty((len(self), self.n_samples), dtype)
        if self.has_dosages:
            np.add(self.calls, values[:, :1], out=out)
            np.copyto(out, values[:, 3:], where=np.isnan(self.calls))
        else:
            kernel.unpack(self.calls, values, out)
        return out

    def carriers(self) -> Carriers:
        """Who has any copy. A missing call is none."""
        if self.has_dosages:
            carries = self.calls > 0
            sizes = carries.sum(axis=1)
            sample, copies = np.nonzero(carries)[1].astype(np.int32), self.calls[carries]
        else:
            sizes = self.counts[:, 1] + self.counts[:, 2]
            sample, copies = kernel.carriers(self.calls, int(sizes.sum()))
        return Carriers(np.concatenate([[0], np.cumsum(sizes)]), sample, copies)


def made_up_variants(k: int, chromosomes: int = 1) -> Variants:
    """Variants snp1, snp2, ... 1,000 bases apart, split evenly among the chromosomes."""
    index = np.arange(k)
    chromosome = index * chromosomes // max(k, 1)
    position = 1000 * (1 + index - np.searchsorted(chromosome, chromosome))
    ids = join("", pa.repeat("snp", k), index + 1)
    # Neither A/T nor C/G, so that the strand is never in doubt.
    ref, alt = (text(alleles).take(pa.array(index % 4)) for alleles in ("ACGT", "GTAC"))
    return Variants(join("", chromosome + 1), position, ids, ref, alt)
