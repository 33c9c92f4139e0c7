"""One round's training: the segmenter, continued from the previous round's weights.

Unlike `train`, it keeps a model that learnt nothing, which still selects frames, and marks it so
that `Bundle.open` refuses it. It writes no report: the statement of readiness judges the model.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from millsight.api.threshold_updates import update_thresholds
from millsight.api.train_data import fit_metal_view
from millsight.commissioning.catalogue import map_former_names
from millsight.commissioning.training_request import TrainingRequest
from millsight.core.class_names import normalize_class_name
from millsight.core.output import OutputDirectory, open_output_directory
from millsight.core.progress import Progress
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import SPLITS, Sample, filter_by_split
from millsight.evaluation.detection import evaluate_predictions
from millsight.evaluation.false_alarms import TOLERANCE
from millsight.evaluation.learning_check import explain_failure_to_learn
from millsight.evaluation.matching import predict_for_evaluation
from millsight.evaluation.thresholds import DEFAULT_THRESHOLD, limit_extrapolation
from millsight.methods.segmenter.method import fit_segmenter
from millsight.methods.segmenter.preprocessing import choose_preprocessing
from millsight.methods.segmenter.settings import SegmenterSettings
from millsight.runtime.bundle import MANIFEST_FILE, SPLIT_PART, Bundle, stage_bundle
from millsight.runtime.manifest import DefectClass
from millsight.runtime.model import ImageModel
from millsight.runtime.results import PipelineResult
from millsight.training.distributed import init_distributed
from millsight.training.job import TrainingJob, TrainingResult
from millsight.training.split_digests import serialize_split_digests

_BOOTSTRAP_COUNT = 100


def train_round(
    request: TrainingRequest, progress: Progress, clock: Callable[[], float] = time.monotonic
) -> None:
    """Train as `request` says, and replace the bundle in its `model_directory`.

    `progress` receives the fraction done, and `clock` measures the budget.
    """
    start_time = clock()
    samples = load_dataset(request.dataset_directory).samples
    train_samples = filter_by_split(samples, "train")
    used_keys = {normalize_class_name(label) for sample in train_samples for label in sample.labels}
    classes = [
        DefectClass(name=entry.name, threshold=DEFAULT_THRESHOLD, harmless=entry.harmless)
        for entry in request.classes
        if normalize_class_name(entry.name) in used_keys
    ]
    val_samples = [
        sample
        for sample in filter_by_split(samples, "val")
        if used_keys.issuperset(map(normalize_class_name, sample.labels))
    ]
    settings, parent = request.settings, _open_previous_model(request)
    with (
        open_output_directory(request.model_directory, "train", [MANIFEST_FILE]) as directory,
        init_distributed() as distributed,
    ):
        job = TrainingJob(
            method="segmenter",
            settings=SegmenterSettings(preset=None if parent else "pretrained"),
            train=train_samples,
            val=val_samples or train_samples,
            classes=classes,
            start_time=start_time,
            seconds=60 * request.minutes,
            epochs=None,
            seed=settings.seed + request.round_count,
            scale=None,
            filters=(),
            metal=fit_metal_view(samples, settings.create_metal_config(), settings.seed),
            # Calibration keeps a rate within this factor, and the user's rate is a limit.
            false_alarm_rate=settings.false_alarms / TOLERANCE,
            start_from=None,
            backbone_weights=None,
            checkpoint_directory=directory.staging_directory.with_name("checkpoints"),
            fingerprint=request.fingerprint,
            distributed=distributed,
            progress=progress,
            clock=clock,
        )
        # The first round's few defects must not fix the scale for good.
        job = replace(job, scale=choose_preprocessing(job).scale, backbone_bundle=parent)
        result = fit_segmenter(job)
        assert result
        _save_bundle(directory, job, result, request, samples)


def _open_previous_model(request: TrainingRequest) -> Bundle | None:
    """Return the previous round's bundle, with its classes under their current names."""
    if not (request.model_directory / MANIFEST_FILE).exists():
        return None
    bundle = Bundle.read_files(request.model_directory)
    if bundle.manifest.method != "segmenter":
        return None
    current_names = map_former_names(request.classes)
    classes = [
        entry.model_copy(update={"name": current_names.get(entry.name, entry.name)})
        for entry in bundle.manifest.classes
    ]
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"classes": classes}))


def _save_bundle(
    directory: OutputDirectory,
    job: TrainingJob,
    result: TrainingResult,
    request: TrainingRequest,
    samples: list[Sample],
) -> None:
    digests = {
        str(split): {sample.digest for sample in filter_by_split(samples, split)}
        for split in SPLITS
    }
    parts = result.parts | {SPLIT_PART: serialize_split_digests(digests)}
    manifest = result.manifest
    model = ImageModel(stage_bundle(directory, manifest, parts))
    assert result.fit_threshold
    val_samples = result.validation_samples
    predictions = predict_for_evaluation(model.pipeline, val_samples)
    is_clean = list(map(job.is_clean, val_samples))
    threshold = limit_extrapolation(result.fit_threshold(predictions), predictions, is_clean)
    thresholds = [threshold] * len(job.classes)
    model, predictions = update_thresholds(model, thresholds, val_samples, predictions)
    metadata = manifest.training | {
        "data": ["commissioning"],
        "data_fingerprint": request.fingerprint,
        "rounds": request.round_count,
        "seed": job.seed,
        "minutes": round((job.clock() - job.start_time) / 60, 2),
        "started_from": job.backbone_bundle.id if job.backbone_bundle else None,
        "false_alarms": round(job.false_alarm_rate, 4),
    }
    metadata.pop("earlier_seconds", None)
    if failure := _check_learning(model, job, val_samples, predictions):
        metadata["failure_to_learn"] = failure
    stage_bundle(directory, model.bundle.manifest.model_copy(update={"training": metadata}), parts)
    directory.commit(last=MANIFEST_FILE)


def _check_learning(
    model: ImageModel,
    job: TrainingJob,
    samples: Sequence[Sample],
    predictions: Sequence[PipelineResult],
) -> str | None:
    """Return why `model` learnt nothing, from `predictions` on the validation `samples`, or None.

    If those have no defect, the training samples of `job` are evaluated.
    """
    if all(map(job.is_clean, samples)):
        samples = job.train
        if all(map(job.is_clean, samples)):
            return "no training frame has a harmful defect"
        predictions = predict_for_evaluation(model.pipeline, samples)
    metrics = evaluate_predictions(model, samples, predictions, _BOOTSTRAP_COUNT).metrics
    failure = explain_failure_to_learn(metrics, model.bundle.manifest.training)
    return (
        failure.replace("validation", "training") if failure and samples is job.train else failure
    )
