"""Threads and random streams, arranged so that the number of threads never changes a result."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Other = TypeVar("Other")

DEFAULT_SEED = 1


def seeded(seed: int, *identity: int | str) -> np.random.Generator:
    """The stream of one chain, gene or variant, whichever thread or shard runs it."""
    key = hashlib.blake2b("\0".join(map(str, identity)).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64([seed, int.from_bytes(key)]))


def slices(n: int, size: int) -> list[slice]:
    """Cuts n rows into runs. There is always one, so that no rows still give empty columns."""
    return [slice(start, min(start + size, n)) for start in range(0, max(n, 1), size)]


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, uneven: bool = False
) -> Iterator[Result]:
    """`map` on threads. It reads only a little ahead, so a stream stays a stream.

    With `uneven` it reads all items at once, so that a long one keeps no thread waiting.
    """
    if threads == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads and not uneven:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(action: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """For actions that each fill their own part of an array."""
    deque(ordered_map(action, items, threads, uneven=True), maxlen=0)


def both(
    first: Callable[[], Result], second: Callable[[], Other], threads: int
) -> tuple[Result, Other]:
    """Two independent jobs, side by side if there are threads. The first's error wins."""
    jobs: list[Callable[[], Any]] = [first, second]
    one, other = ordered_map(lambda job: job(), jobs, threads)
    return one, other
