"""Tabix and CSI indexes, used only to learn where records start.

htslib's own region queries end early and in silence at a damaged block, so the bytes between
those places are read here, where each block's checksum is verified.
"""

import gzip
import struct
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from bhgen_cli.io import bgzf
from bhgen_cli.io.parts import Region, Shard
from bhgen_cli.ledger import Ledger
from bhgen_cli.variants import normal_chromosome

_TABIX_HEADER = 28
# With fewer indexed blocks than this for each shard, the shards would be uneven.
_BLOCKS_A_SHARD = 8


class Run(NamedTuple):
    """Consecutive records from `start` to `stop`. The first lies within [first, last]."""

    contig: str
    first: int
    last: int
    start: int
    stop: int


@dataclass(frozen=True)
class Index:
    runs: list[Run]

    def span(self, region: Region | None) -> tuple[int, int]:
        """Virtual offsets that enclose every record of the region."""
        runs = [run for run in self.runs if region is None or run.contig == region.chromosome]
        if not runs:
            return 0, 0
        start, stop = min(run.start for run in runs), max(run.stop for run in runs)
        if region is None:
            return start, stop
        return (
            max((run.start for run in runs if run.last < region.start), default=start),
            min((run.start for run in runs if run.first > region.end), default=stop),
        )

    def share(self, span: tuple[int, int], shard: Shard) -> tuple[int, int] | None:
        """The shard's part of a span, by size on disk. None if the index is too coarse."""
        start, stop = span
        cuts = sorted({start, stop} | {run.start for run in self.runs if start < run.start < stop})
        low, high = shard.span
        if len({cut >> 16 for cut in cuts}) < _BLOCKS_A_SHARD * shard.count * (high - low):
            return None
        part = shard.slice(stop - start)
        return cuts[bisect_left(cuts, start + part.start)], cuts[
            bisect_left(cuts, start + part.stop)
        ]


def index_paths(path: Path) -> list[Path]:
    return [beside for beside in (Path(f"{path}.csi"), Path(f"{path}.tbi")) if beside.is_file()]


def find_index(path: Path, contigs: Sequence[str], ledger: Ledger) -> Index | None:
    """The index beside a BGZF file, if it was made from that very file."""
    for index_path in index_paths(path):
        try:
            runs = _read_runs(BytesIO(gzip.decompress(index_path.read_bytes())), contigs)
        except OSError, EOFError, zlib.error, struct.error, ValueError, IndexError:
            runs = []
        # Times of modification do not survive copying, so compare where the data ends.
        if runs and bgzf.ends_data(path, max(run.stop for run in runs)):
            return Index(runs)
        ledger.warn(f"{index_path} does not index {path}, so it is not used. Index the file again.")
    return None


def _read_runs(stream: BytesIO, contigs: Sequence[str]) -> list[Run]:
    def read(layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, stream.read(struct.calcsize(layout)))

    is_csi = stream.read(4) == b"CSI\1"
    if is_csi:
        shift, depth, size = read("<3i")
        names = stream.read(size)[_TABIX_HEADER:]
        (n_contigs,) = read("<i")
    else:
        shift, depth = 14, 5
        n_contigs, *_, size = read("<8i")
        names = stream.read(size)
    if not (0 <= depth <= 16 and 0 <= shift <= 32):
        raise ValueError
    contigs = names.decode().split("\0") if names else contigs
    level_starts = [(8**level - 1) // 7 for level in range(depth + 2)]
    runs = []
    for contig in range(n_contigs):
        for _ in range(read("<i")[0]):
            number, *_, n_runs = read("<IQi" if is_csi else "<Ii")
            offsets = read(f"<{2 * n_runs}Q")
            if number >= level_starts[-1]:  # a bin of counts, not of records
                continue
            level = bisect_left(level_starts, number + 1) - 1
            width = 1 << shift + 3 * (depth - level)
            first = (number - level_starts[level]) * width
            name = normal_chromosome(contigs[contig])
            pairs = zip(offsets[::2], offsets[1::2], strict=True)
            runs += [Run(name, first, first + width, start, stop) for start, stop in pairs]
        if not is_csi:
            stream.read(8 * read("<i")[0])
    return runs
