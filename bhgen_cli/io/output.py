"""Writes tables, and gives a run's files their names only when all of them are whole."""

import os
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from bhgen_cli.arrays import Array, Bools, Bytes, Columns
from bhgen_cli.io import bgzf
from bhgen_cli.kernels import interrupts
from bhgen_cli.kernels.tsv import format_rows
from bhgen_cli.parallel import ordered_map
from bhgen_cli.text import text, to_numpy, unchunked

_CELLS_AT_ONCE = 1 << 18


def as_arrow(values: Any) -> Any:
    """Any column of a table as one pyarrow array of text, int64 or float64."""
    if isinstance(values, pa.ChunkedArray):
        values = unchunked(values)
    elif not isinstance(values, pa.Array):
        values = pa.array(values, from_pandas=not isinstance(values, np.ndarray))
    if pa.types.is_floating(values.type):
        return values.cast(pa.float64())
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values.cast(pa.int64())
    return values if pa.types.is_dictionary(values.type) else values.cast(pa.string())


def _cells(column: Any) -> tuple[Array, Bytes | None, Bools | None]:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    missing = to_numpy(column.is_null()) if column.null_count else None
    _, values, *data = column.buffers()
    if not data:
        dtype = np.float64 if pa.types.is_floating(column.type) else np.int64
        return np.frombuffer(values, dtype)[column.offset :], None, missing
    offsets = np.frombuffer(values, np.int32)[column.offset :]
    return offsets, np.frombuffer(data[0] or b"", np.uint8), missing


class TableWriter:
    """Tab-separated UTF-8, with NA for what is missing and eight significant digits."""

    def __init__(
        self, path: Path, compress: bool = False, header: bool = True, threads: int = 1
    ) -> None:
        self._needs_header, self._threads, self._compress = header, threads, compress
        self._file = path.open("wb")

    def _format(self, columns: list[Any]) -> bytes | memoryview:
        rows = format_rows([_cells(column) for column in columns], len(columns[0]))
        return bgzf.deflate(rows) if self._compress else rows

    def append(self, table: Columns) -> None:
        columns = [as_arrow(values) for values in table.values()]
        (n_rows,) = {len(column) for column in columns}
        step = max(1, _CELLS_AT_ONCE // len(columns))

        def parts() -> Iterator[list[Any]]:
            if self._needs_header:
                self._needs_header = False
                yield [text([name]) for name in table]
            for start in range(0, n_rows, step):
                yield [column[start : start + step] for column in columns]

        for data in ordered_map(self._format, parts(), self._threads):
            self._file.write(data)

    def close(self) -> None:
        with self._file:
            if self._compress:
                self._file.write(bgzf.END_MARK)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()


class Staging:
    """Files under temporary names, which take their real ones together or not at all."""

    def __init__(self) -> None:
        self.files: dict[Path, Path] = {}

    def temporary(self, final: Path) -> Path:
        if final not in self.files:
            final.parent.mkdir(parents=True, exist_ok=True)
            self.files[final] = final.with_name(f".{final.name}.{os.getpid()}.part")
            interrupts.remove_on_signal(os.fsencode(self.files[final]))
        return self.files[final]

    def commit(self) -> None:
        """Renames in the order of creation."""
        for final, temporary in self.files.items():
            temporary.replace(final)

    def discard(self) -> None:
        for temporary in self.files.values():
            temporary.unlink(missing_ok=True)
