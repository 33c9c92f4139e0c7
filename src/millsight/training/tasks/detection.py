"""Training any detection network, from samples to a verified, calibrated model."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import compute_box_sizes
from millsight.datasets.types import Sample
from millsight.evaluation.average_precision import compute_best_f1, compute_mean_ap
from millsight.evaluation.matching import DetectionMatches, match_detections, predict_for_evaluation
from millsight.evaluation.thresholds import fit_f_score_thresholds, fit_thresholds
from millsight.nn.assignment import DetectionTargets
from millsight.nn.detection import DetectionNetwork, DetectionSettings
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.bundle import OOD_SCORER_PART
from millsight.runtime.graph_outputs import DetectorOutput
from millsight.runtime.manifest import DetectionStep, PreprocessingConfig
from millsight.runtime.pipelines.detection import DetectionPipeline
from millsight.runtime.quality import OodScorer, TileQualityChecker
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.data.detection_sampler import DetectionBatchLoader, DetectionSampler
from millsight.training.data.image_cache import TrainingSample, cache_samples, extract_cached_tiles
from millsight.training.data.pixel_budget import (
    count_samples_to_reach_pixels,
    count_to_reach_pixels,
)
from millsight.training.export.bundle_parts import apply_thresholds, build_bundle_parts
from millsight.training.export.onnx_export import ExportResult
from millsight.training.export.quantization import export_quantized_graph
from millsight.training.export.torch_session import TorchSession
from millsight.training.job import TrainingJob, TrainingResult
from millsight.training.preprocessing_selection import choose_preprocessing, shrink_to_budget
from millsight.training.quality.calibration import widen_limits_on_samples
from millsight.training.quality.fitting import fit_quality_checker
from millsight.training.quality.inheritance import extend_quality_checker
from millsight.training.retention.distillation import DensePrediction
from millsight.training.retention.provisional_classes import (
    detach_retained_classes,
    find_provisional_classes,
)
from millsight.training.retention.retainer import RETENTION_RECIPE, KnowledgeRetainer
from millsight.training.supervised_trainer import SupervisedTrainer
from millsight.training.weights import has_same_network, prepare_network, serialize_weights

DetectionSettingsT = TypeVar("DetectionSettingsT", bound=DetectionSettings)

_GRAPH_FILENAME = "detector.onnx"
# Bounds on the work done outside the loop, in network pixels, so that it fits any budget.
_VALIDATION_PIXELS_PER_SECOND = 100_000
_MIN_VALIDATION_PIXELS = 30_000_000
_QUALITY_FIT_PIXELS = 30_000_000
_QUALITY_FIT_BATCH_COUNT = 30
_QUALITY_FIT_STRENGTH = 0.3
# A slow network fits its quality checks on one tile in so many.
_SLOW_NETWORK_TILE_STEP = 3
_DISTILLATION_WEIGHT = 8.0
_CALIBRATION_TEXTURE_COUNT = 64
# With fewer defective validation images, their metrics are too noisy to decide anything.
_MIN_DECISIVE_IMAGE_COUNT = 30


@dataclass(frozen=True)
class _DetectionData:
    preprocessing: PreprocessingConfig
    train: list[TrainingSample]
    val: list[Sample]


def fit_detector(
    job: TrainingJob[DetectionSettingsT],
    build_network: Callable[[DetectionSettingsT, int, int, bool | Path], DetectionNetwork],
    pixels_per_second: float | None = None,
) -> TrainingResult | None:
    """Train, export and calibrate a detector. Every process but the main one returns None.

    Args:
        job: The data, the budget and the method's settings.
        build_network: Takes the settings, the class count, the channel count and `job.pretrained`.
        pixels_per_second: For a slow network only, about how fast a CPU trains it. The input is
            then shrunk until the time budget allows enough epochs.
    """
    job = _drop_image_level_samples(job)
    preprocessing = _choose_preprocessing(job, pixels_per_second)
    job.progress.say(
        f"Images are used in {'colour' if preprocessing.colour else 'grey'} at scale "
        f"{preprocessing.scale:g}, in tiles of {preprocessing.tile} pixels. "
        f"Training on {job.distributed.device}."
    )
    rng = np.random.default_rng(job.seed)
    torch.manual_seed(job.seed)
    channel_count = 3 if preprocessing.colour else 1
    network = build_network(job.settings, len(job.classes), channel_count, job.pretrained)
    with tempfile.TemporaryFile() as cache_file:
        train = cache_samples(
            job.train, job.class_names, preprocessing, cache_file, network.learns_masks
        )
        if not (job.weights_bundle and has_same_network(job, job.weights_bundle)):
            box_sizes = [compute_box_sizes(sample.boxes) for sample in train]
            network.fit_box_priors(np.concatenate(box_sizes))
        prepare_network(job, network, preprocessing.colour)
        data = _DetectionData(preprocessing, train, _select_validation(job, preprocessing, rng))
        retainer = None
        if job.retains_parent:
            retainer = KnowledgeRetainer(job, network, _predict_densely, channel_count)
        trainer = _train_network(job, data, network, retainer)
        if not job.distributed.is_main_process:
            return None
        metadata = trainer.build_metadata()
        metadata["validated_by"] = ["mAP50", "mAP50:95"]
        metadata["pretrained"] = bool(job.weights_bundle) or network.backbone.pretrained
        tile_step = 1 if pixels_per_second is None else _SLOW_NETWORK_TILE_STEP
        tiles = _sample_inference_tiles(data, rng)
        if retainer:
            trained = retainer.build_plain_network(trainer.best_network).cpu()
            textures = retainer.distiller.sample_images(_CALIBRATION_TEXTURE_COUNT)
            return _export_retained(job, data, trained, tiles, textures, metadata)
        return _export_and_calibrate(
            job, data, trainer.best_network.cpu(), tiles, tile_step, metadata
        )


def _predict_densely(network: Any, images: Pixels) -> DensePrediction:
    device = next(network.parameters()).device
    predicted = network.predict(torch.from_numpy(images).to(device))
    return DensePrediction(predicted.logits, predicted.boxes, predicted.embeddings)


def _drop_image_level_samples(
    job: TrainingJob[DetectionSettingsT],
) -> TrainingJob[DetectionSettingsT]:
    """Beside true boxes, a box around a whole image would teach the wrong extent."""
    located = [sample for sample in job.train if not sample.is_image_level]
    if len(located) == len(job.train) or not any(sample.labels for sample in located):
        return job
    job.progress.say(
        f"{len(job.train) - len(located)} training images have a class but no box, and are not "
        "used. The segmenter learns from them."
    )
    return replace(job, train=located)


def _choose_preprocessing(
    job: TrainingJob[DetectionSettings], pixels_per_second: float | None
) -> PreprocessingConfig:
    if job.retains_parent:
        return job.create_preprocessing()
    is_size_fixed = job.scale or job.settings.size
    is_on_cpu = job.distributed.device.type == "cpu"
    cpu_seconds = job.seconds if job.seconds and is_on_cpu else math.inf
    geometry = choose_preprocessing(
        job.train, job.scale, job.filters, job.settings.size, cpu_seconds
    )
    if pixels_per_second and job.seconds and is_on_cpu and not is_size_fixed:
        # A few more minutes at a smaller input would only degrade a trained model.
        min_scale = 0.0
        previous = job.start_from.manifest if job.start_from else None
        if previous and previous.method == job.method and previous.preprocessing:
            min_scale = previous.preprocessing.scale
        geometry = shrink_to_budget(job.train, geometry, pixels_per_second * job.seconds, min_scale)
    return job.create_preprocessing(
        colour=geometry.colour, scale=geometry.scale, tile=geometry.tile
    )


def _select_validation(
    job: TrainingJob, preprocessing: PreprocessingConfig, rng: np.random.Generator
) -> list[Sample]:
    """Return a random subset of `job.val` that fits the budget, in its original order."""
    max_pixels = max(_MIN_VALIDATION_PIXELS, _VALIDATION_PIXELS_PER_SECOND * job.nominal_seconds)
    order = rng.permutation(len(job.val))
    shuffled = [job.val[index] for index in order]
    count = count_samples_to_reach_pixels(shuffled, max_pixels, preprocessing.scale)
    return [job.val[index] for index in sorted(order[:count])]


def _match_validation(
    job: TrainingJob, data: _DetectionData, session: InferenceSession, needs_nms: bool
) -> DetectionMatches:
    pipeline = DetectionPipeline(session, data.preprocessing, job.classes, suppress=needs_nms)
    detections = [result.detections for result in predict_for_evaluation(pipeline, data.val)]
    return match_detections(data.val, detections, job.class_names)


def _train_network(
    job: TrainingJob,
    data: _DetectionData,
    network: DetectionNetwork,
    retainer: KnowledgeRetainer[DetectionNetwork] | None,
) -> SupervisedTrainer[DetectionNetwork]:
    def validate(candidate: DetectionNetwork) -> tuple[float, float, float]:
        matches = _match_validation(job, data, TorchSession(candidate), candidate.needs_nms)
        return *compute_mean_ap(matches), compute_best_f1(matches)

    recipe = RETENTION_RECIPE if retainer else network.recipe
    trainer = SupervisedTrainer(job, network, validate, "mAP50", recipe)
    seed = (job.seed, job.distributed.rank, trainer.state.step)
    sampler = DetectionBatchLoader(
        DetectionSampler(data.train, data.preprocessing.tile, seed, network.recipe), job.distributed
    )
    provisional_classes = find_provisional_classes(job)

    def compute_batch_loss(strength: float) -> tuple[torch.Tensor, float]:
        batch = sampler.sample_batch(strength)
        tiles, *targets = job.distributed.to_tensors(batch)
        network.stage = trainer.state.stage
        shows_provisional = np.isin(batch.classes, provisional_classes).any(axis=1)
        with detach_retained_classes(job, network, np.asarray(shows_provisional)):
            loss, top_scores = network.compute_loss(tiles, DetectionTargets(*targets))
        sampler.update_hard_negatives(batch, top_scores.cpu().numpy())
        return loss, batch.tiles[..., 0].size / sampler.pixels_per_epoch

    trainer.fit(
        retainer.add_distillation(compute_batch_loss, _DISTILLATION_WEIGHT)
        if retainer
        else compute_batch_loss
    )
    return trainer


def _sample_inference_tiles(data: _DetectionData, rng: np.random.Generator) -> list[Pixels]:
    """Return a random sample of the tiles that inspecting the training images would give."""
    all_tiles = [
        tile for sample in data.train for tile in extract_cached_tiles(sample, data.preprocessing)
    ]
    tiles = [all_tiles[index] for index in rng.permutation(len(all_tiles))]
    areas = [tile[..., 0].size for tile in tiles]
    return tiles[: count_to_reach_pixels(areas, _QUALITY_FIT_PIXELS)]


def _export_and_calibrate(
    job: TrainingJob,
    data: _DetectionData,
    trained: DetectionNetwork,
    tiles: Sequence[Pixels],
    tile_step: int,
    metadata: TrainingMetadata,
) -> TrainingResult:
    job.progress.advance(1.0, "exporting")

    @cache
    def match_session(session: InferenceSession) -> DetectionMatches:
        return _match_validation(job, data, session, trained.needs_nms)

    trained.select_inference_head(
        lambda: sum(compute_mean_ap(match_session(TorchSession(trained))))
    )
    exported = export_quantized_graph(
        trained,
        tiles,
        trained.get_output_names(),
        lambda session: compute_mean_ap(match_session(session))[0],
    )
    metadata["map50_by_precision"] = exported.metric_by_precision
    harmless = np.array([entry.harmless for entry in job.classes])
    thresholds = fit_thresholds(match_session(exported.network), harmless, job.false_alarm_rate)
    checker = _fit_quality_checker(job, data, exported.network, tiles, tile_step)
    return _build_result(job, data, trained, exported, thresholds, checker, metadata)


def _export_retained(
    job: TrainingJob,
    data: _DetectionData,
    trained: DetectionNetwork,
    tiles: Sequence[Pixels],
    textures: Pixels,
    metadata: TrainingMetadata,
) -> TrainingResult:
    """Export a network that keeps its parent's knowledge, with the parent's limits extended."""
    job.progress.advance(1.0, "exporting")
    parent = job.retained_parent
    assert parent and parent.manifest.quality_limits
    is_decisive = sum(bool(sample.labels) for sample in data.val) >= _MIN_DECISIVE_IMAGE_COUNT

    def compute_metric(session: InferenceSession) -> float:
        return compute_mean_ap(_match_validation(job, data, session, True))[0] if is_decisive else 0

    # INT8 ranges from the new tiles alone would clip the activations of the parent's classes.
    calibration_tiles = [tile for pair in zip(textures, cycle(tiles)) for tile in pair]
    exported = export_quantized_graph(
        trained, calibration_tiles, trained.get_output_names(), compute_metric
    )
    if is_decisive:
        metadata["map50_by_precision"] = exported.metric_by_precision
    threshold_data = data
    if not is_decisive:  # Restrained weights overfit little, so training images can serve too.
        threshold_data = replace(data, val=data.val + job.train[:_MIN_DECISIVE_IMAGE_COUNT])
    matches = _match_validation(job, threshold_data, exported.network, True)
    thresholds = fit_f_score_thresholds(matches)
    thresholds[: len(job.retained_classes)] = [entry.threshold for entry in job.retained_classes]

    parent_session = OpenVinoSession(parent.parts[parent.manifest.steps[0].graph])
    ood_scorer = OodScorer.from_bytes(parent.parts[OOD_SCORER_PART])
    checker = extend_quality_checker(
        TileQualityChecker(parent.manifest.quality_limits, ood_scorer),
        partial(_compute_embeddings, parent_session),
        partial(_compute_embeddings, exported.network),
        tiles,
    )
    return _build_result(job, data, trained, exported, thresholds, checker, metadata)


def _build_result(
    job: TrainingJob,
    data: _DetectionData,
    trained: DetectionNetwork,
    exported: ExportResult,
    thresholds: Array,
    checker: TileQualityChecker,
    metadata: TrainingMetadata,
) -> TrainingResult:
    step = DetectionStep(
        graph=_GRAPH_FILENAME,
        precision=exported.precision,
        suppress=trained.needs_nms,
        extras=trained.extras,
        memberships=trained.scores_are_memberships,
    )
    classes = apply_thresholds(job.classes, thresholds)
    return TrainingResult(
        job.build_manifest(step, data.preprocessing, classes, metadata, checker.limits),
        build_bundle_parts(
            _GRAPH_FILENAME, exported.graph, serialize_weights(trained), checker.ood_scorer
        ),
        data.val,
    )


def _compute_embeddings(session: InferenceSession, batch: Pixels) -> Array:
    return DetectorOutput.from_outputs(session(batch)).embeddings


def _fit_quality_checker(
    job: TrainingJob,
    data: _DetectionData,
    session: InferenceSession,
    tiles: Sequence[Pixels],
    tile_step: int,
) -> TileQualityChecker:
    compute_embeddings = partial(_compute_embeddings, session)
    sampler = DetectionSampler(data.train, data.preprocessing.tile, [job.seed])
    batches = [sampler.sample_batch(_QUALITY_FIT_STRENGTH) for _ in range(_QUALITY_FIT_BATCH_COUNT)]
    augmented_tiles = [tile for batch in batches for tile in batch.tiles]
    checker = fit_quality_checker(
        compute_embeddings, tiles[::tile_step], augmented_tiles[::tile_step]
    )
    clean_samples = list(filter(job.is_clean, data.val))
    return widen_limits_on_samples(
        checker, compute_embeddings, clean_samples, data.preprocessing, job.false_alarm_rate
    )
