"""Runs steps of reading in other threads, so that results and errors come in their usual order.

Arrow, DuckDB and NumPy release the interpreter's lock while they work, so threads use more cores.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

MIN_FILE_BYTES = 4 << 20
"""A smaller file is about one batch, so other threads would have nothing to do meanwhile."""


def threads_for(file_bytes: int, available: int) -> int:
    """Return how many of the `available` threads are worth using to read a file of this size."""
    return available if file_bytes >= MIN_FILE_BYTES else 1


def read_ahead(items: Iterable[Item], threads: int) -> Iterator[Item]:
    """Yield `items`, none of which is None. With several `threads`, another one makes the next."""
    if threads < 2:
        yield from items
        return
    iterator = iter(items)
    with ThreadPoolExecutor(1, "read-ahead") as pool:
        upcoming = pool.submit(next, iterator, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, iterator, None)
            yield item
