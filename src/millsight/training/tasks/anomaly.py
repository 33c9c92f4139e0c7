"""Export and calibration for any method that learns from clean images."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import Field
from torch import nn

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import DataError
from millsight.core.parallel import ordered_map
from millsight.core.records import UNKNOWN_LABEL
from millsight.core.schema import StrictModel
from millsight.datasets.types import Sample
from millsight.evaluation.false_alarms import (
    calibrate_threshold,
    calibrate_threshold_by_area,
    estimate_tail_scale,
    find_label_outliers,
)
from millsight.evaluation.roc import compute_auroc
from millsight.imaging.synthetic_defects import add_synthetic_defect
from millsight.runtime.anomaly_map import (
    UNINSPECTED_VALUE,
    compute_anomaly_map,
    iterate_components,
    remove_narrow_peaks,
)
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.graph_outputs import AnomalyOutput
from millsight.runtime.manifest import DefectClass
from millsight.runtime.quality import TileQualityChecker
from millsight.runtime.steps.anomaly import ANOMALY_THRESHOLD, AnomalyMapStep
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.runtime.view import load_view
from millsight.training.data.augmentation import jitter_photometric
from millsight.training.export.bundle_parts import build_bundle_parts
from millsight.training.export.onnx_export import export_float_graph
from millsight.training.job import TrainingJob, TrainingResult
from millsight.training.quality.calibration import replace_max_ood_score, widen_limits_on_samples
from millsight.training.quality.fitting import fit_quality_checker
from millsight.training.tasks.anomaly_data import AnomalyTrainingData, limit_to_budget
from millsight.training.weights import serialize_weights

_GRAPH_FILENAME = "anomaly.onnx"
# Bounds the training images searched for label errors, for each second of the budget.
_SEARCHED_PIXELS_PER_SECOND = 150_000
_QUALITY_FIT_PIXELS = 12_000_000
# A new part may differ more from the others than a new tile does from its neighbours.
_OOD_MARGIN = 1.4
# With fewer training parts than this, a new one lies further still from all of them.
_REPRESENTATIVE_PART_COUNT = 50
# Of the held-out clean images, this fraction has no wide area above the level for masks.
_WIDE_LEVEL_QUANTILE = 0.75
_SYNTHETIC_DEFECT_COUNT = 96
_SYNTHETIC_WINDOW_SIZE = 128
_MAX_BLOBS_PER_IMAGE = 200
_MAX_LISTED_SUSPECTS = 10
_MIN_REMAINING_RATE_FRACTION = 0.25


class AnomalyTaskSettings(StrictModel):
    per_megapixels: float | None = Field(None, gt=0, allow_inf_nan=False)
    """False alarms are then counted for each area of this size, not for each image."""


class _ImageScores(NamedTuple):
    peak: float
    wide_peak: float
    in_review: bool
    blob_peaks: list[float]


class _LabelAudit(NamedTuple):
    suspects: list[Sample]
    """Labelled clean, but outliers by their peak score. The highest comes first."""
    excluded: set[Sample]
    """The suspects that score as high as a synthetic defect."""
    tail_scale: float
    """Of the peak scores of the images that are not excluded."""


def export_and_calibrate(
    job: TrainingJob[AnomalyTaskSettings],
    data: AnomalyTrainingData,
    trained: nn.Module,
    cell_size: int,
    metadata: TrainingMetadata,
    fills_wide_defects: bool = False,
) -> TrainingResult:
    """Export a model, and set its threshold on the exported graph's scores of held-out images.

    Args:
        job: Supplies the false-alarm rate and the classes.
        data: The splits that `trained` learnt from.
        trained: Maps tiles to the tensors of an `AnomalyOutput`.
        cell_size: The side of a cell of the anomaly map, in network pixels.
        metadata: The history of the training. The calibration's results are added to it.
        fills_wide_defects: Set `AnomalyMapStep.wide_level`. It needs a map that was trained cell
            by cell; in any other, it only enlarges the masks of small defects.
    """
    job.progress.advance(1.0, "exporting")
    rng = np.random.default_rng(job.seed)
    tiles = data.sample_inference_tiles(data.clean, _QUALITY_FIT_PIXELS)
    graph, session = export_float_graph(trained, tiles, AnomalyOutput._fields)
    checker = _fit_quality_checker(job, data, session, tiles, rng)
    scores = _score_clean_images(job, data, session, checker, cell_size)
    clean_peaks, synthetic_peaks = _score_synthetic_defects(rng, session, tiles)
    audit = _audit_labels(scores, data.held_out, float(np.median(synthetic_peaks)))
    step, warnings = _calibrate_map_step(job, scores, data.held_out, audit, cell_size)
    if fills_wide_defects:
        wide_peaks = [scores[sample].wide_peak for sample in data.held_out]
        wide_level = float(np.quantile(wide_peaks, _WIDE_LEVEL_QUANTILE))
        step = step.model_copy(update={"wide_level": wide_level})
    if audit.suspects:
        warnings.append(_format_suspect_warning(audit.suspects, len(scores)))

    is_synthetic = np.arange(2 * _SYNTHETIC_DEFECT_COUNT) >= _SYNTHETIC_DEFECT_COUNT
    auroc = compute_auroc(np.append(clean_peaks, synthetic_peaks), is_synthetic)
    metadata["plain_flaw_auroc"] = round(auroc, 4)
    metadata["plain_flaw_recall"] = round(float(np.mean(synthetic_peaks >= step.level)), 4)
    metadata["suspects"] = [sample.path.name for sample in audit.suspects]
    metadata["warnings"] = warnings
    classes = [DefectClass(name=UNKNOWN_LABEL, threshold=ANOMALY_THRESHOLD)]
    classes += [entry for entry in job.classes if entry.harmless]
    return TrainingResult(
        job.build_manifest(step, data.preprocessing, classes, metadata, checker.limits),
        build_bundle_parts(_GRAPH_FILENAME, graph, serialize_weights(trained), checker.ood_scorer),
        data.validation_samples,
        {"suspects": [sample.path.as_posix() for sample in audit.suspects]},
    )


def compute_peak_scores(session: InferenceSession, tiles: Pixels) -> Array:
    """Return the highest value of the map that `session` gives each of `tiles` (N, H, W, C)."""
    return AnomalyOutput.from_outputs(session(tiles)).values.max(axis=(1, 2))


def _fit_quality_checker(
    job: TrainingJob,
    data: AnomalyTrainingData,
    session: InferenceSession,
    clean_tiles: list[Pixels],
    rng: np.random.Generator,
) -> TileQualityChecker:
    def compute_embeddings(batch: Pixels) -> Array:
        return AnomalyOutput.from_outputs(session(batch)).embeddings

    augmented_tiles = [
        jitter_photometric(rng, clean_tiles[index % len(clean_tiles)], 0.5)
        for index in range(max(len(clean_tiles) // 3, 12))
    ]
    # A tile that is blurred or dark only because of its defect must still be inspected.
    real_tiles = clean_tiles + data.sample_inference_tiles(data.defective, _QUALITY_FIT_PIXELS / 4)
    checker = fit_quality_checker(compute_embeddings, real_tiles, augmented_tiles)
    part_count = len({sample.group for sample in data.clean})
    shortage = min(max(_REPRESENTATIVE_PART_COUNT / part_count, 1), 4)
    max_ood_score = checker.limits.max_ood_score * _OOD_MARGIN * math.sqrt(shortage)
    return widen_limits_on_samples(
        replace_max_ood_score(checker, max_ood_score),
        compute_embeddings,
        data.held_out,
        data.preprocessing,
        job.false_alarm_rate,
    )


def _score_clean_images(
    job: TrainingJob[AnomalyTaskSettings],
    data: AnomalyTrainingData,
    session: InferenceSession,
    checker: TileQualityChecker,
    cell_size: int,
) -> dict[Sample, _ImageScores]:
    """Score the held-out images, and then as many training images as the budget allows."""
    preprocessing = data.preprocessing

    def score_image(sample: Sample) -> _ImageScores:
        view = load_view(sample.read_source(), preprocessing)
        anomaly_map = compute_anomaly_map(
            session, cell_size, preprocessing, checker, view.pixels, view.cover_background()
        )
        assert preprocessing.metal
        surface = view.check_surface(preprocessing.metal)
        in_review = bool(anomaly_map.uninspected or surface.uninspected or surface.defects)
        blob_peaks = []
        if job.settings.per_megapixels:
            blobs = iterate_components(anomaly_map.values, np.quantile(anomaly_map.values, 0.99))
            blob_peaks = [peak for peak, *_ in islice(blobs, _MAX_BLOBS_PER_IMAGE)]
        wide_peak = float(remove_narrow_peaks(anomaly_map.values, cell_size).max())
        return _ImageScores(float(anomaly_map.values.max()), wide_peak, in_review, blob_peaks)

    trained_on = limit_to_budget(data.clean, _SEARCHED_PIXELS_PER_SECOND, job, preprocessing.scale)
    samples = data.held_out + trained_on
    return dict(zip(samples, ordered_map(score_image, samples), strict=True))


def _score_synthetic_defects(
    rng: np.random.Generator, session: InferenceSession, tiles: Sequence[Pixels]
) -> tuple[Array, Array]:
    """Return the peak scores of clean windows, and of the same with a high-contrast defect."""
    windows = [
        tiles[index % len(tiles)][:_SYNTHETIC_WINDOW_SIZE, :_SYNTHETIC_WINDOW_SIZE].copy()
        for index in range(_SYNTHETIC_DEFECT_COUNT)
    ]

    def score_windows() -> Array:
        return np.concatenate([compute_peak_scores(session, window[None]) for window in windows])

    clean_peaks = score_windows()
    for window in windows:
        add_synthetic_defect(rng, window, min_contrast_scale=4)
    return clean_peaks, score_windows()


def _audit_labels(
    scores: Mapping[Sample, _ImageScores], held_out_samples: Sequence[Sample], defect_peak: float
) -> _LabelAudit:
    """Find label errors among `scores`. `defect_peak` is a synthetic defect's median score."""

    def get_peaks(samples: Sequence[Sample]) -> Array:
        return np.array([scores[sample].peak for sample in samples])

    held_out_set = set(held_out_samples)
    inspected = [sample for sample, entry in scores.items() if entry.peak > UNINSPECTED_VALUE]
    held_out = [sample for sample in inspected if sample in held_out_set]
    trained_on = [sample for sample in inspected if sample not in held_out_set]
    if not held_out:
        raise DataError(
            f"all {len(held_out_samples)} held-out clean images are too dark, saturated or "
            "blurred to inspect"
        )
    # The splits are searched apart, since the images that were trained on score lower.
    suspects = [
        split[index]
        for split in filter(None, (held_out, trained_on))
        for index in find_label_outliers(get_peaks(split), defect_peak)
    ]
    suspects.sort(key=lambda sample: -scores[sample].peak)
    # Suspects below `defect_peak` may well be clean, and new clean images would score as they do.
    excluded = {sample for sample in suspects if scores[sample].peak >= defect_peak}
    tail_scale = max(
        estimate_tail_scale(
            get_peaks([sample for sample in split if sample not in excluded]), defect_peak
        )
        for split in (held_out, inspected)
    )
    return _LabelAudit(suspects, excluded, tail_scale)


def _calibrate_map_step(
    job: TrainingJob[AnomalyTaskSettings],
    scores: Mapping[Sample, _ImageScores],
    held_out: Sequence[Sample],
    audit: _LabelAudit,
    cell_size: int,
) -> tuple[AnomalyMapStep, list[str]]:
    """Return the step with its threshold, and any warnings about the false-alarm rate."""
    trusted = [sample for sample in held_out if sample not in audit.excluded]
    areas: Array = np.array([sample.width * sample.height for sample in trusted])
    rate, tail = job.false_alarm_rate, audit.tail_scale
    warnings, max_area = [], None
    if unit_megapixels := job.settings.per_megapixels:
        peaks = np.concatenate([scores[sample].blob_peaks for sample in trusted])
        unit_count = areas.sum() / (unit_megapixels * 1e6)
        threshold, warning = calibrate_threshold_by_area(peaks, unit_count, rate, tail)
        if warning:
            warnings.append(warning)
    else:  # `train` explains an unmet rate by image for every method alike.
        # No threshold can pass an excluded image, so each uses up some of the rate.
        rate = max(rate - len(audit.excluded) / len(scores), _MIN_REMAINING_RATE_FRACTION * rate)
        peaks = np.array([scores[sample].peak for sample in trusted])
        in_review = np.array([scores[sample].in_review for sample in trusted])
        groups = [sample.group for sample in trusted]
        threshold = calibrate_threshold(peaks, in_review, groups, rate, tail=tail).threshold
        max_area = float(areas.max())
    step = AnomalyMapStep(
        graph=_GRAPH_FILENAME, cell=cell_size, level=threshold, tail=tail, area=max_area
    )
    return step, warnings


def _format_suspect_warning(suspects: Sequence[Sample], searched_count: int) -> str:
    paths = [sample.path for sample in suspects[:_MAX_LISTED_SUSPECTS]]
    names = ", ".join(f"{path.parent.name}/{path.name}" for path in paths)
    if len(suspects) > _MAX_LISTED_SUSPECTS:
        names += " and others in the training report"
    return (
        f"{len(suspects)} of {searched_count} images labelled clean look defective, and count as "
        f"false alarms or raise the threshold. Check them, worst first: {names}."
    )
