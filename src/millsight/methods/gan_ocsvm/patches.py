"""A bounded store of clean and defective patches."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from millsight.core.arrays import Array
from millsight.methods.gan_ocsvm.network import PATCH_SIZE, PATCH_STRIDE, normalize_contrast
from millsight.training.data.image_cache import TrainingSample, get_defect_mask

_MAX_PATCH_COUNT = 60_000
_MAX_CROP_PIXELS = 2**20
# Defects are few, so their patches are cut at a finer step than the overlap of one half.
_DEFECT_STRIDE = 4
_MAX_PATCHES_PER_DEFECT = 200
_PATCH_MARGIN = 6


def extract_clean_patches(rng: np.random.Generator, samples: Sequence[TrainingSample]) -> Tensor:
    """Return float16 patches (N, C, 32, 32) of `samples`, subsampled with `rng`."""
    selected = []
    for sample in samples[:_MAX_PATCH_COUNT]:
        height, width = sample.pixels.shape[:2]
        focus = rng.integers((width, height))
        image = _normalize_pixels(_crop_around(sample.pixels, focus))
        patches = _unfold_patches(image, PATCH_STRIDE).flatten(0, 1)
        indices = rng.permutation(len(patches))[: max(_MAX_PATCH_COUNT // len(samples), 1)]
        selected.append(patches[indices].half())
    return torch.cat(selected)


def extract_defect_patches(rng: np.random.Generator, samples: Sequence[TrainingSample]) -> Tensor:
    """Return patches of `samples` centred on a box or a mask's boundary, chosen with `rng`."""
    selected = []
    patches_per_defect = int(
        np.clip(
            _MAX_PATCH_COUNT // sum(len(sample.boxes) for sample in samples),
            1,
            _MAX_PATCHES_PER_DEFECT,
        )
    )
    for sample in samples:
        mask = get_defect_mask(sample)
        for box in sample.boxes[:_MAX_PATCHES_PER_DEFECT]:
            focus = rng.uniform(box[:2], box[2:]).astype(int)
            patches = _unfold_patches(
                _normalize_pixels(_crop_around(sample.pixels, focus)), _DEFECT_STRIDE
            )
            side = PATCH_SIZE - 2 * _PATCH_MARGIN
            part, kernel = _crop_around(mask, focus), np.ones((side, side), np.uint8)
            near_defect = cv2.dilate(part, kernel) > 64
            if sample.mask is not None:  # Deep inside a wide defect, a patch may look clean.
                boundary = near_defect & (cv2.erode(part, kernel) <= 64)
                near_defect = boundary if boundary.any() else near_defect
            centre_mask = near_defect[
                PATCH_SIZE // 2 :: _DEFECT_STRIDE, PATCH_SIZE // 2 :: _DEFECT_STRIDE
            ]
            rows, columns = np.nonzero(centre_mask[: patches.shape[0], : patches.shape[1]])
            indices = rng.permutation(len(rows))[:patches_per_defect]
            # Every defect counts alike, however small.
            indices = np.resize(indices, patches_per_defect) if len(indices) else indices
            selected.append(patches[rows[indices], columns[indices]].half())
    return torch.cat(selected)


def _crop_around(pixels: Array, focus: Array) -> Array:
    """All of a small image; of a large one, the part around `focus`. Sides are whole steps."""
    size = np.minimum(
        np.array(pixels.shape[1::-1]) // PATCH_STRIDE * PATCH_STRIDE, int(_MAX_CROP_PIXELS**0.5)
    )
    x, y = np.clip(focus - size // 2, 0, pixels.shape[1::-1] - size)
    return np.array(pixels[y : y + size[1], x : x + size[0]])


def _normalize_pixels(pixels: Array) -> Tensor:
    return normalize_contrast(torch.from_numpy(pixels[None]))[0]


def _unfold_patches(image: Tensor, stride: int) -> Tensor:
    """Rows x columns of patches, as a view."""
    return image.unfold(1, PATCH_SIZE, stride).unfold(2, PATCH_SIZE, stride).permute(1, 2, 0, 3, 4)


def sample_patches(patches: Tensor, count: int) -> Tensor:
    """Return `count` random `patches` as float32, a quarter with each kind of flip."""
    batch = patches[torch.randint(len(patches), (count,), device=patches.device)].float()
    flips = (), (2,), (3,), (2, 3)
    return torch.cat(
        [part.flip(axes) for part, axes in zip(batch.tensor_split(4), flips, strict=True)]
    )
