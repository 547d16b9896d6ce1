"""Columns of text. They are pyarrow arrays, which join millions of ids quickly."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bhgen_cli.arrays import Array, Ints, Text
from bhgen_cli.parallel import ordered_map


def text(values: Iterable[str | None]) -> Text:
    return pa.array(list(values), pa.string())


def take(values: Text | Array, selection: Array | slice) -> Any:
    """The rows that a mask, a slice or an array of indices picks, of either kind of column."""
    if isinstance(selection, slice) or isinstance(values, np.ndarray):
        return values[selection]
    if selection.dtype == np.bool_:
        return values.filter(pa.array(selection))
    if len(selection) == len(values) and (selection == np.arange(len(values))).all():
        return values
    return values.take(pa.array(selection, pa.int64()))


def concat(parts: Sequence[Text | Array]) -> Any:
    """The pieces of either kind of column, joined."""
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def stacked[Record](parts: Sequence[Record], threads: int = 1) -> Record:
    """Joins dataclasses whose fields are all columns."""
    kind: Any = type(parts[0])
    columns = [[getattr(part, field.name) for part in parts] for field in fields(kind)]
    whole: Record = parts[0] if len(parts) == 1 else kind(*ordered_map(concat, columns, threads))
    return whole


def unchunked(column: Any) -> Any:
    """A column of a pyarrow table as one array. Its own method would copy a lone chunk too."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(values: Any) -> Array:
    converted: Array = values.to_numpy(zero_copy_only=False)
    return converted


def index_in(values: Text, keys: Text) -> Ints:
    """For each value, the first row of `keys` that equals it, or -1. Null matches nothing."""
    rows = pc.index_in(values, value_set=keys, skip_nulls=True)
    return to_numpy(rows.fill_null(-1)).astype(np.int64)


def join(separator: str, *parts: Any) -> Text:
    """Row by row, the parts as text with `separator` between them."""
    columns = [pa.array(part) if isinstance(part, np.ndarray) else part for part in parts]
    return pc.binary_join_element_wise(*(c.cast(pa.string()) for c in columns), separator)


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def printable(value: str) -> str:
    """Text from a user's file must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in value)


def format_cell(value: Any) -> str:
    """For people to read, on a terminal or a page."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "NA"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"
    return printable(str(value))
