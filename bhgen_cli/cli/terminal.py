"""What a person watching sees: progress on stderr, and the closing table on stdout."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bhgen_cli.text import format_cell, printable

_SECONDS_BETWEEN_LOG_LINES = 30


def log(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def format_table(columns: dict[str, list[Any]]) -> str:
    padded = []
    for name, values in columns.items():
        cells = [printable(name), *map(format_cell, values)]
        align = str.ljust if any(isinstance(value, str) for value in values) else str.rjust
        padded.append([align(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True))


@contextmanager
def progress_bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich import progress
    from rich.console import Console

    amount = (
        progress.TaskProgressColumn() if total else progress.TextColumn("{task.completed:,.0f}")
    )
    columns = progress.TextColumn(label, markup=False), progress.BarColumn(), amount
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda step: bar.advance(task, step)


@contextmanager
def progress_lines(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """For a batch log."""
    done, last, lock = 0.0, time.monotonic(), threading.Lock()

    def advance(step: float) -> None:
        nonlocal done, last
        with lock:
            done += step
            if time.monotonic() - last > _SECONDS_BETWEEN_LOG_LINES:
                last = time.monotonic()
                log(f"{label}: {min(done / total, 1):.0%}" if total else f"{label}: {done:,.0f}")

    yield advance
