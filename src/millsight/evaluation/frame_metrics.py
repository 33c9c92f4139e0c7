"""A detection model's metrics by frame, by mask and by defect size."""

from collections.abc import Sequence

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import as_boxes, compute_box_areas, compute_pairwise_intersection
from millsight.core.class_names import normalize_class_name
from millsight.core.parallel import ordered_map
from millsight.core.records import Defect, Inspection
from millsight.datasets.types import Sample, fill_boxes
from millsight.evaluation.metrics import Metric, SizeRecall, compute_ratio
from millsight.evaluation.roc import (
    compute_binned_auroc,
    compute_recall_at_rate,
    compute_roc_curve,
    sum_by_score,
)
from millsight.imaging.masks import polygons_to_mask

FALSE_ALARM_RATES = {"recall_at_2": 0.02, "recall_at_5": 0.05}
_ABOVE_EVERY_SCORE = 2.0
_SIZE_BOUNDS = (0, 8, 16, 32, 64, 128, 256)
# Of the smaller of a reported box and a true one. A mask's parts may be split or joined otherwise.
_MIN_OVERLAP_FRACTION = 0.5


class FrameRanking:
    """Frames by falling score. A clean frame `in_review` is a false alarm at every threshold."""

    def __init__(self, frame_scores: Array, defective: Array, in_review: Array) -> None:
        self._scores = np.where(in_review & ~defective, _ABOVE_EVERY_SCORE, frame_scores)
        self._defective, self._in_review = defective, in_review

    def _count_in_bins(self, weights: Array) -> tuple[Array, Array]:
        return (
            sum_by_score(self._scores, weights * self._defective),
            sum_by_score(self._scores, weights * ~self._defective),
        )

    def compute_metrics(self, weights: Array) -> dict[str, Array]:
        """Return each metric under each row of `weights` (resamples x frames).

        A metric is NaN without both clean and defective frames. The AUROC measures the network
        alone, so it excludes the frames in review.
        """
        counts = self._count_in_bins(weights)
        metrics = {
            key: compute_recall_at_rate(*counts, rate) for key, rate in FALSE_ALARM_RATES.items()
        }
        metrics["auroc"] = compute_binned_auroc(*self._count_in_bins(weights * ~self._in_review))
        return metrics

    def compute_curve(self) -> list[Metric]:
        """Return the recall at 0, 1 ... 100 % false alarms; empty without both kinds of frame."""
        return compute_roc_curve(self._scores, self._defective)


def compute_dice_scores(
    samples: Sequence[Sample], inspections: Sequence[Inspection], classes: Sequence[str]
) -> tuple[Array, Array]:
    """Return the Dice of `inspections` on `samples`, and the Dice of predicting nothing.

    Both are images x `classes`. A class that is neither labelled nor predicted scores 1.
    """
    class_indices = {normalize_class_name(name): index for index, name in enumerate(classes)}

    def get_class_indices(labels: set[str]) -> list[int]:
        keys = class_indices.keys() & map(normalize_class_name, labels)
        return [class_indices[key] for key in keys]

    is_labelled, is_reported = np.zeros((2, len(samples), len(classes)), bool)
    for row, (sample, inspection) in enumerate(zip(samples, inspections, strict=True)):
        is_labelled[row, get_class_indices(set(sample.labels))] = True
        is_reported[row, get_class_indices({defect.label for defect in inspection.defects})] = True
    scores = (~is_labelled & ~is_reported).astype(float)

    def score_image(row: int) -> dict[int, float]:
        class_scores = {}
        for label, target in samples[row].read_class_masks().items():
            key = normalize_class_name(label)
            defects = [d for d in inspections[row].defects if normalize_class_name(d.label) == key]
            if defects:
                class_scores[class_indices[key]] = _compute_dice(target, defects)
        return class_scores

    # Only an image that has a class on both sides needs its masks.
    rows = np.flatnonzero((is_labelled & is_reported).any(axis=1)).tolist()
    for row, class_scores in zip(rows, ordered_map(score_image, rows), strict=True):
        scores[row, list(class_scores)] = list(class_scores.values())
    return scores, (~is_labelled).astype(float)


def _compute_dice(target: Array, defects: Sequence[Defect]) -> float:
    """Of the boolean `target` and the defects' masks, drawn only within the box around them all."""
    boxes = as_boxes([defect.box for defect in defects])
    origin = np.floor(boxes[:, :2].min(axis=0)).clip(0).astype(int)
    x_end, y_end = np.ceil(boxes[:, 2:].max(axis=0)).astype(int)
    window = target[origin[1] : y_end, origin[0] : x_end]
    if not window.size:
        return 0.0
    outlines = [
        [(np.reshape(points, (-1, 2)) - origin).ravel().tolist() for points in defect.mask]
        for defect in defects
        if defect.mask
    ]
    predicted = polygons_to_mask(outlines, *window.shape[::-1])
    fill_boxes(predicted, boxes[[not defect.mask for defect in defects]] - np.tile(origin, 2))
    total = int(np.count_nonzero(predicted) + np.count_nonzero(target))
    return float(2 * np.count_nonzero(predicted & window) / max(total, 1))


def compute_recall_by_size(
    samples: Sequence[Sample], inspections: Sequence[Inspection], harmless_keys: set[str]
) -> list[SizeRecall]:
    """Return, by size, the fraction of the harmful boxes in `samples` that `inspections` overlap.

    The predicted class does not matter. `harmless_keys` are the normalised names of the classes
    to ignore. A box's size is the square root of its area, in the image's pixels.
    """
    sizes, is_detected = [np.zeros(0)], [np.zeros(0, bool)]
    for sample, inspection in zip(samples, inspections, strict=True):
        if not sample.labels or sample.is_image_level:
            continue
        is_harmful = [normalize_class_name(label) not in harmless_keys for label in sample.labels]
        target_boxes = sample.boxes[is_harmful]
        target_areas = compute_box_areas(target_boxes)
        boxes = as_boxes([defect.box for defect in inspection.defects if not defect.harmless])
        min_overlaps = _MIN_OVERLAP_FRACTION * np.minimum.outer(
            target_areas, compute_box_areas(boxes)
        )
        is_overlapped = compute_pairwise_intersection(target_boxes, boxes) > min_overlaps
        sizes.append(np.sqrt(target_areas))
        is_detected.append(np.asarray(is_overlapped.any(axis=1)))
    bins = np.digitize(np.concatenate(sizes), _SIZE_BOUNDS) - 1
    counts, detected_counts = np.bincount(bins), np.bincount(bins, np.concatenate(is_detected))
    upper_bounds = (*_SIZE_BOUNDS[1:], None)
    return [
        {
            "min_size": _SIZE_BOUNDS[index],
            "max_size": upper_bounds[index],
            "defects": int(counts[index]),
            "recall": compute_ratio(detected_counts[index], counts[index]),
        }
        for index in np.flatnonzero(counts)
    ]
