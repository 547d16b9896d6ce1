"""Count tables: a row for each site and pool, in any order."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Columns, Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io import variant_columns
from bhgen_cli.io.parts import Shard
from bhgen_cli.io.pools.manifest import Manifest
from bhgen_cli.io.pools.sites import SiteBlock, Spool, read_counts
from bhgen_cli.io.tables import Table, read_table_batches
from bhgen_cli.ledger import Ledger
from bhgen_cli.models.pool.study import Reads
from bhgen_cli.text import join, take, text, to_numpy
from bhgen_cli.variants import Variants

_SITES_A_BLOCK = 4096


def count_columns(block: SiteBlock, pool_names: list[str]) -> Columns:
    n_sites, n_pools = block.reads.ref.shape
    sites = block.variants.take(np.repeat(np.arange(n_sites), n_pools))
    return {
        "chromosome": sites.chromosome,
        "base_pair_location": sites.position,
        "ref": sites.ref,
        "alt": sites.alt,
        "pool": take(text(pool_names), np.tile(np.arange(n_pools), n_sites)),
        "ref_count": block.reads.ref.ravel(),
        "alt_count": block.reads.alt.ravel(),
    }


def read_count_table(
    path: Path, manifest: Manifest, shard: Shard | None, ledger: Ledger
) -> Iterator[SiteBlock]:
    """Sites come in the order of their first rows. A pool with no row at a site has no reads."""
    rows = _Rows()
    for table in read_table_batches(path, ledger, expect=("ref_count", "alt_count")):
        rows.add(table)
    if not rows.n_sites:
        return
    variants, pools = rows.close()
    columns = manifest.columns_in(pools, path, ledger)
    part = shard.slice(len(variants)) if shard else slice(0, len(variants))
    for block in range(part.start // _SITES_A_BLOCK, -(-part.stop // _SITES_A_BLOCK)):
        first = block * _SITES_A_BLOCK
        sites = variants.take(slice(first, first + _SITES_A_BLOCK))
        site, pool, ref, alt = rows.of_block(block)
        cell = (site - first) * len(pools) + pool
        if (times := np.bincount(cell)).max() > 1:
            at, which = divmod(int(times.argmax()), len(pools))
            raise DataError(
                f"{path} has duplicate rows for pool {pools[which]} at {sites.id[at]}. Add them up."
            )
        counts = np.zeros((2, len(sites) * len(pools)), np.int32)
        counts[:, cell] = ref, alt
        reads = Reads.of(*counts.reshape(2, len(sites), -1)[:, :, columns])
        yield SiteBlock(sites, reads).take(slice(max(part.start - first, 0), part.stop - first))


class _Rows:
    """The table's rows, filed on disk under blocks of sites."""

    def __init__(self) -> None:
        self._sites: dict[str, int] = {}
        self._pools: dict[str, int] = {}
        self._variants: list[Variants] = []
        self._spool: Spool[Array] = Spool()
        self._pieces: defaultdict[int, list[int]] = defaultdict(list)

    @property
    def n_sites(self) -> int:
        return len(self._sites)

    def add(self, table: Table) -> None:
        ref, alt = (read_counts(table, table.require(name)) for name in ("ref_count", "alt_count"))
        pool = _numbered(table.text(table.require("pool")), self._pools)
        site = self._site_numbers(table)
        known = (ref >= 0) & (alt >= 0)
        rows = np.array([site, pool, ref * known, alt * known], np.int32)
        block = site // _SITES_A_BLOCK
        order = np.argsort(block, kind="stable")
        for piece in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
            if len(piece):
                self._pieces[int(block[piece[0]])].append(self._spool.append(rows[:, piece]))

    def _site_numbers(self, table: Table) -> Ints:
        aliases = variant_columns.CHROMOSOME, variant_columns.POSITION, ("ref",), ("alt",)
        names = [table.require(*alias) for alias in aliases]
        # A site's rows usually follow each other, so only the first of each run is parsed.
        starts = np.arange(len(table)) == 0
        for name in names:
            column = table.columns[name]
            starts[1:] |= to_numpy(pc.not_equal(column[1:], column[:-1]).fill_null(True))
        heads = table.take(starts)
        for name in names:
            heads.refuse(heads.missing(name), name, "is missing. Fill it in, or remove the row.")
        chromosome, position = heads.text(names[0]), heads.integers(names[1])
        ref, alt = (pc.ascii_upper(heads.text(name)) for name in names[2:])
        keys, n_before = join(":", chromosome, position, ref, alt), self.n_sites
        numbers = _numbered(keys, self._sites)
        given = heads.find("variant_id")
        ids = pc.coalesce(heads.labels(given), keys) if given else keys
        distinct, first = np.unique(numbers, return_index=True)
        new = first[distinct >= n_before]
        self._variants.append(Variants(chromosome, position, ids, ref, alt).take(new))
        return np.repeat(numbers, np.diff(np.flatnonzero(starts), append=len(table)))

    def close(self) -> tuple[Variants, list[str]]:
        variants = Variants.concat(self._variants)
        self._sites.clear()
        self._variants.clear()
        return variants, list(self._pools)

    def of_block(self, block: int) -> Ints:
        pieces = [self._spool[piece] for piece in self._pieces[block]]
        return np.concatenate(pieces, axis=1, dtype=np.int64)


def _numbered(values: Text, numbers: dict[str, int]) -> Ints:
    """Each value's number in order of first appearance; `numbers` gains the new ones."""
    encoded: pa.DictionaryArray = values.dictionary_encode()
    known = [numbers.setdefault(value, len(numbers)) for value in encoded.dictionary.to_pylist()]
    return np.array(known, np.int64)[to_numpy(encoded.indices)]
