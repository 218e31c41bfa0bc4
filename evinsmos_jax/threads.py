"""Keeps several cores busy on a stream, in order and in bounded memory."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


def parallel_map(function: Callable[[In], Out], items: Iterable[In], threads: int) -> Iterator[Out]:
    """`map`, with a few items in hand at once."""
    pending: collections.deque[futures.Future[Out]] = collections.deque()
    pool = futures.ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
