"""The adaptive median filter: it replaces impulse noise, and leaves every other pixel alone.

A pixel is noise when it is an extreme of its window and belongs to no blob and no line. How large
those must be follows the local density of noise, since dense noise forms small ones by chance.
"""

import math
from itertools import product

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels

# Density is measured block by block, which also keeps the many passes in the CPU's cache.
_BLOCK_SIZE = 384
_HALO = 16
# The contrast of an impulse. It is lower for pure black and white, the usual impulse values.
_MIN_CONTRAST = 48
_MIN_CLIPPED_CONTRAST = 16
# With fewer isolated impulses than this, pixels that touch are detail and not noise.
_MIN_IMPULSE_FRACTION = 0.001
_MIN_IMPULSE_COUNT = 5
# Blobs and lines must be so large that only about this fraction of the impulses forms one.
_FALSE_STRUCTURE_PROBABILITY = 1e-7
_MAX_LINE_LENGTH = 24
_MAX_BRIDGED_DENSITY = 0.15

_BRIGHT, _DARK = np.uint8(1), np.uint8(2)
_FLAGGED = 512
_RING_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
# Batcher's sorting network for eight values: the pairs to put in order.
_SORTING_NETWORK = [
    (int(pair[0]), int(pair[1]))
    for pair in "01 23 45 67 02 13 46 57 12 56 04 15 26 37 24 35 12 34 56".split()
]


def apply_adaptive_median(pixels: Pixels) -> Pixels:
    """Return a copy of `pixels` without impulse noise. Each channel is filtered separately."""
    if pixels.ndim == 3:
        return np.dstack([apply_adaptive_median(channel) for channel in np.moveaxis(pixels, 2, 0)])
    filtered = pixels.copy()
    if min(pixels.shape) < 3:
        return filtered
    for (rows, padded_rows, inner_rows), (columns, padded_columns, inner_columns) in product(
        *map(_compute_block_slices, pixels.shape)
    ):
        block = np.ascontiguousarray(pixels[padded_rows, padded_columns])
        noise = _find_noise(block)
        if noise.any():
            filtered[rows, columns] = _replace_with_median(block, noise)[inner_rows, inner_columns]
    return filtered


def _compute_block_slices(length: int) -> list[tuple[slice, slice, slice]]:
    """For each block of a side: its slice, that with a halo, and its slice within the latter."""
    step = math.ceil(length / math.ceil(length / _BLOCK_SIZE))
    spans = []
    for start in range(0, length, step):
        first, end = max(start - _HALO, 0), start + step
        spans.append(
            (slice(start, end), slice(first, end + _HALO), slice(start - first, end - first))
        )
    return spans


def _find_noise(block: Pixels) -> Array:
    white, black = block == 255, block == 0
    is_clipped = white | black
    local_contrast = cv2.max(
        cv2.subtract(block, cv2.dilate(block, _RING_KERNEL)),
        cv2.subtract(cv2.erode(block, _RING_KERNEL), block),
    )
    min_count = max(_MIN_IMPULSE_FRACTION * block.size, _MIN_IMPULSE_COUNT)
    is_isolated = ~is_clipped & (local_contrast > _MIN_CONTRAST)
    noise = is_clipped & (local_contrast > _MIN_CLIPPED_CONTRAST)
    if np.count_nonzero(noise) >= min_count:
        # An impulse beside a pixel may hide the scratch that it belongs to.
        is_isolated &= cv2.dilate(is_clipped.view(np.uint8), _RING_KERNEL) == 0
        noise = _find_isolated_pixels(block, white, black, 0)
    if np.count_nonzero(is_isolated) >= min_count:
        median = cv2.medianBlur(block, 5)
        bright, dark = (
            cv2.subtract(*pair) > _MIN_CONTRAST for pair in ((block, median), (median, block))
        )
        noise |= _find_isolated_pixels(block, bright, dark, _MIN_CONTRAST)
    return noise | is_isolated


def _find_isolated_pixels(block: Pixels, bright: Array, dark: Array, contrast: int) -> Array:
    """Mask the candidates on no line of their polarity, and in no blob within `contrast`."""

    def find_outside_blobs(side: int) -> Array:
        square, anchor = np.ones((side, side), np.uint8), ((side - 1) // 2,) * 2
        # No blob reaches past the border.
        opened = cv2.dilate(cv2.erode(block, square, borderValue=0), square, anchor=anchor)
        closed = cv2.erode(cv2.dilate(block, square, borderValue=255), square, anchor=anchor)
        return (bright & (cv2.subtract(block, opened) > contrast)) | (
            dark & (cv2.subtract(closed, block) > contrast)
        )

    candidates = find_outside_blobs(2)
    density = max(
        max(np.count_nonzero(candidates & polarity) for polarity in (bright, dark)) / block.size,
        1e-4,
    )
    if (side := math.ceil(math.sqrt(math.log(_FALSE_STRUCTURE_PROBABILITY, density)))) > 2:
        candidates = find_outside_blobs(side)
    # One bit for each polarity, so that both are traced at once.
    polarity_bits = bright.view(np.uint8) * _BRIGHT | dark.view(np.uint8) * _DARK
    return candidates & ~_find_line_pixels(polarity_bits, candidates, density)


def _find_line_pixels(polarity_bits: Array, candidates: Array, density: float) -> Array:
    """Mask the pixels on a path within 45 degrees that is too long for noise of `density`."""
    # Unless noise is dense, a line may pass under single impulses of the other polarity.
    bridges = density <= _MAX_BRIDGED_DENSITY
    growth = min(density * (3.2 if bridges else 2), 0.9)
    length = min(2 + math.ceil(math.log(_FALSE_STRUCTURE_PROBABILITY, growth)), _MAX_LINE_LENGTH)
    padded, impulses = (
        np.asarray(cv2.copyMakeBorder(array, 2, 2, 1, 1, cv2.BORDER_CONSTANT, value=0), np.uint8)
        for array in (polarity_bits, polarity_bits * candidates.view(np.uint8))
    )
    flat, width = padded.ravel(), padded.shape[1]
    margin, inner = width + 1, flat.size - 2 * (width + 1)
    other_polarity = ((impulses & _BRIGHT) * _DARK | (impulses > _BRIGHT).view(np.uint8)).ravel()

    def step(reached: Array, allowed: Array, moves: tuple[int, int], sign: int) -> Array:
        first, second = margin - sign * moves[0], margin - sign * moves[1]
        after = np.empty_like(flat)  # `allowed` is zero in the margins, and clears them.
        np.bitwise_or(
            reached[first : first + inner], reached[second : second + inner], after[margin:-margin]
        )
        after &= allowed
        return after

    line_bits = np.zeros_like(flat)
    for moves in ((1, width + 1), (width + 1, width), (width, width - 1), (width - 1, -1)):
        passable = flat
        if bridges:
            passable = flat | step(flat, step(flat, other_polarity, moves, 1), moves, -1)
        ends = [passable]
        while len(ends) < length and (len(ends) % 3 or np.count_nonzero(ends[-1])):
            ends.append(step(ends[-1], passable, moves, 1))
        path = ends.pop()
        if np.count_nonzero(path):
            line_bits |= path
            for previous in reversed(ends):
                path = step(path, previous, moves, -1)
                line_bits |= path
    return (line_bits & flat).reshape(padded.shape)[2:-2, 1:-1] > 0


def _replace_with_median(block: Pixels, noise: Array) -> Pixels:
    """Give each flagged pixel the median of its unflagged neighbours.

    One that has none waits for a later pass, so the window grows where noise is dense.
    """
    padded = np.full((block.shape[0] + 2, block.shape[1] + 2), _FLAGGED, np.int16)
    flags = np.zeros(padded.shape, bool)
    flags[1:-1, 1:-1] = noise
    np.add(block, noise * np.int16(_FLAGGED), out=padded[1:-1, 1:-1])
    flat, width = padded.ravel(), padded.shape[1]
    # Counted from each window's upper left corner.
    pending = np.flatnonzero(flags) - (width + 1)
    offsets = [y * width + x for y, x in np.argwhere(_RING_KERNEL).tolist()]
    while pending.size:
        neighbours = [flat[offset:].take(pending) for offset in offsets]
        for low, high in _SORTING_NETWORK:
            pair = neighbours[low], neighbours[high]
            neighbours[low], neighbours[high] = np.minimum(*pair), np.maximum(*pair)
        # The two middle values move up in turn with each further unflagged neighbour.
        lower, upper = neighbours[0].copy(), neighbours[0].copy()
        for rank in range(1, 8):
            middle, index = (upper, (rank + 1) // 2) if rank % 2 else (lower, rank // 2)
            middle += (neighbours[rank] < _FLAGGED) * (neighbours[index] - neighbours[index - 1])
        is_unresolved = neighbours[0] >= _FLAGGED
        if is_unresolved.all():
            break
        flat[width + 1 :][pending] = (lower + upper + 1) >> 1
        pending = pending[is_unresolved]
    unfilled = padded[1:-1, 1:-1] >= _FLAGGED
    return np.where(unfilled, block, padded[1:-1, 1:-1].astype(np.uint8))
