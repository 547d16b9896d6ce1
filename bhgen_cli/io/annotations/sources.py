"""Opens each kind of annotation file as batches of variants with the columns that describe them."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from bhgen_cli.errors import DataError
from bhgen_cli.io import intervals, variant_columns
from bhgen_cli.io.genes.groups import is_saige_file, read_saige_columns
from bhgen_cli.io.intervals import Intervals
from bhgen_cli.io.tables import Table, first_lines, read_table_batches
from bhgen_cli.io.tables.source import is_parquet, plain_name
from bhgen_cli.io.variant_columns import VariantColumns
from bhgen_cli.ledger import Ledger
from bhgen_cli.text import text
from bhgen_cli.variants import Variants

HEADER = (*variant_columns.ID, *intervals.RANGE_HEADER)
# Columns that place a variant or test it. Ranking results by themselves would be circular.
PLACE = (*variant_columns.CHROMOSOME, *variant_columns.POSITION, "rsid", "id", "CM", "start", "end")
RESULTS = ("z", "p", "p_value", "pval", "beta", "neg_log_10_p_value", "log10p", "chisq")
BESIDE_RESULTS = ("n", "se", "standard_error", "or", "odds_ratio", "lp")
REGENIE_COLUMNS = {3: ["id", "gene", "category"], 4: ["id", "gene", "domain", "category"]}


@dataclass(frozen=True)
class Source:
    """A table of annotations that has been opened but not yet read."""

    path: Path
    columns: list[str]
    batches: Iterator[tuple[Variants, Table]]


def track_name(path: Path) -> str:
    return Path(plain_name(path)).stem


def open_table(path: Path, wanted: tuple[str, ...], ledger: Ledger) -> Source | Intervals:
    if not is_parquet(path) and is_saige_file(first_lines(path)):
        columns = read_saige_columns(path, ledger)
        lines = np.arange(len(columns["variant_id"])) + 1
        batches = iter([Table(path, columns, lines, unit="variant")])
    else:
        batches = read_table_batches(path, ledger, expect=HEADER, header=None)
    first = next(batches)
    batches = chain([first], batches)
    keys, ranges = VariantColumns.find(first), intervals.range_columns(first)
    if ranges and (intervals.has_bed_name(path) or not (keys.id or keys.position)):
        from_zero = intervals.counts_from_zero(first) or ranges[0] == "1"
        return intervals.intervals_of(Table.concat(list(batches)), ranges, from_zero)
    if first.names[0] == "1":
        return _open_headerless(first, batches, wanted)
    if not (keys.id or keys.position):
        keys = replace(keys, id=first.names[0])
    others = [name for name in first.names if name not in astuple(keys)]
    if not others:
        return _open_list(path, keys, batches)
    columns_used = _named(first, others, wanted) if wanted else _by_default(first, others, ledger)
    return Source(path, columns_used, ((keys.read(batch), batch) for batch in batches))


def _named(table: Table, others: list[str], wanted: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(name for name in map(table.find, wanted) if name in others))


def _by_default(table: Table, others: list[str], ledger: Ledger) -> list[str]:
    unused = set(map(table.find, PLACE))
    if any(map(table.find, RESULTS)):
        results = [name for name in others if name in map(table.find, RESULTS + BESIDE_RESULTS)]
        if len(results) > 1:
            unused.update(results)
            ledger.info(
                f"{table.path}: {', '.join(results)} look like association results, so they are "
                "annotations only if --annot-name says so."
            )
    return [name for name in others if name not in unused]


def _open_list(path: Path, keys: VariantColumns, batches: Iterator[Table]) -> Source:
    """A file that only names variants is one 0/1 annotation, like a track."""
    name = track_name(path)

    def marked(batch: Table) -> tuple[Variants, Table]:
        return keys.read(batch), replace(batch, columns={name: text(["1"] * len(batch))})

    return Source(path, [name], map(marked, batches))


def _open_headerless(first: Table, batches: Iterator[Table], wanted: tuple[str, ...]) -> Source:
    width = len(first.names)
    if width == 1:
        return _open_list(first.path, VariantColumns(id="1"), batches)
    names = REGENIE_COLUMNS.get(width)
    if names is None or first.is_numeric(first.names[-1]):
        raise DataError(
            f"{first.path} has no header that names its variants. Start it with a line such as: "
            "variant_id, then a name for each annotation."
        )
    renamed = [
        replace(b, columns=dict(zip(names, b.columns.values(), strict=True))) for b in batches
    ]
    columns = _named(renamed[0], names[1:], wanted) if wanted else names[2:]
    return Source(first.path, columns, ((VariantColumns(id="id").read(b), b) for b in renamed))
