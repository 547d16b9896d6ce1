"""Threads and random streams, arranged so that the number of threads never changes a result."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_SEED = 1


def seeded(seed: int, *identity: int | str) -> np.random.Generator:
    """The stream of one chain, gene or variant, whichever thread or shard runs it."""
    key = hashlib.blake2b("\0".join(map(str, identity)).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64([seed, int.from_bytes(key)]))


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, uneven: bool = False
) -> Iterator[Result]:
    """`map` on threads. It reads only a little ahead, so a stream stays a stream.

    With `uneven` it reads all items at once, so that a long one keeps no thread waiting.
    """
    if threads == 1:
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
