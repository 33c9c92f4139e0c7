"""From a frame's class maps to defects, each with a score, a box, a mask and an area."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from millsight.core.activations import compute_sigmoid
from millsight.core.arrays import Array
from millsight.core.boxes import Box, Detections, as_boxes
from millsight.imaging.components import find_peak_components
from millsight.imaging.masks import mask_to_polygons

# A map is interpolated by this factor before it is thresholded, for finer outlines.
_UPSAMPLING = 2
# A faint defect's mask reaches this far below the map's highest logit.
_MIN_LOGIT_DEPTH = 1.0
# A component's logit is that of its class in the frame, less this fraction of the distance from its
# own peak to the frame's: a mark is more probably a defect if the same defect is clear elsewhere.
_PEAK_WEIGHT = 0.5
# From a map that stays below the mask level, and so below any fitted threshold.
_MAX_WEAK_COUNT = 3
_GROUP_SIZE = 16
_CELL_OFFSETS = ((0, 0), (0, 1), (1, 0), (1, 1))


class MaskComponent(NamedTuple):
    score: float
    class_index: int
    box: Box
    details: dict[str, Any]


def pool_class_logits(logits: Array, cell_count: int) -> Array:
    """Return the mean of the `cell_count` highest `logits` (N, classes, cells), as (N, classes)."""
    if cell_count == 1:
        return np.asarray(logits.max(axis=2))
    cells = logits.reshape(-1, logits.shape[2])
    group_count, remainder = divmod(cells.shape[1], _GROUP_SIZE)
    if group_count > _GROUP_SIZE * cell_count // 2 and not remainder:
        # The highest cells lie in the groups with the highest maxima, and selection is slow.
        groups = cells.reshape(len(cells), _GROUP_SIZE, group_count)
        top_groups = np.argpartition(groups.max(axis=1), -cell_count)[:, -cell_count:]
        cells = groups[np.arange(len(cells))[:, None], :, top_groups].reshape(len(cells), -1)
    first_index = max(cells.shape[1] - cell_count, 0)
    means = np.partition(cells, first_index)[:, first_index:].mean(axis=1)
    return np.asarray(means.reshape(logits.shape[:2]))


def unshuffle_map(logits: Array) -> Array:
    """Rearrange one class's `logits` (4, h, w) into its map (2 * h, 2 * w)."""
    _, height, width = logits.shape
    class_map = np.empty((height, 2, width, 2), logits.dtype)
    # Four strided copies are faster than one transposed copy, whose inner loop has two elements.
    for channel, (row, column) in enumerate(_CELL_OFFSETS):
        class_map[:, row, :, column] = logits[channel]
    return class_map.reshape(2 * height, 2 * width)


def extract_components(
    class_map: Array,
    class_index: int,
    min_score: float,
    mask_logit: float,
    cell_size: float,
    frame_size: tuple[int, int],
    class_logit: float | None = None,
) -> Iterator[MaskComponent]:
    """Yield the components of the logits `class_map` (h, w) that score at least `min_score`.

    Each has the class `class_index`, and covers the cells that reach `mask_logit`. `cell_size` is
    the side of a map cell and `frame_size` the width and height, in source pixels. `class_logit` is
    from `pool_class_logits`, and by default the map's maximum.
    """
    frame_peak = float(class_map.max())
    level = min(mask_logit, frame_peak - _MIN_LOGIT_DEPTH)
    labels, components = find_peak_components(class_map, level)
    if frame_peak < mask_logit:
        components = components[:_MAX_WEAK_COUNT]
    top_logit = frame_peak if class_logit is None else class_logit
    logits = [top_logit - _PEAK_WEIGHT * (frame_peak - peak) for peak, *_ in components]
    scores = compute_sigmoid(np.array(logits)).tolist()
    background_map = np.minimum(class_map, level - 0.01)
    for score, (_, label, x, y, width, height) in zip(scores, components, strict=True):
        if score < min_score:
            return
        # One cell of margin lets the interpolated outline fall between cells.
        left, top = max(x - 1, 0), max(y - 1, 0)
        window = np.s_[top : y + height + 1, left : x + width + 1]
        is_member = labels[window] == label
        component_values = np.where(is_member, class_map[window], background_map[window])
        box, details = _trace_mask(
            component_values, is_member, level, (left, top), cell_size, frame_size
        )
        yield MaskComponent(score, class_index, box, details)


def _trace_mask(
    values: Array,
    is_member: Array,
    level: float,
    origin: tuple[int, int],
    cell_size: float,
    frame_size: tuple[int, int],
) -> tuple[Box, dict[str, Any]]:
    """Return the box, and the mask and area, of the cells of `values` that reach `level`."""
    mask = cv2.resize(values, None, fx=_UPSAMPLING, fy=_UPSAMPLING) >= level
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:  # A peak just above the level does not survive interpolation.
        mask = is_member.repeat(_UPSAMPLING, axis=0).repeat(_UPSAMPLING, axis=1)
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    step = cell_size / _UPSAMPLING
    x0, y0 = origin[0] * cell_size + x * step, origin[1] * cell_size + y * step
    x1, y1 = min(x0 + width * step, frame_size[0]), min(y0 + height * step, frame_size[1])
    box = min(x0, x1 - 1), min(y0, y1 - 1), x1, y1
    mask = mask[y : y + height, x : x + width]
    area = int(np.count_nonzero(mask)) / mask.size * (box[2] - box[0]) * (box[3] - box[1])
    return box, {"mask": mask_to_polygons(mask, box), "area": round(area, 1)}


def collect_detections(components: list[MaskComponent]) -> Detections:
    """Return `components` as parallel arrays, highest score first."""
    components.sort(key=lambda component: -component.score)
    scores, classes, boxes, details = zip(*components, strict=True)
    return Detections(
        as_boxes(boxes), np.array(scores), np.array(classes, np.intp), np.array(details, object)
    )
