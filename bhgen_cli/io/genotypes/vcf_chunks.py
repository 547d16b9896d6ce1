"""Joins segments of a file, which threads decompress side by side, into whole records."""

import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bhgen_cli.errors import DataError
from bhgen_cli.kernels.vcf_records import whole_records

LONGEST_RECORD = 1 << 30

# Whole records, maybe none. Calling it does the work, on any thread.
Chunk = Callable[[], memoryview]


class Segment(NamedTuple):
    """What `read` gives ends in `size` new bytes. Any before them repeat the last segment's end."""

    size: int
    read: Callable[[], memoryview]


class _Link:
    """The records that end in one segment. It takes their start from the link before."""

    def __init__(self, segment: Segment, before: _Link | None, path: Path, binary: bool) -> None:
        self._segment, self._before, self._path, self._binary = segment, before, path, binary
        self._lock = threading.Lock()
        self._records: memoryview | None = None
        self._rest = bytearray()

    def records(self) -> memoryview:
        # Whoever asks first does the work, so that no thread waits for one that was cancelled.
        with self._lock:
            if self._records is None:
                self._records, self._rest = self._join()
                self._before = None
            return self._records

    def rest(self) -> bytearray:
        self.records()
        return self._rest

    def _join(self) -> tuple[memoryview, bytearray]:
        data, size = self._segment.read(), self._segment.size
        start = self._before.rest() if self._before else bytearray()
        new = data[len(data) - size :]
        if len(start) + size <= len(data):
            data = data[len(data) - size - len(start) :]
        elif len(start) <= size:
            data = np.concatenate([np.frombuffer(start, np.uint8), new]).data
        elif len(start) > LONGEST_RECORD:
            raise DataError(f"{self._path} is corrupt, or has a record of over 1 GB.")
        else:  # A long record grows in place, and only its new bytes are searched.
            start += new
            if not whole_records(start if self._binary else new, self._binary):
                return new[:0], start
            data = memoryview(start)
        end = whole_records(data, self._binary)
        return data[:end], bytearray(data[end:])


def joined(
    segments: Iterable[Segment], path: Path, binary: bool, finish: Callable[[bytearray], bytes]
) -> Iterator[Chunk]:
    """A chunk for each segment, then what `finish` makes of the bytes after the last record."""
    link = None
    for segment in segments:
        link = _Link(segment, link, path, binary)
        yield link.records
    if link:
        yield lambda: memoryview(finish(link.rest()))
