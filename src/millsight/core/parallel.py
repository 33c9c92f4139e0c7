"""Threaded mapping whose memory does not grow with the number of items."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from millsight.core.resources import count_allowed_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKER_COUNT = 32
"""For one process. Pools nest, and more threads would only take memory and wait for the GIL."""
WORKER_COUNT = min(count_allowed_cores(), MAX_WORKER_COUNT)
# Spare threads keep every core busy while others wait for the GIL.
THREAD_COUNT = WORKER_COUNT + 2
_MAX_PENDING_BYTES = WORKER_COUNT * 2**25


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    thread_count: int = THREAD_COUNT,
    get_bytes: Callable[[Item], int] = lambda _: 0,
) -> Iterator[Result]:
    """Yield `function` of each of `items`, in order, computed on `thread_count` threads.

    It reads at most twice that many items ahead of the consumer. Items that are large by
    `get_bytes` run fewer at a time, down to one.
    """
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[tuple[Future[Result], int]] = deque()
    pending_bytes = 0
    try:
        for item in items:
            item_bytes = get_bytes(item)
            pending_bytes += item_bytes
            while pending and (
                len(pending) > 2 * thread_count or pending_bytes > _MAX_PENDING_BYTES
            ):
                future, finished_bytes = pending.popleft()
                pending_bytes -= finished_bytes
                yield future.result()
            pending.append((pool.submit(function, item), item_bytes))
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
