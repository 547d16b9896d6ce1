"""Keeps a sampler's progress on disk. SQLite makes each save whole, even under SIGKILL."""

import io
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from bhgen_cli.errors import DataError
from bhgen_cli.ledger import Ledger
from bhgen_cli.mcmc.checkpoint import Arrays, Checkpoint

# A save is due after a tenth of the time run so far, within these bounds in seconds.
_SHORTEST_WAIT, _LONGEST_WAIT = 3.0, 300.0
_IDENTITY_KEY = ""


def _serialise(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


class CheckpointFile(Checkpoint):
    """`identity` says which run this is, so that no other can resume from it."""

    def __init__(self, path: Path, resume: bool, identity: object, ledger: Ledger) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._identity = json.dumps(identity).encode()
        self._unsaved: dict[str, Arrays] = {}
        self._started = self._last_save = time.monotonic()
        self._resumed = self._on_disk = False
        saved = self._read(_IDENTITY_KEY) if resume and path.exists() else None
        if saved not in (None, self._identity):
            raise DataError(
                f"{path} is from a run with other inputs or options, or another version. Repeat "
                "that command with --resume, or leave --resume out to start again."
            )
        if resume:
            self._resumed = self._on_disk = saved is not None
            ledger.info(f"Resuming from {path}." if saved else "No checkpoint: starting afresh.")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        # Cluster file systems often refuse locks, and only this process uses the file.
        address = f"{self.path.absolute().as_uri()}?nolock=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS saved (key PRIMARY KEY, value)")
                yield database
        except sqlite3.Error as error:
            raise DataError(f"Cannot use the checkpoint {self.path}: {error}.") from None

    def _read(self, key: str) -> bytes | None:
        with self._lock, self._database() as database:
            row = database.execute("SELECT value FROM saved WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def load(self, key: str) -> Arrays | None:
        data = self._read(key) if self._resumed else None
        return dict(np.load(io.BytesIO(data))) if data else None

    def save_finished(self, key: str, arrays: Arrays) -> None:
        with self._lock:
            self._unsaved[key] = arrays
            if self._due():
                self._save()

    def save_progress(self, key: str, snapshot: Callable[[], Arrays]) -> None:
        if self._due():
            self.save_finished(key, snapshot())

    def _due(self) -> bool:
        now = time.monotonic()
        wait = min(max((now - self._started) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
        return now - self._last_save >= wait

    def _save(self) -> None:
        if not self._on_disk:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.remove()
        rows = [(key, _serialise(arrays)) for key, arrays in self._unsaved.items()]
        with self._database() as database:
            rows.append((_IDENTITY_KEY, self._identity))
            database.executemany("REPLACE INTO saved VALUES (?, ?)", rows)
        self._unsaved.clear()
        self._on_disk, self._last_save = True, time.monotonic()

    def remove(self) -> None:
        for path in (self.path, Path(f"{self.path}-journal")):
            path.unlink(missing_ok=True)
