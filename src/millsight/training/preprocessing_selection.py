"""Choosing the scale, tile size and colour mode from the data."""

import math
from collections.abc import Sequence

import numpy as np

from millsight.core.boxes import compute_box_sizes
from millsight.datasets.types import Sample
from millsight.runtime.manifest import STRIDE, ImageFilters, PreprocessingConfig

# All but the thinnest tenth of the boxes stay at least this many pixels across.
_MIN_BOX_PIXELS = 6.5
# Below this side an image loses its texture, however large its boxes are.
_MIN_IMAGE_SIDE = 160
# Large boxes can hold thin cracks, so a large image is halved at most...
_MIN_SCALE = 0.5
_MAX_TILE_SIZE = 384
# ...unless even its small defects would then overflow this fraction of a tile.
_MAX_SMALL_BOX_FRACTION = 0.25
_MAX_UNTILED_SIDE = 512
# Within so short a budget, more epochs on smaller whole images gain more than the detail does.
_SHORT_BUDGET_SECONDS = 20 * 60
_SHORT_BUDGET_UNTILED_SIDE = 256
_MIN_EPOCHS = 14
_MIN_SHRINK_FACTOR = 0.6


def choose_preprocessing(
    samples: Sequence[Sample],
    scale: float | None = None,
    filters: ImageFilters = (),
    size: int | None = None,
    cpu_seconds: float = math.inf,
) -> PreprocessingConfig:
    """Return the scale and tile size that keep the small defects of `samples`, with `filters`.

    `scale` fixes the resize factor. `size` fixes the longer side of the median image, in pixels.
    `cpu_seconds` is the time budget of a training on a CPU.
    """
    defective = [sample for sample in samples if sample.labels]
    sides = np.array([max(sample.width, sample.height) for sample in defective])
    if scale is None and size:
        scale = size / float(np.median(sides))
    if scale is None:
        thin_box_side = np.percentile(
            np.concatenate([compute_box_sizes(s.boxes).min(axis=1) for s in defective]), 10
        )
        min_scale = min(_MIN_SCALE, _MAX_SMALL_BOX_FRACTION * _MAX_TILE_SIZE / thin_box_side)
        side = float(np.median(sides))
        scale = min(1.0, max(_MIN_BOX_PIXELS / thin_box_side, _MIN_IMAGE_SIDE / side, min_scale))
        if side * scale > _MAX_TILE_SIZE and _has_spanning_defects(defective):
            # Tiles would cut such defects up, so the image goes in whole if small ones survive.
            is_short = cpu_seconds <= _SHORT_BUDGET_SECONDS
            untiled_side = max(
                _SHORT_BUDGET_UNTILED_SIDE if is_short else _MAX_TILE_SIZE,
                _round_to_stride(side * _MIN_BOX_PIXELS / thin_box_side),
            )
            if untiled_side <= min(_MAX_UNTILED_SIDE, side * scale):
                return choose_preprocessing(samples, None, filters, untiled_side)
        if side * scale <= _MAX_TILE_SIZE:  # The usual image then needs no further stretching.
            scale = _round_to_stride(side * scale) / side
    tile = min(_round_to_stride(float(np.percentile(sides, 75)) * scale), size or _MAX_TILE_SIZE)
    return PreprocessingConfig(
        colour=uses_colour(samples), scale=round(scale, 4), tile=tile, filters=filters
    )


def _has_spanning_defects(defective: Sequence[Sample]) -> bool:
    """Whether a tenth of the boxes, or more, span half of their image's longer side."""
    fractions = [compute_box_sizes(s.boxes).max(axis=1) / max(s.width, s.height) for s in defective]
    return bool(np.percentile(np.concatenate(fractions), 90) >= 0.5)


def uses_colour(samples: Sequence[Sample]) -> bool:
    """Return whether more than a twentieth of `samples` have colour."""
    return bool(np.mean([sample.has_colour for sample in samples]) > 0.05)


def shrink_to_budget(
    samples: Sequence[Sample],
    preprocessing: PreprocessingConfig,
    pixel_budget: float,
    min_scale: float = 0.0,
) -> PreprocessingConfig:
    """Return `preprocessing` with a smaller input, if `samples` would get too few epochs.

    `pixel_budget` is the number of network pixels that training can process. The scale stays at or
    above `min_scale`.
    """
    defective = [sample for sample in samples if sample.labels]
    pixels_per_epoch = sum(
        min(s.width * s.height * preprocessing.scale**2, preprocessing.tile**2) for s in defective
    )
    shrink = float(
        np.clip((pixel_budget / (_MIN_EPOCHS * pixels_per_epoch)) ** 0.5, _MIN_SHRINK_FACTOR, 1)
    )
    tile = _round_to_stride(
        preprocessing.tile * max(shrink, min(min_scale / preprocessing.scale, 1))
    )
    scale = round(preprocessing.scale * tile / preprocessing.tile, 4)
    return preprocessing.model_copy(update={"scale": scale, "tile": tile})


def _round_to_stride(length: float) -> int:
    return max(2, round(length / STRIDE)) * STRIDE
