"""Fine-tuning a model on reviewed images, and comparing it with the original."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from millsight.api.train import train
from millsight.core.boxes import as_boxes
from millsight.core.class_names import normalize_class_name
from millsight.core.progress import Progress
from millsight.core.records import UNKNOWN_LABEL, Mask
from millsight.datasets.clean_crops import CROP_SIZE, extract_clean_crops
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.loader import load_dataset
from millsight.datasets.splits import split_samples
from millsight.datasets.types import Sample, Split, filter_by_split
from millsight.evaluation.bootstrap import compute_confidence_interval
from millsight.evaluation.metrics import Metric, compute_ratio, round_metric
from millsight.evaluation.registry import evaluate_model
from millsight.evaluation.results import EvaluationResult
from millsight.evaluation.retraining_comparison import (
    MAX_ERROR_RATE_INCREASE,
    ComparisonSet,
    MetricComparison,
    RetrainingComparison,
)
from millsight.imaging.io import read_image
from millsight.imaging.masks import mask_to_polygons
from millsight.report.conclusions import summarize_metrics
from millsight.runtime.model import ImageModel
from millsight.runtime.steps.anomaly import AnomalyMapStep
from millsight.training.split_digests import read_split_digests

_SEED = 0
_REVIEWED_SET_NAME = "Reviewed pictures"
# With fewer reviews than this, a test split would cost more in training than it adds in evidence.
_MIN_REVIEWS_FOR_TEST_SPLIT = 200
# Reviewed images are repeated until their number is this fraction of the replayed ones.
_REVIEWED_TO_REPLAYED_RATIO = 0.5
_MAX_REPEAT_COUNT = 8
_CLEAN_CROPS_PER_IMAGE = {"train": 2, "val": 8, "test": 8}
_MAX_REPLAYED_COMPARISON_COUNT = 1000


def retrain_model(
    base_model: ImageModel,
    reviews_directory: Path,
    output_directory: Path,
    *,
    work_directory: Path,
    replay_paths: Sequence[Path] = (),
    minutes: float | None,
    epochs: float | None = None,
    progress: Progress,
) -> RetrainingComparison:
    """Fine-tune a model, and return its comparison with the original.

    Args:
        base_model: The model to start from.
        reviews_directory: The reviewed images, as a data set.
        output_directory: Receives the new bundle.
        work_directory: Receives temporary files, which the caller deletes.
        replay_paths: Data sets that `base_model` was trained on. With them, all weights are
            free to change. Without, a detector or segmenter is held close to `base_model`.
        minutes: The training budget.
        epochs: A budget in passes over the data, which gives a reproducible model.
        progress: Receives the training's progress.
    """
    progress.advance(0, "reading the reviews")
    trained_digests = read_split_digests([base_model.bundle])["train"]
    reviewed = load_dataset(reviews_directory).samples
    has_test_split = len(reviewed) >= _MIN_REVIEWS_FOR_TEST_SPLIT
    reviewed = [
        replace(sample, split="train") if sample.digest in trained_digests else sample
        for sample in split_samples(reviewed, _SEED, with_test_split=has_test_split)
    ]
    replayed = [
        sample
        for path in replay_paths
        for sample in split_samples(load_dataset(path).samples, _SEED)
    ]
    # Only detection scores each part of an image by itself, at one scale.
    is_detection = base_model.task == "detection"
    clean_crops: list[Sample] = []
    for sample in reviewed if is_detection else ():
        clean_crops += _write_clean_crops(sample, work_directory / "clean")
    train_samples = filter_by_split(reviewed, "train") * _compute_repeat_count(reviewed, replayed)
    dataset_directory = work_directory / "reviews"
    _write_split(train_samples + filter_by_split(clean_crops, "train"), dataset_directory, "train")
    _write_split(filter_by_split([*reviewed, *clean_crops], "val"), dataset_directory, "val")

    new_model = train(
        [*replay_paths, dataset_directory],
        output_directory,
        method=base_model.bundle.manifest.method,
        start_from=base_model.bundle.directory,
        scale=base_model.pipeline.preprocessing.scale if is_detection else None,
        minutes=minutes,
        epochs=epochs,
        seed=_SEED,
        progress=progress,
    )
    assert isinstance(new_model, ImageModel)
    progress.advance(1, "comparing the old model and the new")
    trained_digests |= read_split_digests([new_model.bundle])["train"]
    held_out_split: Split = "test" if has_test_split else "val"
    held_out_replayed = filter_by_split(replayed, "test") or filter_by_split(replayed, "val")
    stride = len(held_out_replayed) // _MAX_REPLAYED_COMPARISON_COUNT + 1
    candidates_by_set = {
        _REVIEWED_SET_NAME: filter_by_split(reviewed, held_out_split),
        "Clean metal in those pictures": filter_by_split(clean_crops, held_out_split),
        "Earlier classes": held_out_replayed[::stride],
    }
    samples_by_set = {
        name: [sample for sample in candidates if sample.digest not in trained_digests]
        for name, candidates in candidates_by_set.items()
    }
    sets = [
        _compare_models(name, base_model, new_model, samples)
        for name, samples in samples_by_set.items()
        if samples
    ]
    concerns = _find_concerns(base_model, new_model, sets, samples_by_set)
    return RetrainingComparison(sets=sets, concerns=list(concerns))


def _compute_repeat_count(reviewed: Sequence[Sample], replayed: Sequence[Sample]) -> int:
    target_count = _REVIEWED_TO_REPLAYED_RATIO * len(filter_by_split(replayed, "train"))
    repeat_count = round(target_count / max(1, len(filter_by_split(reviewed, "train"))))
    return min(max(repeat_count, 1), _MAX_REPEAT_COUNT)


def _write_clean_crops(sample: Sample, directory: Path) -> Iterator[Sample]:
    """A reviewed image is clean away from its boxes, and thresholds need clean metal."""
    if not sample.labels or not sample.split:
        return
    pixels = read_image(sample.path, sample.has_colour)
    crops = list(extract_clean_crops(pixels, sample.boxes).values())
    directory.mkdir(parents=True, exist_ok=True)
    shuffled_indices = np.random.default_rng(_SEED).permutation(len(crops))
    for index in shuffled_indices[: _CLEAN_CROPS_PER_IMAGE[sample.split]]:
        path = directory / f"{sample.digest}-{index}.png"
        Image.fromarray(crops[index]).save(path)
        yield Sample(
            path=path,
            width=CROP_SIZE,
            height=CROP_SIZE,
            boxes=as_boxes([]),
            labels=(),
            digest=sample.digest,
            has_colour=sample.has_colour,
            split=sample.split,
            group=sample.group,
        )


def _write_split(samples: Sequence[Sample], dataset_directory: Path, split: Split) -> None:
    directory = dataset_directory / split
    directory.mkdir(parents=True)
    images = []
    for index, sample in enumerate(samples):
        name = f"{split}-{index}{sample.path.suffix}"
        shutil.copyfile(sample.path, directory / name)
        objects = list(zip(sample.labels, sample.boxes.tolist(), strict=True))
        masks = _extract_object_masks(sample) if sample.mask else []
        images.append(AnnotatedImage(name, sample.width, sample.height, objects, masks=masks))
    (directory / "annotations.json").write_bytes(encode_coco_json(images, "For retraining"))


def _extract_object_masks(sample: Sample) -> list[Mask]:
    """The part of its class's mask that lies within each box."""
    class_masks = sample.read_class_masks()
    masks = []
    for label, box in zip(sample.labels, sample.boxes, strict=True):
        x0, y0 = np.floor(box[:2]).astype(int)
        x1, y1 = np.ceil(box[2:]).astype(int)
        masks.append(mask_to_polygons(class_masks[label][y0:y1, x0:x1], (x0, y0, x1, y1)))
    return masks


def _compare_models(
    name: str, base_model: ImageModel, new_model: ImageModel, samples: list[Sample]
) -> ComparisonSet:
    old, new = evaluate_model(base_model, samples), evaluate_model(new_model, samples)
    metrics = []
    if any(sample.labels for sample in samples):
        title = next(iter(new.resampled))
        metrics.append(
            MetricComparison(
                name=title,
                old=round_metric(old.resampled[title][0]),
                new=round_metric(new.resampled[title][0]),
                higher_is_better=True,
                change=compute_confidence_interval(new.resampled[title] - old.resampled[title]),
            )
        )
    error_rates = {
        "defective, passed as ok": (old.metrics["missed_share"], new.metrics["missed_share"]),
        "clean, but not ok": (old.metrics["false_alarm_share"], new.metrics["false_alarm_share"]),
        "sent to review": (_compute_review_rate(old), _compute_review_rate(new)),
    }
    metrics += [
        MetricComparison(name=title, old=old_rate, new=new_rate, higher_is_better=False)
        for title, (old_rate, new_rate) in error_rates.items()
        if new_rate is not None
    ]
    old_recalls = {
        normalize_class_name(label): class_metrics["recall"]
        for label, class_metrics in old.metrics["classes"].items()
    }
    metrics += [
        MetricComparison(
            name=f"{label}: share found",
            old=old_recalls.get(normalize_class_name(label)),
            new=class_metrics["recall"],
            higher_is_better=True,
        )
        for label, class_metrics in new.metrics["classes"].items()
        if class_metrics["recall"] is not None
    ]
    return ComparisonSet(
        name=name,
        image_count=len(samples),
        set_thresholds=samples[0].split == "val",
        metrics=metrics,
        summary=summarize_metrics(new.metrics),
    )


def _compute_review_rate(result: EvaluationResult) -> Metric:
    verdicts = [inspection.verdict for inspection in result.inspections]
    return compute_ratio(verdicts.count("review"), len(verdicts))


def _find_concerns(
    base_model: ImageModel,
    new_model: ImageModel,
    sets: Sequence[ComparisonSet],
    samples_by_set: dict[str, list[Sample]],
) -> Iterator[str]:
    """Reasons against promoting `new_model`."""
    new_keys = {normalize_class_name(entry.name) for entry in new_model.classes}
    tested_keys = {
        normalize_class_name(label)
        for samples in samples_by_set.values()
        for sample in samples
        for label in sample.labels
    }
    base_names = [entry.name for entry in base_model.classes if entry.name != UNKNOWN_LABEL]
    if not samples_by_set[_REVIEWED_SET_NAME]:
        yield "No reviewed image could be held out: review more images, or more coils."
    if lost_names := [name for name in base_names if normalize_class_name(name) not in new_keys]:
        yield f"It no longer knows: {', '.join(lost_names)}. No image showed them."
    if base_model.task == "detection" and base_model.bundle.manifest.get_step(AnomalyMapStep):
        yield "It lacks the anomaly model that was combined with the old one: combine it again."
    untested_keys = new_keys - tested_keys
    untested = [name for name in base_names if normalize_class_name(name) in untested_keys]
    if untested and not new_model.bundle.manifest.training.get("retained_parent"):
        yield f"No held-out image shows whether it still finds: {', '.join(untested)}."
    for comparison_set in sets:
        for metric in comparison_set.metrics:
            if metric.change and metric.change[1] < 0:
                yield f"{comparison_set.name}: {metric.name} fell by more than chance."
            old, new = metric.old or 0, metric.new or 0
            if not metric.higher_is_better and new > old + MAX_ERROR_RATE_INCREASE:
                yield f"{comparison_set.name}: {metric.name} rose from {old:.0%} to {new:.0%}."
