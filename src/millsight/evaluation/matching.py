"""Pairing detections with true boxes, by COCO's rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Detections, compute_pairwise_iou
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError, ImageError
from millsight.datasets.types import Sample
from millsight.runtime.model import ImageModel
from millsight.runtime.pipelines.base import Pipeline
from millsight.runtime.results import PipelineResult

IOU_THRESHOLDS = np.concatenate([[0.3], np.linspace(0.5, 0.95, 10)])
AT_30, AT_50, AT_75, AT_50_TO_95 = 0, 1, 6, slice(1, None)
MIN_EVALUATION_SCORE = 0.005
"""Average precision needs the weak detections too."""
_MAX_PER_CLASS = 100


def match_boxes(overlaps: Array, iou_thresholds: Array) -> Array:
    """Return `iou_thresholds` x detections: the index of the matched true box, or -1.

    `overlaps` holds the IoU of detections x true boxes, with the detections by falling score.
    """
    matched = np.full((len(iou_thresholds), len(overlaps)), -1)
    is_matched = np.zeros((len(iou_thresholds), overlaps.shape[1]), bool)
    threshold_indices = np.arange(len(iou_thresholds))
    for row in np.flatnonzero(overlaps.max(axis=1, initial=0) >= iou_thresholds.min()):
        unmatched_overlaps = np.where(is_matched, -1, overlaps[row])
        # COCO gives a tie to the last box.
        best = overlaps.shape[1] - 1 - unmatched_overlaps[:, ::-1].argmax(axis=1)
        hit = unmatched_overlaps[threshold_indices, best] >= iou_thresholds
        matched[hit, row] = best[hit]
        is_matched[hit, best[hit]] = True
    return matched


@dataclass(frozen=True, slots=True)
class DetectionMatches:
    """All detections on a set of images, by falling score."""

    scores: Array
    classes: Array
    image_indices: Array
    hits: Array
    """`IOU_THRESHOLDS` x detections: whether the detection is a true positive."""
    target_counts: Array
    """Images x classes: the number of true boxes."""

    def find_defective_images(self, harmless: Array) -> Array:
        """Return which images have a true box of a class whose `harmless` flag is false."""
        return self.target_counts[:, ~harmless].sum(axis=1) > 0


def list_unknown_classes(model: ImageModel, labels: Iterable[str]) -> list[str]:
    """Return the distinct `labels` that name no class of `model`, sorted."""
    known_keys = {normalize_class_name(entry.name) for entry in model.classes}
    labels_by_key = {normalize_class_name(label): label for label in labels}
    return sorted(label for key, label in labels_by_key.items() if key not in known_keys)


def get_target_classes(sample: Sample, classes: Sequence[str]) -> Array:
    """Return the index into `classes` of each box in `sample`."""
    indices = {normalize_class_name(name): index for index, name in enumerate(classes)}
    return np.array([indices[normalize_class_name(label)] for label in sample.labels], np.intp)


def select_for_matching(detections: Detections, sample: Sample) -> Detections:
    """Return `detections`, by falling score, as the labels of `sample` can check them.

    An image-level label checks only the strongest detection of each class, wherever it lies.
    """
    ranked = detections.sort_by_score()
    if not sample.is_image_level:
        return ranked
    strongest = ranked[np.sort(np.unique(ranked.classes, return_index=True)[1])]
    return strongest.with_boxes(sample.boxes[:1].repeat(len(strongest), axis=0))


def match_detections(
    samples: Sequence[Sample], predictions: Sequence[Detections], classes: Sequence[str]
) -> DetectionMatches:
    """Match `predictions`, whose class indices refer to `classes`, to the boxes of `samples`."""
    kept_detections, hits, target_counts = [], [], []
    for sample, detections in zip(samples, predictions, strict=True):
        target_classes = get_target_classes(sample, classes)
        ranked = select_for_matching(detections, sample)
        rank_in_class = (ranked.classes[:, None] == np.arange(len(classes))).cumsum(axis=0)
        # COCO's cap, lifted for a long frame that really has more.
        max_count = max(_MAX_PER_CLASS, 2 * len(target_classes))
        ranked = ranked[rank_in_class[np.arange(len(ranked)), ranked.classes] <= max_count]
        is_same_class = ranked.classes[:, None] == target_classes
        overlaps = compute_pairwise_iou(ranked.boxes, sample.boxes) * is_same_class
        kept_detections.append(ranked)
        hits.append(match_boxes(overlaps, IOU_THRESHOLDS) >= 0)
        target_counts.append(np.bincount(target_classes, minlength=len(classes)))
    all_detections = Detections.concatenate(kept_detections)
    order = np.argsort(-all_detections.scores, kind="stable")
    image_indices = np.repeat(np.arange(len(samples)), list(map(len, kept_detections)))
    return DetectionMatches(
        all_detections.scores[order],
        all_detections.classes[order],
        image_indices[order],
        np.hstack(hits)[:, order],
        np.array(target_counts),
    )


def predict_for_evaluation(
    pipeline: Pipeline, samples: Sequence[Sample], min_score: float = MIN_EVALUATION_SCORE
) -> list[PipelineResult]:
    """Run `samples` through `pipeline`, keeping every detection above `min_score`."""
    results = []
    outcomes = pipeline.run((sample.read_source() for sample in samples), min_score)
    for sample, outcome in zip(samples, outcomes, strict=True):
        if isinstance(outcome, ImageError):
            raise DataError(f"{sample.path}: {outcome}")
        results.append(outcome)
    return results
