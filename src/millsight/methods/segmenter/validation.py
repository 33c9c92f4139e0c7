"""Quick metrics on cached frames, for following a training and checking its export."""

from collections.abc import Iterator, Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.evaluation.roc import compute_auroc
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.pipelines.base import batch_indices_by_shape
from millsight.runtime.segmentation.components import unshuffle_map
from millsight.runtime.segmentation.network_input import pack_patches, rescale_image

_BATCH_PIXELS = 2**20


def run_on_frames(
    network: InferenceSession, frames: Sequence[CachedFrame]
) -> Iterator[tuple[CachedFrame, Array, Array]]:
    """Yield each of `frames`, in any order, with the logits and features from `network`."""
    for indices in batch_indices_by_shape([frame.pixels for frame in frames], _BATCH_PIXELS):
        batch = [frames[index] for index in indices]
        outputs = network(pack_patches(np.stack([frame.pixels for frame in batch])))
        yield from zip(batch, *outputs, strict=True)


def score_frames(network: InferenceSession, frames: Sequence[CachedFrame]) -> tuple[float, ...]:
    """Return the mean Dice of `network` on the classes in `frames`, and its frame AUROC."""
    dice_scores, peaks, is_defective = [], [], []
    for frame, logits, _ in run_on_frames(network, frames):
        peaks.append(logits.max())
        is_defective.append(bool(len(frame.classes)))
        for index, mask in frame.masks.items():
            expected = rescale_image(mask, 0.5) / 255
            actual = unshuffle_map(logits[4 * index : 4 * index + 4]) > 0
            dice_scores.append(2 * expected[actual].sum() / (expected.sum() + actual.sum() + 1e-6))
    if len(set(is_defective)) < 2:
        return float(np.mean(dice_scores or [0])), 0.0
    return float(np.mean(dice_scores or [0])), compute_auroc(
        np.array(peaks), np.array(is_defective)
    )
