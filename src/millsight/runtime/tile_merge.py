"""Merging the fragments of a defect that spans several tiles."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import (
    Detections,
    clip_boxes,
    compute_box_areas,
    compute_box_sizes,
    compute_elementwise_iou,
    compute_intersection_area,
)
from millsight.core.graph import label_connected_components
from millsight.runtime.tiling import TileLayout

FRAGMENT_THRESHOLD_RATIO = 0.5
"""A fragment joins a defect from this fraction of its threshold, since scratches fade in places."""
MIN_LINE_ASPECT_RATIO = 4
"""A box this many times longer than wide counts as a line."""
_MAX_COMPACT_RATIO = 2
_EDGE_PIXELS = 8
_PAIR_BATCH_SIZE = 20_000
_GAP_RATIO = 0.4
_GAP_PIXEL_RANGE = 16, 128


def merge_tile_detections(
    fragments: list[Detections], layout: TileLayout, thresholds: Array, harmless: Array
) -> Detections:
    """Merge `fragments`, the detections of each tile of `layout` in the resized image's pixels.

    `thresholds` and `harmless` have an entry for each class.
    """
    counts = np.array([len(fragment) for fragment in fragments])
    nonempty_tiles = np.flatnonzero(counts).tolist()
    if not nonempty_tiles:
        return Detections.empty()
    detections = Detections.concatenate([fragments[tile] for tile in nonempty_tiles])
    boxes, classes = detections.boxes, detections.classes
    # Weak fragments merge only with each other, so listing them changes no reported defect.
    score_ratios = detections.scores / np.maximum(thresholds[classes], 1e-6)
    is_strong = score_ratios >= FRAGMENT_THRESHOLD_RATIO
    tiles = layout.regions.repeat(counts, axis=0)
    image_box = np.array([0, 0, layout.width, layout.height])
    is_truncated = _is_truncated(boxes, tiles, image_box)
    adjacent_tiles = np.array(list(_iterate_adjacent_tiles(layout, nonempty_tiles)))
    links: list[tuple[int, int]] = []
    for a, b, same_tile in _iterate_pair_batches(adjacent_tiles, counts):
        first, second = boxes[a], boxes[b]
        is_connected, is_duplicate = match_across_tiles(first, second, tiles[a], tiles[b])
        # Within a tile, only a truncated box absorbs the boxes inside it.
        is_inside = compute_intersection_area(first, second) > 0.7 * compute_box_areas(second)
        is_connected = np.where(
            same_tile, is_truncated[a] & is_inside, is_connected | are_collinear(first, second)
        )
        same_class = classes[a] == classes[b]
        same_verdict = harmless[classes[a]] == harmless[classes[b]]
        # Two tiles may give one defect different classes.
        is_relabelled = is_duplicate & ~same_tile & same_verdict & is_strong[a] & is_strong[b]
        is_linked = (is_connected & same_class & (is_strong[a] == is_strong[b])) | is_relabelled
        links += zip(a[is_linked].tolist(), b[is_linked].tolist(), strict=True)
    links = filter_links(links, boxes, classes, tiles, image_box)
    return _merge_linked(detections, links, score_ratios)


def _merge_linked(
    detections: Detections, links: list[tuple[int, int]], score_ratios: Array
) -> Detections:
    """Give each connected group its union box, and the class and score of its best fragment."""
    labels = label_connected_components(len(detections), links)
    _, defect_indices = np.unique(labels, return_inverse=True)
    order = np.lexsort((-score_ratios, defect_indices))
    first_indices = np.searchsorted(defect_indices[order], np.arange(defect_indices.max() + 1))
    boxes = detections.boxes[order]
    top_lefts = np.minimum.reduceat(boxes[:, :2], first_indices)
    bottom_rights = np.maximum.reduceat(boxes[:, 2:], first_indices)
    best_fragments = detections[order[first_indices]]
    return best_fragments.with_boxes(np.hstack([top_lefts, bottom_rights])).sort_by_score()


def filter_links(
    links: list[tuple[int, int]], boxes: Array, classes: Array, tiles: Array, image_box: Array
) -> list[tuple[int, int]]:
    """Remove the links between distinct defects that touch, such as a hole and a streak.

    Merged, they would have the hole's class and the streak's length. `links` holds index pairs into
    `boxes`, `classes` and `tiles`, and `image_box` contains all tiles.
    """
    if not links:
        return links
    pairs = np.array(links)
    is_distinct = _find_compact_on_elongated(pairs, boxes, tiles, image_box)
    is_distinct |= _find_redundant_class_changes(pairs, classes, tiles)
    return list(compress(links, (~is_distinct).tolist()))


def _find_redundant_class_changes(pairs: Array, classes: Array, tiles: Array) -> Array:
    """Mask the pairs of two classes in which a box also continues in that tile in its own class."""
    same_class = classes[pairs[:, 0]] == classes[pairs[:, 1]]
    if same_class.all():
        return ~same_class
    _, tile_indices = np.unique(tiles, axis=0, return_inverse=True)
    box_and_partner_tile = pairs * len(tiles) + tile_indices.ravel()[pairs[:, ::-1]]
    is_continued = np.isin(box_and_partner_tile, box_and_partner_tile[same_class])
    return np.asarray(~same_class & is_continued.any(axis=1))


def _find_compact_on_elongated(pairs: Array, boxes: Array, tiles: Array, image_box: Array) -> Array:
    """Mask the pairs of a complete, compact box and an elongated box that extends far past it."""
    is_complete = _is_compact(boxes) & ~_is_truncated(boxes, tiles, image_box)
    # A box that its tile truncates may be complete together with its part in the adjacent tile.
    union_boxes = _compute_union_boxes(boxes[pairs])
    is_truncated = _is_truncated(union_boxes, _compute_union_boxes(tiles[pairs]), image_box)
    completes = _is_compact(union_boxes) & ~is_truncated
    is_complete[pairs[completes]] = True
    full_sizes = compute_box_sizes(boxes)
    np.maximum.at(full_sizes, pairs[completes], compute_box_sizes(union_boxes[completes])[:, None])
    partners = pairs[:, ::-1]
    # A partner that is much larger on both axes contains the box as a fragment.
    is_exceeded = compute_box_sizes(boxes)[partners] > _MAX_COMPACT_RATIO * full_sizes[pairs]
    is_elongated = (is_exceeded.sum(axis=2) == 1) & ~_is_compact(boxes)[partners]
    return np.asarray((is_complete[pairs] & is_elongated).any(axis=1))


def _is_compact(boxes: Array) -> Array:
    box_sizes = compute_box_sizes(boxes)
    return np.asarray(box_sizes.max(axis=-1) <= _MAX_COMPACT_RATIO * box_sizes.min(axis=-1))


def _compute_union_boxes(box_pairs: Array) -> Array:
    return np.hstack([box_pairs[..., :2].min(axis=1), box_pairs[..., 2:].max(axis=1)])


def _iterate_adjacent_tiles(layout: TileLayout, tiles: list[int]) -> Iterator[tuple[int, int]]:
    count, column_count = len(layout.regions), layout.column_count
    for tile in tiles:
        yield tile, tile
        for down, right in ((0, 1), (1, -1), (1, 0), (1, 1)):
            other = tile + down * column_count + right
            if 0 <= tile % column_count + right < column_count and other < count:
                yield tile, other


def _iterate_pair_batches(
    adjacent_tiles: Array, counts: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of the pairs of boxes in neighbouring tiles, and whether each lies in one tile."""
    starts, pair_counts = counts.cumsum() - counts, counts[adjacent_tiles].prod(axis=1)
    split_indices = np.flatnonzero(np.diff(pair_counts.cumsum() // _PAIR_BATCH_SIZE)) + 1
    for tile_pairs, batch_counts in zip(
        np.split(adjacent_tiles, split_indices), np.split(pair_counts, split_indices), strict=True
    ):
        first, second = tile_pairs.repeat(batch_counts, axis=0).T
        offsets = batch_counts.cumsum() - batch_counts
        pair_indices = np.arange(len(first)) - offsets.repeat(batch_counts)
        a, b = np.divmod(pair_indices, counts[second])
        yield starts[first] + a, starts[second] + b, first == second


def match_across_tiles(a: Array, b: Array, tile_a: Array, tile_b: Array) -> tuple[Array, Array]:
    """Compare the boxes `a` in the tiles `tile_a` with the boxes `b` in `tile_b`, pair by pair.

    Return which pairs are one defect if they have one class, and which coincide where the tiles
    overlap.
    """
    shared = clip_boxes(tile_a, tile_b)
    overlap = compute_elementwise_iou(clip_boxes(a, shared), clip_boxes(b, shared))
    intersection_area = compute_intersection_area(a, b)
    contained = intersection_area > 0.6 * np.minimum(compute_box_areas(a), compute_box_areas(b))
    # The boxes of a slanted scratch overlap little, but each reaches its tile's edge.
    both_truncated = _is_truncated(a, tile_a, tile_b) & _is_truncated(b, tile_b, tile_a)
    return (overlap > 0.3) | contained | (both_truncated & (intersection_area > 0)), overlap > 0.5


def compute_max_gap(lengths: Array) -> Array:
    """Return the gap, in pixels, that lines of `lengths` may have: boxes end short of a tile's
    edge.
    """
    return np.clip(_GAP_RATIO * lengths, *_GAP_PIXEL_RANGE)


def are_collinear(a: Array, b: Array) -> Array:
    """Mask the pairs of `a` and `b` (..., 4) that are lines and continue each other."""
    # The last axis has a value for horizontal lines and one for vertical lines.
    shared = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    size_a, size_b = compute_box_sizes(a), compute_box_sizes(b)
    shorter, wider = np.minimum(size_a, size_b), np.maximum(size_a, size_b)[..., ::-1]
    a_is_line = size_a > MIN_LINE_ASPECT_RATIO * size_a[..., ::-1]
    b_is_line = size_b > MIN_LINE_ASPECT_RATIO * size_b[..., ::-1]
    # A slanted line's boxes only touch, but so do those of two lines side by side.
    end_to_end = (shared[..., ::-1] > 0) & (2 * shared < shorter)
    aligned = end_to_end | (2 * shared[..., ::-1] > wider)
    is_near = shared > -compute_max_gap(shorter)
    return np.asarray((a_is_line & b_is_line & aligned & is_near).any(axis=-1))


def _is_truncated(boxes: Array, tile: Array, other: Array) -> Array:
    """Whether a box reaches an edge of its tile beyond which the other tile extends."""
    extends_beyond = (other - tile) * (-1, -1, 1, 1) > 0
    return np.asarray(((abs(boxes - tile) < _EDGE_PIXELS) & extends_beyond).any(axis=-1))
