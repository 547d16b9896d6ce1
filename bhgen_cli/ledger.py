"""The account of a run: what was read, assumed, counted and left out."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, SupportsInt

import pyarrow as pa

from bhgen_cli.arrays import Text
from bhgen_cli.text import text

Kind = Literal["sample", "variant", "gene"]


@dataclass(frozen=True)
class Dropped:
    kind: Kind
    ids: Text
    reason: str
    details: Text | None = None


class Ledger:
    """Records in silence. A command's `Run` extends it to print and to write files.

    Every reader is given one, so it also tells them how many threads the run has.
    """

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.dropped: list[Dropped] = []
        self.counts: Counter[str] = Counter()
        self.inputs: dict[str, int] = {}
        self._lock = threading.Lock()

    def info(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self.show(message, warning=False)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.show(message, warning=True)

    def show(self, message: str, *, warning: bool) -> None:
        """Where a subclass prints."""

    def drop(
        self, kind: Kind, ids: Text | Iterable[str], reason: str, details: Text | None = None
    ) -> None:
        """Lists what the program leaves out on its own. `details` adds to each id's reason."""
        column = ids if isinstance(ids, pa.Array) else text(ids)
        if len(column):
            self.dropped.append(Dropped(kind, column, reason, details))

    def count(self, name: str, number: SupportsInt) -> None:
        with self._lock:
            self.counts[name] += int(number)

    def note_input(self, path: Path) -> None:
        self.inputs[str(path)] = path.stat().st_size

    def absorb(self, other: Ledger) -> None:
        """Takes over another ledger's records, so that threads can report in a fixed order."""
        for message in other.notes:
            self.info(message)
        for message in other.warnings:
            self.warn(message)
        self.dropped += other.dropped
        self.counts.update(other.counts)
        self.inputs.update(other.inputs)

    def dropped_by_reason(self) -> Counter[tuple[Kind, str]]:
        totals: Counter[tuple[Kind, str]] = Counter()
        for group in self.dropped:
            totals[group.kind, group.reason] += len(group.ids)
        return totals

    @contextmanager
    def progress(self, label: str, total: float | None) -> Iterator[Callable[[float], None]]:
        """Yields a function to call with each amount of work done."""
        yield lambda amount: None
