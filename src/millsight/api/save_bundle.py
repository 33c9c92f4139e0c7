"""The end of a training on images: calibrating, evaluating and committing the bundle."""

import shutil
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from millsight.api.threshold_updates import update_thresholds
from millsight.api.train_data import TrainingData
from millsight.api.training_output import (
    reject_untrained_model,
    write_training_report,
)
from millsight.api.validation_warnings import explain_false_alarms, explain_misses
from millsight.core.output import OutputDirectory
from millsight.datasets.types import SPLITS, Sample, filter_by_split
from millsight.evaluation.detection import calibrate_thresholds, evaluate_predictions
from millsight.evaluation.learning_check import explain_failure_to_learn
from millsight.evaluation.matching import predict_for_evaluation
from millsight.evaluation.metrics import ImageMetrics, round_metric
from millsight.evaluation.registry import evaluate_model
from millsight.evaluation.results import EvaluationResult
from millsight.report.data_pages import write_training_page
from millsight.report.formatting import format_metric
from millsight.runtime.bundle import (
    MANIFEST_FILE,
    SPLIT_PART,
    STARTER_BACKBONE_DIRECTORY,
    Bundle,
    stage_bundle,
)
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult
from millsight.training.split_digests import read_split_digests, serialize_split_digests

if TYPE_CHECKING:
    from millsight.training.job import TrainingJob, TrainingResult

_BOOTSTRAP_COUNT = 100
_THRESHOLD_MARGIN = 0.002
# Reviews are a parent's hardest images, so missing a few does not show that its knowledge is lost.
_MIN_DEFECTIVE_TO_REJECT_RETAINED = 20


def save_trained_bundle(
    directory: OutputDirectory, job: "TrainingJob", result: "TrainingResult", data: TrainingData
) -> ImageModel:
    """Evaluate the bundle as it reads back from disk, and only then replace an earlier model.

    Args:
        directory: The bundle's directory.
        job: The training.
        result: What the method returned for `job`.
        data: All samples, of every split.
    """
    parts = result.parts | {SPLIT_PART: _serialize_splits(data.samples, job)}
    model = ImageModel(stage_bundle(directory, result.manifest, parts))
    model, evaluation = _calibrate_and_evaluate(model, result, job)
    metrics = evaluation.metrics
    metadata = result.manifest.training.copy()
    defective_count = sum(bool(sample.labels) for sample in result.validation_samples)
    is_checked = not job.retains_parent or defective_count >= _MIN_DEFECTIVE_TO_REJECT_RETAINED
    if is_checked and (failure := explain_failure_to_learn(metrics, metadata)):
        shutil.rmtree(job.checkpoint_directory, ignore_errors=True)
        reject_untrained_model(directory.root, failure, "Train for longer, or check the labels.")

    seconds = metadata.pop("earlier_seconds", 0) + time.monotonic() - job.start_time
    metadata |= {
        "data": data.source_names,
        "data_fingerprint": data.fingerprint,
        "seed": job.seed,
        "minutes": round(seconds / 60, 2),
        "started_from": job.start_from.id if job.start_from else None,
        "retained_parent": job.retains_parent,
        "false_alarms": job.false_alarm_rate,
        "validation": {
            key: value for key, value in metrics.items() if isinstance(value, float | int | None)
        },
    }
    manifest = model.bundle.manifest.model_copy(update={"training": metadata})
    stage_bundle(directory, manifest, parts)
    directory.commit(last=MANIFEST_FILE)
    shutil.rmtree(job.checkpoint_directory, ignore_errors=True)
    bundle = Bundle.open(directory.root)
    _report_validation(bundle, job, result, evaluation, data)
    return ImageModel(bundle)


def _serialize_splits(samples: Sequence[Sample], job: "TrainingJob") -> bytes:
    digests: dict[str, set[str]] = {
        split: {sample.digest for sample in filter_by_split(samples, split)} for split in SPLITS
    }
    parent = job.weights_bundle
    # The starter's images are as foreign to a plant as ImageNet's, unless its classes are kept.
    if parent and (job.start_from or parent.directory != STARTER_BACKBONE_DIRECTORY):
        digests["train"] |= read_split_digests([parent])["train"]
    return serialize_split_digests(digests)


def _calibrate_and_evaluate(
    model: ImageModel, result: "TrainingResult", job: "TrainingJob"
) -> tuple[ImageModel, EvaluationResult[ImageMetrics]]:
    """Evaluate `model`, first raising a detection model's thresholds to meet the rate of `job`.

    Only the whole bundle, run as `inspect` runs it, shows which clean images go to review.
    """
    samples = result.validation_samples
    if model.task != "detection":
        return model, evaluate_model(model, samples, _BOOTSTRAP_COUNT)
    predictions = predict_for_evaluation(model.pipeline, samples)
    if job.retains_parent:
        thresholds = _extend_thresholds(model, job, samples, predictions)
    else:
        if result.fit_threshold:
            thresholds = [result.fit_threshold(predictions)] * len(model.classes)
            model, predictions = update_thresholds(model, thresholds, samples, predictions)
        thresholds = calibrate_thresholds(
            model, samples, predictions, job.false_alarm_rate
        ).tolist()
    model, predictions = update_thresholds(model, thresholds, samples, predictions)
    return model, evaluate_predictions(model, samples, predictions, _BOOTSTRAP_COUNT)


def _extend_thresholds(
    model: ImageModel,
    job: "TrainingJob",
    samples: Sequence[Sample],
    predictions: Sequence[PipelineResult],
) -> list[float]:
    """Return the parent's thresholds, followed by those of the new classes.

    The parent's were measured on ordinary images, which a few reviews of doubtful ones are not.
    """
    thresholds = [entry.threshold for entry in job.retained_classes]
    new_classes = model.classes[len(thresholds) :]
    pairs = zip(samples, predictions, strict=True)
    clean = [prediction.detections for sample, prediction in pairs if job.is_clean(sample)]
    for index, entry in enumerate(new_classes, len(thresholds)):
        scores = [item.scores[item.classes == index].max(initial=0) for item in clean]
        required = 0.0
        if scores and not entry.harmless:
            quantile = 1 - job.false_alarm_rate / len(new_classes)
            required = float(np.quantile(scores, quantile, method="higher")) + _THRESHOLD_MARGIN
        thresholds.append(round(min(max(entry.threshold, required), 1), 4))
    return thresholds


def _report_validation(
    bundle: Bundle,
    job: "TrainingJob",
    result: "TrainingResult",
    evaluation: EvaluationResult[ImageMetrics],
    data: TrainingData,
) -> None:
    """Show the warnings and the main metrics, and write the training report."""
    metrics, metadata = evaluation.metrics, bundle.manifest.training
    warnings = []
    # A method with a rate per area accounts for its false alarms itself.
    if not getattr(job.settings, "per_megapixels", None):
        warnings += explain_false_alarms(
            result.validation_samples, evaluation.inspections, job.classes, job.false_alarm_rate
        )
    warnings += explain_misses(metrics["missed_share"])
    warnings = list(dict.fromkeys([*warnings, *metadata.get("warnings", [])]))
    for warning in warnings:
        job.progress.say(warning)
    headline = ", ".join(
        f"{title} {format_metric(round_metric(values[0]))}"
        for title, values in evaluation.resampled.items()
        if not np.isnan(values[0])
    )
    job.progress.say(f"On validation data: {headline or 'nothing to measure'}.")

    metrics["data"] = ", ".join(data.source_names)
    metrics["split"] = "val"
    metrics["model"] = bundle.id
    metrics["warnings"] = warnings
    write_training_report(
        bundle.directory,
        lambda path: write_training_page(
            path, evaluation, metadata, data.issues, **result.report_values
        ),
        job.progress,
    )
