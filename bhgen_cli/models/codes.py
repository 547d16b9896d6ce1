"""The genotypes in the form that multiplies one vector fastest. A missing call is their mean."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from bhgen_cli.arrays import Bools, Bytes, Floats, Ints
from bhgen_cli.genotypes import GenotypeBlock
from bhgen_cli.kernels.coded_products import Codes
from bhgen_cli.kernels.packed_products import missing_calls
from bhgen_cli.parallel import ordered_map

# A dosage is held in 16 bits, with this many steps to a copy.
_DOSAGE_LEVELS = 32767


def coded_calls(packed: Bytes, counts: Ints, n: int, scales: Floats) -> Codes:
    start = np.append(0, np.cumsum(counts[:, 3]))
    means = (counts[:, 1] + 2 * counts[:, 2]) / np.maximum(n - counts[:, 3], 1)
    samples = missing_calls(packed, n, start[-1])[1].copy()
    return Codes(packed.view(np.uint32), 2, n, scales, start, samples, means - 3)


def _coded_block(block: GenotypeBlock, wanted: Bools) -> Codes:
    k, n = len(block), block.n_samples
    if not block.has_dosages:
        return coded_calls(block.calls, block.counts, n, wanted.astype(np.float64))
    levels = np.zeros((k, n + n % 2), np.uint16)
    levels[:, :n] = np.rint(block.dense() * _DOSAGE_LEVELS)
    none = np.zeros(k + 1, np.int64), np.zeros(0, np.int32), np.zeros(k)
    return Codes(levels.view(np.uint32), 16, n, wanted / _DOSAGE_LEVELS, *none)


@dataclass(frozen=True)
class _Stacked:
    parts: list[tuple[slice, Codes]]
    threads: int

    def times(self, vector: Floats) -> Floats:
        products = ordered_map(lambda part: part[1].times(vector), self.parts, self.threads)
        return np.concatenate(list(products))

    def combine(self, effects: Floats) -> Floats:
        sums = ordered_map(lambda part: part[1].combine(effects[part[0]]), self.parts, self.threads)
        return reduce(np.add, sums)


Products = Codes | _Stacked


def coded(block: GenotypeBlock, wanted: Bools, chunks: list[slice], threads: int) -> Products:
    """Variants that are not wanted count as zero. Each chunk of rows is one task for a thread."""
    parts = [(rows, _coded_block(block.take(rows), wanted[rows])) for rows in chunks]
    return _Stacked(parts, threads) if len(parts) > 1 else parts[0][1]
