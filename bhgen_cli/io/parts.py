"""Parts of an input: a region of the genome, or one shard's share."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction

import pyarrow.compute as pc

from bhgen_cli.arrays import Bools
from bhgen_cli.errors import UsageError
from bhgen_cli.text import to_numpy
from bhgen_cli.variants import Variants, chromosome_key, normal_chromosome

_END_OF_CHROMOSOME = 2**62


@dataclass(frozen=True)
class Region:
    """Positions count from 1 and include both ends. `chromosome` is in its normal spelling."""

    chromosome: str
    start: int = 0
    end: int = _END_OF_CHROMOSOME

    @staticmethod
    def parse(written: str) -> Region:
        name, colon, span = written.strip().rpartition(":")
        if not colon:
            return Region(normal_chromosome(span))
        bounds = re.fullmatch(r"([0-9]{1,18})(-[0-9]{0,18})?", re.sub(r"[,_\s]", "", span))
        if name and bounds:
            start = int(bounds[1])
            end = int(bounds[2][1:] or _END_OF_CHROMOSOME) if bounds[2] else start
            if start <= end:
                return Region(normal_chromosome(name), start, end)
        raise UsageError(f"--region {written} is not CHR or CHR:START-END with START <= END.")

    def holds(self, variants: Variants) -> Bools:
        same = pc.equal(chromosome_key(variants.chromosome), self.chromosome).fill_null(False)
        inside: Bools = (variants.position >= self.start) & (variants.position <= self.end)
        return inside & to_numpy(same)


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 1. `span` is the share of the whole input now in view."""

    index: int
    count: int
    span: tuple[Fraction, Fraction] = (Fraction(0), Fraction(1))

    @staticmethod
    def parse(written: str) -> Shard:
        numbers = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", written)
        if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
            raise UsageError(f"--shard {written} is not I/N with I from 1 to N, such as 2/8.")
        return Shard(int(numbers[1]), int(numbers[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def slice(self, size: int) -> slice:
        """This shard's items, of `size`. The shards' slices tile the whole, in order."""
        low, high = self.span
        start, stop = (
            math.floor(size * (Fraction(edge, self.count) - low) / (high - low))
            for edge in (self.index - 1, self.index)
        )
        return slice(min(max(start, 0), size), min(max(stop, 0), size))

    def among(self, sizes: list[int]) -> list[Shard]:
        """This shard as each of several files sees it, when they are read one after another."""
        weights = [max(size, 1) for size in sizes]
        edges = [Fraction(sum(weights[:k]), sum(weights)) for k in range(len(weights) + 1)]
        return [replace(self, span=(edges[k], edges[k + 1])) for k in range(len(weights))]
