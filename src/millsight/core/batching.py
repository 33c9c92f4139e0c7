"""Grouping a stream of items into batches that are limited by count and by size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def split_into_batches(
    items: Iterable[Item], get_byte_count: Callable[[Item], int], max_count: int, max_bytes: int
) -> Iterator[list[Item]]:
    """Yield consecutive batches of `items`, without reading past the end of the current batch.

    A batch ends at `max_count` items, or with the item that takes the sum of `get_byte_count`
    above `max_bytes`.
    """
    batch: list[Item] = []
    byte_count = 0
    for item in items:
        batch.append(item)
        byte_count += get_byte_count(item)
        if len(batch) == max_count or byte_count > max_bytes:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch
