"""Ordered parallel mapping, for work that releases the interpreter's lock."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 16


def count_usable_cores() -> int:
    """Count the cores that this process may use, which SLURM or Docker may restrict."""
    return cv2.getNumberOfCPUs()


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """Map `function` over `items` in threads, with a bounded prefetch.

    A single item runs in the calling thread, which saves starting others.
    """
    remaining = iter(items)
    first_items = list(itertools.islice(remaining, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    workers = workers or min(count_usable_cores(), MAX_WORKERS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in itertools.chain(first_items, remaining):
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
