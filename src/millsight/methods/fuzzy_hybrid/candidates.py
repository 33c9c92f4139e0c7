"""A detector's candidates: the classifier's examples, and the fusion of both scores."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import (
    Detections,
    compute_box_areas,
    compute_box_sizes,
    compute_pairwise_intersection,
    compute_pairwise_iou,
)
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample
from millsight.evaluation.average_precision import compute_mean_ap
from millsight.evaluation.matching import (
    DetectionMatches,
    get_target_classes,
    match_detections,
    predict_for_evaluation,
)
from millsight.evaluation.thresholds import fit_thresholds
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.manifest import DefectClass
from millsight.runtime.pipelines.base import Pipeline
from millsight.runtime.pipelines.classification import ImageClassifier
from millsight.runtime.pipelines.refinement import (
    MIN_CANDIDATE_SCORE,
    extract_candidate_crops,
    fuse_scores,
)
from millsight.runtime.steps.classification import ClassificationStep
from millsight.training.data.classification_sampler import ClassificationExample
from millsight.training.export.bundle_parts import apply_thresholds

_POSITIVE_IOU, _NEGATIVE_IOU = 0.5, 0.3
_MAX_CANDIDATES_PER_KIND = 3
_IMAGES_PER_BATCH = 96
_FUSION_WEIGHTS = 0.0, 0.15, 0.3, 0.5, 0.7
_DROP_THRESHOLDS = 1.0, 0.95, 0.8, 0.5


class ImageCandidates(NamedTuple):
    sample: Sample
    candidates: Detections
    low_scoring: Detections


def find_candidates(
    pipeline: Pipeline,
    samples: Sequence[Sample],
    is_out_of_time: Callable[[], bool] = lambda: False,
) -> list[ImageCandidates]:
    """Run `pipeline` on `samples`. Once `is_out_of_time`, the rest get no candidates."""
    image_candidates: list[ImageCandidates] = []
    while len(image_candidates) < len(samples) and not is_out_of_time():
        batch = samples[len(image_candidates) : len(image_candidates) + _IMAGES_PER_BATCH]
        for sample, result in zip(batch, predict_for_evaluation(pipeline, batch), strict=True):
            detections = result.detections
            detections = Detections(detections.boxes, detections.scores, detections.classes)
            is_candidate = detections.scores >= MIN_CANDIDATE_SCORE
            image_candidates.append(
                ImageCandidates(sample, detections[is_candidate], detections[~is_candidate])
            )
    no_detections = Detections.empty()
    return image_candidates + [
        ImageCandidates(sample, no_detections, no_detections)
        for sample in samples[len(image_candidates) :]
    ]


def generate_examples(
    pipeline: Pipeline,
    image_candidates: Sequence[ImageCandidates],
    class_names: Sequence[str],
    size: int,
    rng: np.random.Generator,
) -> Iterator[ClassificationExample]:
    """Yield crops of target boxes and true positives, and false positives as background.

    Args:
        pipeline: Loads the images.
        image_candidates: The detector's output for each image.
        class_names: The background's index is their count.
        size: The side of a crop, in pixels.
        rng: Places further background crops.
    """
    target_sizes = np.concatenate(
        [compute_box_sizes(entry.sample.boxes) for entry in image_candidates] + [[[32, 32]]]
    )
    selections = [
        _select_example_boxes(entry, class_names, rng.choice(target_sizes), rng)
        for entry in image_candidates
    ]

    def crop_images(index: int) -> list[Pixels]:
        pixels = pipeline.load_image(image_candidates[index].sample.read_source())
        boxes, _ = selections[index]
        return extract_candidate_crops(pixels, boxes, size)[1]

    for images, (_, class_indices) in zip(
        ordered_map(crop_images, range(len(selections))), selections, strict=True
    ):
        yield from map(ClassificationExample, images, class_indices.tolist())


def _select_example_boxes(
    entry: ImageCandidates,
    class_names: Sequence[str],
    random_box_size: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    sample, boxes = entry.sample, entry.candidates.boxes
    target_classes = get_target_classes(sample, class_names)
    ious = compute_pairwise_iou(boxes, sample.boxes)
    best_iou = ious.max(axis=1, initial=0)
    positive_indices = np.flatnonzero(best_iou >= _POSITIVE_IOU)[:_MAX_CANDIDATES_PER_KIND]
    negative_boxes = boxes[best_iou < _NEGATIVE_IOU][
        : _MAX_CANDIDATES_PER_KIND + len(target_classes)
    ]
    # A good detector makes few mistakes on its training images, so add a box from anywhere.
    side = np.minimum(random_box_size, (sample.width, sample.height))
    corner = rng.uniform(0, (sample.width, sample.height) - side)
    random_box = np.array([[*corner, *corner + side]])
    covered_area = compute_pairwise_intersection(random_box, sample.boxes).sum()
    if covered_area < 0.1 * compute_box_areas(random_box)[0]:
        negative_boxes = np.vstack([negative_boxes, random_box])
    positive_classes = target_classes[:0]
    if len(positive_indices):
        positive_classes = target_classes[ious[positive_indices].argmax(axis=1)]
    class_indices = np.concatenate(
        [target_classes, positive_classes, np.full(len(negative_boxes), len(class_names))]
    )
    return np.vstack([sample.boxes, boxes[positive_indices], negative_boxes]), class_indices


def fit_fusion(
    pipeline: Pipeline,
    classifier: ImageClassifier,
    image_candidates: Sequence[ImageCandidates],
    classes: Sequence[DefectClass],
    false_alarm_rate: float,
) -> tuple[ClassificationStep, list[DefectClass], dict[str, float]]:
    """Return the fusion step with the best mAP, the classes with thresholds, and mAP50 by stage.

    Args:
        pipeline: The detector.
        classifier: The second stage.
        image_candidates: The detector's output on validation images.
        classes: The detector's classes, and `unknown` if the classifier is fuzzy.
        false_alarm_rate: The fraction of clean images that may be not ok.
    """
    class_names, unknown_index = [entry.name for entry in classes], len(pipeline.thresholds)

    def classify_candidates(entry: ImageCandidates) -> ClassifierOutput | None:
        pixels = pipeline.load_image(entry.sample.read_source())
        _, crops = extract_candidate_crops(pixels, entry.candidates.boxes, classifier.step.size)
        return classifier(crops) if crops else None

    outputs = list(ordered_map(classify_candidates, image_candidates))

    def match_with_step(step: ClassificationStep | None) -> DetectionMatches:
        detections = []
        for (_, candidates, low_scoring), output in zip(image_candidates, outputs, strict=True):
            fused = (
                fuse_scores(candidates, output, step, unknown_index)
                if output and step
                else candidates
            )
            detections.append(Detections.concatenate([fused[fused.scores > 0], low_scoring]))
        return match_detections(
            [entry.sample for entry in image_candidates], detections, class_names
        )

    steps = (
        classifier.step.model_copy(update={"weight": weight, "drop_above": drop_above})
        for weight, drop_above in product(_FUSION_WEIGHTS, _DROP_THRESHOLDS)
    )
    step = max(steps, key=lambda step: sum(compute_mean_ap(match_with_step(step))))
    matches = match_with_step(step)
    harmless = np.array([entry.harmless for entry in classes])
    thresholds = fit_thresholds(matches, harmless, false_alarm_rate).tolist()
    calibrated_classes = apply_thresholds(classes, thresholds)
    map50_by_stage = {
        "detector": compute_mean_ap(match_with_step(None))[0],
        "hybrid": compute_mean_ap(matches)[0],
    }
    return (
        step,
        calibrated_classes,
        {name: round(value, 4) for name, value in map50_by_stage.items()},
    )
