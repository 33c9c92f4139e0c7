"""Comparing the strip's edges with those in the training frames.

A lamp that is out on one side can leave a sharp boundary, which looks like an edge. Unlike a
narrower product, it moves only one edge, and so moves the strip's centre.
"""

from collections.abc import Sequence

import numpy as np

from millsight.core.reasons import ReasonCode
from millsight.runtime.metal.config import StripPosition
from millsight.runtime.metal.findings import LimitViolation
from millsight.runtime.metal.region import MetalRegion

_MIN_FRAME_COUNT = 20
_MIN_BOUNDED_RATE = 0.9
_OUTLIER_RATE = 0.002
# As fractions of the frame's width.
_WIDTH_MARGIN = 0.06
_CENTRE_MARGIN = 0.03


def fit_strip_position(
    edge_fractions: Sequence[tuple[float, float] | None],
) -> StripPosition | None:
    """Return the range of `edge_fractions`, or None if too many frames do not show both edges.

    Each item is a frame's left and right edge over its width, or None.
    """
    edges = np.array([pair for pair in edge_fractions if pair])
    if len(edges) < max(_MIN_FRAME_COUNT, _MIN_BOUNDED_RATE * len(edge_fractions)):
        return None
    min_centre, max_centre = np.quantile(edges.mean(axis=1), [_OUTLIER_RATE, 1 - _OUTLIER_RATE])
    return StripPosition(
        min_width=round(np.quantile(edges[:, 1] - edges[:, 0], _OUTLIER_RATE), 3),
        min_centre=round(min_centre, 3),
        max_centre=round(max_centre, 3),
    )


def find_unlit_side(
    region: MetalRegion, width: int, height: int, position: StripPosition
) -> list[LimitViolation]:
    """Return the columns that `region` lacks on one side, compared with the fitted `position`.

    `width` and `height` are the frame's, in pixels.
    """
    left, right = region.outer_columns
    width_fraction = (right - left) / width
    if width_fraction >= position.min_width - _WIDTH_MARGIN:
        return []
    centre, min_width = (left + right) / 2 / width, round(position.min_width * width)
    if region.bounded[0] and centre > position.max_centre + _CENTRE_MARGIN:
        box = (max(right - min_width, 0), 0, left, height)
    elif region.bounded[1] and centre < position.min_centre - _CENTRE_MARGIN:
        box = (right, 0, min(left + min_width, width), height)
    else:
        return []
    if box[0] >= box[2]:
        return []
    return [LimitViolation("min_width", width_fraction, ReasonCode.TOO_DARK, box)]
