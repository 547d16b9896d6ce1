"""Gives each analysed variant its values from tables that have the same columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Array, Bools, Ints, Singles, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.annotations.sources import Source
from bhgen_cli.io.matching import Pairs, VariantIndex, check_overlap
from bhgen_cli.io.tables import Table
from bhgen_cli.io.tables.cells import MISSING_NUMBER, is_among
from bhgen_cli.io.tables.encode import categories, indicators
from bhgen_cli.io.tables.read import map_batches
from bhgen_cli.ledger import Ledger
from bhgen_cli.parallel import ordered_map
from bhgen_cli.resources import require_memory
from bhgen_cli.text import take
from bhgen_cli.variants import Variants

# Text with more values than this, such as gene names, is an annotation only on request.
DEFAULT_LEVELS = 50
# Once a file has this many more rows than there are variants, rows are matched before being kept.
SPARE_ROWS = 1_000_000
SCANT_COVER = 0.05
LARGEST_VALUE = 1e18


class _Column:
    """One column, batch by batch: numbers or text, as its first values decide."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.numeric: bool | None = None
        self.n_leading_gaps = 0
        self.parts: list[Singles | Text] = []

    def has_begun(self, batch: Table) -> bool:
        """Call it on each batch in turn. It is false for those above the first value."""
        if self.numeric is None:
            if is_among(batch.text(self.name), MISSING_NUMBER).all():
                self.n_leading_gaps += len(batch)
            else:
                self.numeric = batch.is_numeric(self.name)
        return self.numeric is not None

    def values(self, batch: Table) -> Singles | Text:
        if not self.numeric:
            return batch.labels(self.name)
        values = batch.numbers(self.name)
        batch.refuse(np.abs(values) > LARGEST_VALUE, self.name, "is too large. Take its logarithm.")
        return values.astype(np.float32)

    def pop(self) -> Singles | Text:
        parts, self.parts = self.parts, []
        if self.numeric is False:
            return pa.concat_arrays([pa.nulls(self.n_leading_gaps, pa.string()), *parts])
        return np.concatenate([np.full(self.n_leading_gaps, np.nan, np.float32), *parts])


@dataclass(frozen=True)
class _Lookup:
    """Spreads the values of matched rows over the variants."""

    target: Ints  # each matched variant once
    starts: Ints  # where its rows begin among the pairs
    n_pairs: int
    n_variants: int

    @staticmethod
    def of(pairs: Pairs, n_variants: int) -> _Lookup:
        is_first = np.ones(len(pairs.target), np.bool_)
        is_first[1:] = pairs.target[1:] != pairs.target[:-1]
        starts = np.flatnonzero(is_first)
        return _Lookup(pairs.target[starts], starts, len(pairs.target), n_variants)

    def spread(self, values: Array) -> tuple[Singles, Ints]:
        """A variant with several rows gets their largest value. Also returns those that differ."""
        differing = np.zeros(0, np.int64)
        if len(self.starts) < self.n_pairs:
            values, least = (f.reduceat(values, self.starts) for f in (np.fmax, np.fmin))
            differing = self.target[values > least]
        if len(self.target) == self.n_variants:
            return values.astype(np.float32, copy=False), differing
        everyone = np.full(self.n_variants, np.nan, np.float32)
        everyone[self.target] = values
        return everyone, differing


def join_tables(
    sources: list[Source], variants: Variants, requested: bool, ledger: Ledger
) -> dict[str, Singles]:
    """NaN where a variant has no value. `requested` means that the user named these columns."""
    label = _label([source.path for source in sources])
    columns = [_Column(name) for name in sources[0].columns]
    rows, file_ends = _read(sources, columns, variants, ledger)
    index = VariantIndex(rows, ledger.threads)
    pairs = index.pairs(variants)
    lookup = _Lookup.of(pairs, len(variants))
    check_overlap(label, index, variants, len(lookup.target), ledger)
    _refuse_chance_matches(label, pairs)
    if len(sources) > 1:
        _refuse_rival_files(label, lookup, np.searchsorted(file_ends, pairs.row, side="right"))
    if len(lookup.target) < SCANT_COVER * len(variants):
        ledger.warn(
            f"{label} annotates only {len(lookup.target):,} of {len(variants):,} variants. If it "
            "should match more, check its id style and genome build."
        )
    del index, rows

    joined: dict[str, Singles] = {}
    differing = np.zeros(len(variants), np.bool_)
    matched = ordered_map(lambda column: take(column.pop(), pairs.row), columns, ledger.threads)
    for column, cells in zip(columns, matched, strict=True):
        for name, values in _encode(column.name, cells, requested, label, ledger).items():
            joined[name], unequal = lookup.spread(values)
            differing[unequal] = True
    _report_repeats(label, variants, differing, ledger)
    return joined


def _label(paths: list[Path]) -> str:
    return str(paths[0]) + (f" (with {len(paths) - 1} like it)" if len(paths) > 1 else "")


def _read(
    sources: list[Source], columns: list[_Column], variants: Variants, ledger: Ledger
) -> tuple[Variants, list[int]]:
    parts: list[Variants] = []
    file_ends: list[int] = []

    def useful_batches() -> Iterator[tuple[Table, list[_Column]]]:
        analysed, n_rows = None, 0
        for source in sources:
            for rows, batch in source.batches:
                if n_rows > len(variants) + SPARE_ROWS:
                    analysed = analysed or VariantIndex(variants)
                    useful = np.unique(analysed.pairs(rows).target)
                    rows, batch = rows.take(useful), batch.take(useful)
                parts.append(rows)
                n_rows += len(rows)
                yield batch, [column for column in columns if column.has_begun(batch)]
            file_ends.append(n_rows)

    def convert(piece: tuple[Table, list[_Column]]) -> dict[_Column, Singles | Text]:
        return {column: column.values(piece[0]) for column in piece[1]}

    for converted in map_batches(convert, useful_batches(), ledger):
        for column, values in converted.items():
            column.parts.append(values)
    return Variants.concat(parts, ledger.threads), file_ends


def _refuse_chance_matches(label: str, pairs: Pairs) -> None:
    """A table of every possible SNV matches on any build, but half the time on the wrong strand."""
    by_place = ~pairs.by_id
    if by_place.sum() >= 50 and pairs.flipped[by_place].mean() > 0.25:
        raise DataError(
            f"{label} has other bases than the variants at the same positions, so it is probably "
            "on another genome build. Lift it over."
        )


def _refuse_rival_files(label: str, lookup: _Lookup, file: Ints) -> None:
    """Files with the same columns are parts of one table, unless they cover the same variants."""
    twice = np.maximum.reduceat(file, lookup.starts) > np.minimum.reduceat(file, lookup.starts)
    if twice.mean() > 0.5:
        raise DataError(
            f"{label}: the files give the same annotations for the same variants. "
            "Give each file once, or rename the columns."
        )


def _encode(
    name: str, values: Singles | Text, requested: bool, label: str, ledger: Ledger
) -> dict[str, Array]:
    """The numeric columns that stand for this one."""
    if isinstance(values, np.ndarray):
        return {name: values}
    levels, codes = categories(values)
    if len(levels) > DEFAULT_LEVELS and not requested:
        ledger.warn(
            f"{label}: {name} has {len(levels):,} different text values, so it is an "
            "annotation only if --annot-name says so."
        )
        return {}
    require_memory(
        16 * len(levels) * len(values),
        f"The {len(levels):,} levels of {name}",
        cure="Leave it out of --annot-name.",
    )
    return dict(indicators(name, levels, codes))


def _report_repeats(label: str, variants: Variants, differing: Bools, ledger: Ledger) -> None:
    if differing.any():
        example = variants.id[int(np.argmax(differing))].as_py()
        ledger.warn(
            f"{label}: {differing.sum():,} variant(s), such as {example}, have several rows that "
            "differ. Each gets all their categories and the largest of their numbers."
        )
