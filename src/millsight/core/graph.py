"""Connected components of a small graph."""

from collections.abc import Iterable, Sequence


def label_connected_components(node_count: int, edges: Iterable[Sequence[int]]) -> list[int]:
    """Return, for each of `node_count` nodes, the lowest node that `edges` connect it to."""
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for first, second in edges:
        low, high = sorted((find_root(first), find_root(second)))
        parents[high] = low
    return [find_root(node) for node in range(node_count)]
