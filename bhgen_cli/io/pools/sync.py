"""PoPoolation2's sync format: contig, position, reference base, and A:T:C:G:N:del a pool."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Ints
from bhgen_cli.errors import DataError
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools.manifest import Manifest
from bhgen_cli.io.pools.sites import NO_ALLELE, SiteBlock, allele_reads, unnamed_variants
from bhgen_cli.io.tables import Table, read_table_batches
from bhgen_cli.io.tables.cells import as_mask, matches
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import index_in, take, text, to_numpy

SYNC_BASES = "ATCG"
_CELL = r"(\d{1,8}:){5}\d{1,8}"
_MASKED = ".:.:.:.:.:."
# A third allele is analysed, in a row of its own, only if it is too common to be error.
_THIRD_ALLELE_SHARE = 0.05
_THIRD_ALLELE_READS = 5


def read_sync(
    path: Path, manifest: Manifest, shard: Shard | None, ledger: Ledger
) -> Iterator[SiteBlock]:
    def tables() -> Iterator[Table]:
        for table in read_table_batches(path, ledger, header=False):
            if len(table.names) != 3 + len(manifest.listed):
                raise DataError(
                    f"{path} has {max(len(table.names) - 3, 0)} pools but {manifest.path} has "
                    f"{len(manifest.listed)}. Give the manifest a row for each column of counts, "
                    "in order, with status NA for a pool to leave out."
                )
            yield table.take(~as_mask(pc.starts_with(table.text("1"), "#")))

    part = shard.slice(sum(map(len, tables()))) if shard else None
    seen = 0
    for table in tables():
        rows = np.arange(seen, seen + len(table))
        seen += len(table)
        mine = table.take((rows >= part.start) & (rows < part.stop)) if part else table
        if len(mine):
            yield _sites(mine, manifest.rows)


def _base_counts(table: Table, name: str) -> Array:
    cells = table.text(name)
    cells = pc.if_else(pc.equal(cells, _MASKED), "0:0:0:0:0:0", cells)
    table.refuse(~matches(cells, _CELL), name, "is not six counts, as in A:T:C:G:N:del.")
    return to_numpy(pc.split_pattern(cells, ":").flatten().cast(pa.int32())).reshape(-1, 6)[:, :4]


def _sites(table: Table, pools: Ints) -> SiteBlock:
    """REF and ALT are the two bases with most reads; the reference base is REF if it is one."""
    table.refuse(table.missing("1"), "1", "is missing. Fill it in, or remove the row.")
    counts = np.stack([_base_counts(table, str(4 + pool)) for pool in pools], axis=1)
    totals = counts.sum(axis=1)
    reference = index_in(pc.ascii_upper(table.text("3")), text(SYNC_BASES))
    ranked = np.argsort(-2 * totals - (np.arange(4) == reference[:, None]), axis=1, kind="stable")
    swap = ranked[:, 1] == reference
    ranked[swap, :2] = ranked[swap, 1::-1]
    reads = np.take_along_axis(totals, ranked[:, 1:], axis=1)
    least = np.maximum(_THIRD_ALLELE_SHARE * totals.sum(axis=1), _THIRD_ALLELE_READS)
    site, rank = np.nonzero((reads >= least[:, None]) | (np.arange(3) == 0))
    ref, alt = ranked[site, 0], ranked[site, 1 + rank]
    letters = text([*SYNC_BASES, NO_ALLELE])
    variants = unnamed_variants(
        take(table.text("1"), site),
        table.integers("2")[site],
        take(letters, ref),
        take(letters, np.where(reads[site, rank] > 0, alt, 4)),
    )
    return SiteBlock(variants, allele_reads(counts, site, ref, alt))
