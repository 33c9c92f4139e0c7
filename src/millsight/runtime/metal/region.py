"""Locating the strip's edges in a frame, from sampled rows. The strip runs from top to bottom."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.runtime.metal.config import MetalConfig

EDGE_MARGIN = 3
"""Columns inside an edge that may be mixed with the background."""

_MAX_BACKGROUND_LEVEL = 48
_MIN_EDGE_STEP = 10
_EDGE_RADIUS = 8
_MIN_METAL_WIDTH = 12
_MIN_TRUSTED_INSET = 24
_FADE_WIDTH = 96
_MAX_BACKGROUND_DRIFT = 18
_MAX_ROW_STEP = 32
_MAX_SLOPE = 0.2
_MAX_SLOPE_CHANGE = 0.05
_PATH_TOLERANCE = 4
_INVERSION = bytes(range(255, -1, -1))


@dataclass(frozen=True, slots=True)
class MetalRegion:
    bounded: tuple[bool, bool]
    """Whether the left and the right side are strip edges, rather than the border of the view."""
    inner_columns: tuple[int, int]
    """The columns that are metal in every row: the first, and one past the last."""
    outer_columns: tuple[int, int]
    """The columns that are metal in some row."""
    row_step: int = 1
    edge_paths: tuple[list[float], list[float]] | None = None
    """The left and the right edge in every `row_step`th row. None if neither side is bounded."""
    background_level: int | None = None
    """Grey level beside the edges, as its distance from white if the background is bright."""

    def get_edges(self, row: float) -> tuple[float, float]:
        """The first column of metal in `row`, and one past the last. Notches are ignored."""
        if self.edge_paths is None:
            return float(self.outer_columns[0]), float(self.outer_columns[1])
        lefts, rights = self.edge_paths
        position = min(max(row / self.row_step, 0), len(lefts) - 1)
        index = min(int(position), len(lefts) - 2)
        weight = position - index
        return (
            lefts[index] + weight * (lefts[index + 1] - lefts[index]),
            rights[index] + weight * (rights[index + 1] - rights[index]),
        )


class _StripEdge(NamedTuple):
    insets: list[float]
    background_level: int


def get_view_columns(width: int, config: MetalConfig) -> tuple[int, int]:
    """`config.columns`, clipped to a frame of `width` columns."""
    if config.columns is None:
        return 0, width
    end = min(config.columns[1], width)
    return min(config.columns[0], end - 1), end


def convert_to_grey(pixels: Pixels) -> Pixels:
    """Return `pixels`, (H, W) or RGB (H, W, 3), as (H, W)."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if pixels.ndim == 3 else pixels


def find_metal_region(pixels: Pixels, config: MetalConfig) -> MetalRegion:
    """Return the outermost step from background to metal on each side of the frame `pixels`.

    `config` gives the kind of background and the columns to search.
    """
    start, end = view = get_view_columns(pixels.shape[1], config)
    if config.background == "none" or end - start < 2 * _MIN_METAL_WIDTH:
        return MetalRegion((False, False), view, view)
    is_bright = config.background == "bright"
    row_step = min(len(pixels) // 16 or 1, _MAX_ROW_STEP)
    sample = pixels[::row_step, start:end]
    channel = sample if sample.ndim == 2 else sample[..., 1]
    has_left = _may_be_background(channel[:, 0].tobytes(), is_bright)
    has_right = _may_be_background(channel[:, -1].tobytes(), is_bright)
    if not (has_left or has_right):
        return MetalRegion((False, False), view, view)

    # The median removes specks from the background, and noise.
    grey: Array = cv2.medianBlur(convert_to_grey(sample), 3)
    grey = ~grey if is_bright else grey
    left = _find_left_edge(grey, row_step) if has_left else None
    right = _find_left_edge(cv2.flip(grey, 1), row_step) if has_right else None
    point_count = len(grey) + 1
    lefts = [start + inset for inset in left.insets] if left else [float(start)] * point_count
    rights = [end - inset for inset in right.insets] if right else [float(end)] * point_count
    inner = round(max(lefts)), round(min(rights))
    if not (left or right) or inner[1] - inner[0] < _MIN_METAL_WIDTH:
        return MetalRegion((False, False), view, view)
    return MetalRegion(
        (left is not None, right is not None),
        inner,
        (round(min(lefts)), round(max(rights))),
        row_step,
        (lefts, rights),
        max(edge.background_level for edge in (left, right) if edge),
    )


def _may_be_background(border_levels: bytes, is_bright: bool) -> bool:
    """Whether a border column is dark throughout, or at one end where an edge leaves the view."""
    levels = border_levels.translate(_INVERSION) if is_bright else border_levels
    if min(levels) > _MAX_BACKGROUND_LEVEL:
        return False
    ordered = sorted(levels)
    upper_quartile = ordered[len(ordered) * 3 // 4]
    return upper_quartile <= _MAX_BACKGROUND_LEVEL or 4 * min(levels[0], levels[-1]) < ordered[-1]


def _find_left_edge(grey: Array, row_step: int) -> _StripEdge | None:
    """The edge in the sampled rows `grey`, whose background is dark."""
    offset = 0
    # The maximum of each column is as sharp as the edge, even if that is slanted or notched.
    step = _find_step(np.maximum.reduce(grey))
    if step is None:
        # An edge that leaves the view shows only in the first or in the last rows.
        first_level, last_level = grey.item(0, 0), grey.item(-1, 0)
        if 4 * min(first_level, last_level) >= max(grey[:, 0].tobytes()):
            return None
        step = _find_step(grey[0 if first_level < last_level else -1])
        if step is None or step[2] < 4 * step[1]:
            return None
    else:
        offset = max(step[0] - _EDGE_RADIUS, 0)
    column, outside, inside = step
    is_metal = grey[:, offset:] > outside + (inside - outside) * 2 // 5
    is_metal[:, -1] = True
    insets = _fit_edge_path(is_metal.argmax(axis=1).tolist(), row_step, is_metal.shape[1] - 1)
    insets = [max(offset + inset, 0) for inset in insets]
    background_level = outside if column >= _MIN_TRUSTED_INSET else 0
    return _StripEdge(insets, background_level) if max(insets) >= 1 else None


def _find_step(profile: Array) -> tuple[int, int, int] | None:
    """The column of the first abrupt rise from background, and the levels before and after it."""
    # A bright line narrower than `_EDGE_RADIUS` belongs to the background.
    profile = np.minimum(profile[:-_EDGE_RADIUS], profile[_EDGE_RADIUS:])
    envelope = np.maximum.accumulate(profile).tobytes()
    last = len(envelope) - 1
    level = envelope[0]
    dim_step = None
    while level <= _MAX_BACKGROUND_LEVEL:
        column = bisect_right(envelope, level + _MIN_EDGE_STEP)
        if column > last - _EDGE_RADIUS:
            break
        outside, inside = envelope[max(column - _EDGE_RADIUS, 0)], envelope[column + _EDGE_RADIUS]
        if _is_edge(profile, envelope, column, outside, inside):
            if inside > _MAX_BACKGROUND_LEVEL or 3 * inside > envelope[last]:
                return column, outside, inside
            # This may be a structure in the background, with the strip's edge still to come.
            dim_step = dim_step or (column, outside, inside)
        level = envelope[column]
    return dim_step


def _is_edge(profile: Array, envelope: bytes, column: int, outside: int, inside: int) -> bool:
    """Whether the rise at `column` is the strip's edge, rather than fading light or texture."""
    rise = inside - outside
    rise_before = outside - envelope[max(column - 4 * _EDGE_RADIUS, 0)]
    # A background of a few columns is no evidence, unless it is much darker than the metal.
    min_rise = 0.5 * outside if column >= _MIN_TRUSTED_INSET else 1.5 * outside
    if rise <= min_rise or rise_before >= (0.7 if rise > _MAX_BACKGROUND_LEVEL else 0.4) * rise:
        return False
    drift = outside - envelope[max(column - _FADE_WIDTH, 0)]
    if drift > max(_MAX_BACKGROUND_DRIFT, rise):
        return False
    # A rounded edge brightens slowly, but begins abruptly.
    foot = envelope[max(column - 3, 0)]
    if foot <= outside + 3 and envelope[column + 1] - foot >= _MIN_EDGE_STEP - 1:
        return True
    plateau = sorted(profile[column + 40 : column + 104 : 8].tobytes()) or [inside]
    return rise > 0.5 * (plateau[len(plateau) // 2] - outside)


def _fit_edge_path(insets: list[int], row_step: int, no_metal_inset: int) -> list[float]:
    """The edge without its notches, extended by one more sampled row."""
    count = len(insets)
    lowest, highest = min(insets), max(insets)
    if highest - lowest < _PATH_TOLERANCE:
        return [(lowest + highest) / 2] * (count + 1)
    lag = min(max(count // 4, 1), 8)
    max_change = _MAX_SLOPE * lag * row_step
    changes = sorted(
        lower - upper
        for upper, lower in zip(insets, insets[lag:], strict=False)
        if abs(lower - upper) <= max_change and upper < no_metal_inset
    )
    slope = changes[len(changes) // 2] / lag if changes else 0
    indices = np.arange(count + 1.0)
    trend = slope * indices
    residuals = insets - trend[:-1]
    ramp = _MAX_SLOPE_CHANGE * row_step * indices[:-1]
    inliers = _find_inliers(residuals, ramp)
    if len(inliers) < count:
        # Within a notch that begins and ends abruptly, the edge may run parallel to its course.
        levelled = _remove_jumps(residuals)
        if levelled is not None and len(_find_inliers(levelled, ramp)) == count:
            residuals, inliers = levelled, np.arange(count)
    edge_path: list[float] = (trend + np.interp(indices, inliers, residuals[inliers])).tolist()
    return edge_path


def _remove_jumps(insets: Array) -> Array | None:
    """`insets` less the depth of a notch, if they have the one or two jumps of such a notch."""
    steps = insets[1:] - insets[:-1]
    is_jump = abs(steps) > 2 * _PATH_TOLERANCE
    jumps = np.flatnonzero(is_jump).tolist()
    if not 0 < len(jumps) <= 2:
        return None
    drifts = cv2.blur((steps * ~is_jump)[None], (13, 1))[0]
    depths = np.zeros(len(insets))
    for index in jumps:
        # The rows next to a jump are skipped, because the median filter rounds the corners.
        before, after = max(index - 1, 0), min(index + 2, len(insets) - 1)
        depths[index + 1 :] += insets[after] - insets[before] - (after - before) * drifts[index]
    depths -= depths.min()
    return np.asarray(insets - depths * (depths > _PATH_TOLERANCE))


def _find_inliers(insets: Array, ramp: Array) -> Array:
    """Indices outside the notches, which depart inwards more steeply than `ramp` rises."""
    envelope = np.minimum(
        np.minimum.accumulate(insets - ramp) + ramp,
        np.minimum.accumulate((insets + ramp)[::-1])[::-1] - ramp,
    )
    return np.flatnonzero(insets <= envelope + _PATH_TOLERANCE)
