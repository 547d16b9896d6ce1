"""Reads a table, whole or in batches. Arrow parses tidy text; untidy stretches go line by line."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bhgen_cli.arrays import Ints, Text
from bhgen_cli.errors import DataError
from bhgen_cli.io.tables.cells import is_among
from bhgen_cli.io.tables.layout import (
    COMMENT,
    DELIMITERS,
    Layout,
    filled_width,
    find_layout,
    split_line,
)
from bhgen_cli.io.tables.source import first_lines, is_parquet, lines_of, open_bytes, text_chunks
from bhgen_cli.io.tables.table import Table
from bhgen_cli.ledger import Ledger
from bhgen_cli.parallel import ordered_map
from bhgen_cli.text import text, unchunked

PARQUET_BATCH_ROWS = 1 << 17
# One thread decodes the text, and cannot feed more than these.
_MOST_THREADS = 4
SPACE, NEWLINE = b" \n"


@dataclass(frozen=True)
class ShortRow:
    line: int
    cells: list[str]
    error: DataError


def read_table(
    path: Path, ledger: Ledger, expect: Iterable[str] = (), header: bool | None = True
) -> Table:
    """`expect` holds names of which any one marks the header line.

    Without a header the columns are named "1", "2", ...; `header=None` finds out.
    """
    return Table.concat(list(read_table_batches(path, ledger, expect, header)))


def read_table_batches(
    path: Path,
    ledger: Ledger,
    expect: Iterable[str] = (),
    header: bool | None = True,
    short_rows: list[ShortRow] | None = None,
) -> Iterator[Table]:
    """The rows of `read_table` a few megabytes at a time. There is always a first batch.

    A row that lacks fields stops the reading, unless there is a `short_rows` to set it aside in.
    """
    parquet = is_parquet(path)
    ledger.note_input(path)
    if parquet:
        yield from _parquet_batches(path)
        return
    layout = find_layout(path, first_lines(path), expect, header)
    if layout.n_titles:
        ledger.info(f"{path}: the table starts below {layout.n_titles} title line(s).")
    if layout.decimal_comma and layout.delimiter == ";":
        ledger.info(f"{path}: read with semicolons between cells and decimal commas.")

    def parse(piece: tuple[str, Ints]) -> tuple[Table, list[ShortRow]]:
        short: list[ShortRow] = []
        return _parse(path, *piece, layout, None if short_rows is None else short), short

    for batch, short in map_batches(parse, _bodies(path, layout), ledger):
        if short_rows is not None:
            short_rows += short
        yield batch


def map_batches[Item, Result](
    function: Callable[[Item], Result], batches: Iterator[Item], ledger: Ledger
) -> Iterator[Result]:
    """Threads start after the first batch, so a small or newly opened file costs none."""
    yield from map(function, islice(batches, 1))
    yield from ordered_map(function, batches, min(ledger.threads, _MOST_THREADS))


def _bodies(path: Path, layout: Layout) -> Iterator[tuple[str, Ints]]:
    """The text below the header in pieces, each with its line numbers."""
    n_before = 0
    for chunk in text_chunks(path):
        n_lines = chunk.count("\n")
        skip = min(max(layout.skip - n_before, 0), n_lines)
        body = chunk.split("\n", skip)[-1]
        numbers = np.arange(n_before + skip, n_before + n_lines) + 1
        n_before += n_lines
        if n_before >= layout.skip:
            yield body, numbers


def _parse(
    path: Path, chunk: str, numbers: Ints, layout: Layout, short_rows: list[ShortRow] | None
) -> Table:
    fields = _parse_tidy(chunk, len(numbers), layout)
    if fields is None:
        fields, numbers = _parse_by_line(path, chunk, numbers, layout, short_rows)
    columns = {name: field for name, field in zip(layout.names, fields, strict=True) if name}
    return Table(path, columns, numbers, layout.decimal_comma)


def _parse_tidy(chunk: str, n_lines: int, layout: Layout) -> list[Text] | None:
    """The fields, if every line is a full row."""
    if " " in chunk and f'{layout.delimiter} "' in chunk:
        return None
    data = _single_spaced(chunk) if layout.delimiter == " " else chunk.encode()
    names = [str(i) for i in range(len(layout.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != n_lines:
        return None
    fields = [unchunked(column) for column in table.columns]
    padding = '"\xa0' if layout.delimiter == " " else ' \t"\xa0'.replace(layout.delimiter, "")
    if any(character in chunk for character in padding):
        fields = [pc.utf8_trim_whitespace(field) for field in fields]
    return fields if _all_rows_are_data(fields, layout) else None


def _single_spaced(chunk: str) -> bytes:
    data = np.frombuffer(chunk.replace("\t", " ").encode(), np.uint8)
    blank = data == SPACE
    spare = blank.copy()
    spare[1:] &= blank[:-1] | (data[:-1] == NEWLINE)
    if spare.any():
        data = data[~spare]
    trailing = (data[:-1] == SPACE) & (data[1:] == NEWLINE)
    return (data[np.append(~trailing, True)] if trailing.any() else data).tobytes()


def _all_rows_are_data(fields: list[Text], layout: Layout) -> bool:
    """No row is empty, is a comment, repeats the header, or runs past the last column."""
    if pc.starts_with(fields[0], "#").true_count:
        return False
    for field in fields[_n_fields(layout) :]:
        if pc.max(pc.binary_length(field)).as_py():
            return False
    suspect = is_among(fields[0], ["", *layout.header[:1]])
    for i, field in enumerate(fields[1:], 1):
        if not suspect.any():
            break
        suspect &= is_among(field, ["", *layout.header[i : i + 1]])
    return not suspect.any()


def _n_fields(layout: Layout) -> int:
    return filled_width([name or "" for name in layout.names])


def _parse_by_line(
    path: Path, chunk: str, numbers: Ints, layout: Layout, short_rows: list[ShortRow] | None
) -> tuple[list[Text], Ints]:
    width = _n_fields(layout)
    header = layout.header[: filled_width(layout.header)]
    rows, kept = [], []
    lines = _with_cells_rejoined(lines_of(chunk), layout.delimiter, width)
    for number, line in zip(numbers.tolist(), lines, strict=True):
        cells = split_line(line, layout.delimiter)
        filled = filled_width(cells)
        if not filled or [cells[0].lstrip("#"), *cells[1:filled]] == header:
            continue
        # An id may start with #, so a row of the right width is a comment only if it says so.
        if filled <= width <= len(cells) and not line.startswith(("# ", "##")):
            rows.append(cells)
            kept.append(number)
        elif not COMMENT.match(line):
            error = DataError(
                f"{path}, line {number}: {len(cells)} field(s) where the "
                f"{'header' if header else 'first row'} has {width}, split at "
                f"{DELIMITERS[layout.delimiter]}. Give every row one value or NA in each column."
            )
            if short_rows is None or filled > width:
                raise error
            short_rows.append(ShortRow(number, cells, error))
    fields = [text([row[i] for row in rows]) for i in range(width)]
    return fields + [None] * (len(layout.names) - width), np.array(kept, dtype=np.int64)


def _with_cells_rejoined(lines: list[str], delimiter: str, width: int) -> list[str]:
    """A quoted cell may hold line breaks. Between two full rows, though, quotes are strays."""
    odd = [i for i, line in enumerate(lines) if line.count('"') % 2]
    for first, last in pairwise(odd):
        pieces = lines[first : last + 1]
        if sum(len(split_line(piece, delimiter)) >= width for piece in pieces) < 2:
            whole = " ".join(pieces)
            if lines[first] and len(split_line(whole, delimiter)) == width:
                lines[first : last + 1] = [whole] + [""] * (last - first)
    return lines


def _parquet_batches(path: Path) -> Iterator[Table]:
    from pyarrow import parquet

    with open_bytes(path) as stream:
        file = parquet.ParquetFile(stream)
        schema = file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise DataError(f"{path} has duplicate column names. Rename them.")
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        if file.metadata.num_rows == 0:
            yield Table(path, dict.fromkeys(flat, text([])), np.arange(0), unit="row")
        start = 1
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=flat, use_threads=False):
            columns = {name: _plain_type(batch[name]) for name in flat}
            if "__index_level_0__" in columns:  # an unnamed pandas index: ids, or row numbers
                index = columns.pop("__index_level_0__")
                columns = {"column 1": index} | columns if index.type == pa.string() else columns
            yield Table(path, columns, np.arange(start, start + len(batch)), unit="row")
            start += len(batch)


def _plain_type(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    return column.cast(pa.int8() if pa.types.is_boolean(column.type) else pa.string())
