"""Threads and random streams, arranged so that the number of threads never changes a result."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

DEFAULT_SEED = 1


def seeded(seed: int, *identity: int | str) -> np.random.Generator:
    """The stream of one chain, gene or variant, whichever thread or shard runs it."""
    key = hashlib.blake2b("\0".join(map(str, identity)).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64([seed, int.from_bytes(key)]))


def slices(n: int, size: int) -> list[slice]:
    """Cuts n rows into runs. There is always one, so that no rows still give empty columns."""
    return [slice(start, min(start + size, n)) for start in range(0, max(n, 1), size)]


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, uneven: bool = False
) -> Iterator[Result]:
    """`map` on threads. It reads only a little ahead, so a stream stays a stream.

    With `uneven` it reads all items at once, so that a long one keeps no thread waiting.
    """
    if threads == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=None if uneven else 2 * threads)


def for_each[Item](action: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """For actions that each fill their own part of an array."""
    deque(ordered_map(action, items, threads, uneven=True), maxlen=0)


def both[Result, Other](
    first: Callable[[], Result], second: Callable[[], Other], threads: int
) -> tuple[Result, Other]:
    """Two independent jobs, side by side if there are threads. The first's error wins."""
    jobs: list[Callable[[], Any]] = [first, second]
    one, other = ordered_map(lambda job: job(), jobs, threads)
    return one, other
