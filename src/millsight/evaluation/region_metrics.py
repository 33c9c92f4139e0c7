"""How well one predicted mask for each image covers its defective pixels."""

from collections.abc import Iterable, Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.datasets.types import Sample
from millsight.evaluation.metrics import RegionMetrics, compute_ratio


def compute_region_metrics(
    samples: Sequence[Sample], predicted_masks: Iterable[Array]
) -> RegionMetrics:
    """Return the mean fraction of wrong pixels, and the mean IoU of the defective `samples`.

    `predicted_masks` holds a boolean height x width array for each sample. Defects are small, so
    an empty mask has a low error; its IoU is 0.
    """
    errors, ious = [], []
    for sample, predicted in zip(samples, predicted_masks, strict=True):
        if sample.labels and sample.is_image_level:
            continue
        target = sample.read_defect_mask()
        errors.append(np.count_nonzero(target != predicted) / target.size)
        if target.any():
            ious.append(np.count_nonzero(target & predicted) / np.count_nonzero(target | predicted))
    return {
        "misclassification_error": compute_ratio(sum(errors), len(errors)) if ious else None,
        "region_iou": compute_ratio(sum(ious), len(ious)),
    }
