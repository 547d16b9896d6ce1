"""What the source asks of each file format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from bhgen_cli.arrays import Array, Bools, Ints
from bhgen_cli.genotypes import Tally
from bhgen_cli.io.genotypes.samples import Samples
from bhgen_cli.io.parts import Region, Shard
from bhgen_cli.ledger import Ledger
from bhgen_cli.variants import Variants


@dataclass(frozen=True)
class Request:
    """`samples` are columns of the file. `advance` is told of progress, in bytes of the file."""

    samples: Ints
    dosages: bool
    region: Region | None
    shard: Shard | None
    advance: Callable[[float], None]


class Sites(NamedTuple):
    """Consecutive variants whose calls are not yet decoded.

    `decode(rows)` gives `GenotypeBlock.calls` for those rows, and the tally of the calls that the
    file itself marks as haploid.
    """

    variants: Variants
    passed: Bools
    decode: Callable[[Ints], tuple[Array, Tally]]


class Reader(Protocol):
    path: Path
    samples: Samples
    n_variants: int | None

    def pieces(self, request: Request) -> Iterator[Callable[[Ledger], Sites]]:
        """Reads in order. The functions yielded do the heavy work, on any thread."""
