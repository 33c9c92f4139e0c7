"""From a trained segmenter to a verified, calibrated bundle."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.datasets.types import Sample
from millsight.evaluation.thresholds import MIN_COMMON_THRESHOLD
from millsight.methods.segmenter.calibration import (
    fit_segmenter_threshold,
    select_score_cell_count,
)
from millsight.methods.segmenter.compact_network import CompactSegmenter
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.methods.segmenter.network import SegmenterNetwork
from millsight.methods.segmenter.quantization import export_int8_graph, export_packed_graph
from millsight.methods.segmenter.sampling import CropSampler
from millsight.methods.segmenter.settings import SegmenterSettings
from millsight.methods.segmenter.validation import run_on_frames, score_frames
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.bundle import OOD_SCORER_PART
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.pipelines.segmentation import pool_embeddings
from millsight.runtime.quality import OodScorer
from millsight.runtime.segmentation.network_input import pack_patches
from millsight.runtime.steps.segmentation import SegmentationStep
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.data.pixel_budget import (
    count_to_reach_pixels,
)
from millsight.training.export.bundle_parts import apply_thresholds, build_bundle_parts
from millsight.training.export.onnx_export import (
    ExportResult,
    verify_same_outputs,
)
from millsight.training.export.quantization import quantize_graph
from millsight.training.export.torch_session import TorchSession
from millsight.training.job import TrainingJob, TrainingResult
from millsight.training.quality.fitting import fit_ood_scorer
from millsight.training.quality.inheritance import extend_ood_scorer
from millsight.training.weights import serialize_weights

_GRAPH_FILENAME = "segmenter.onnx"
_CALIBRATION_BATCH_COUNT = 12
_CALIBRATION_TILE_STEP = 3
# Of the sum of Dice and AUROC. Anything less is within the noise of a few hundred frames.
_MAX_INT8_LOSS = 0.04
# Among few frames, rounding moves the sum by chance: by this over the root of their number.
_SINGLE_FRAME_NOISE = 0.35
_MAX_VERIFIED_FRAME_COUNT = 200
_OOD_PIXELS = 150_000_000
_MAX_OOD_FIT_BLOCKS = 6000
# The limit lies this factor beyond the score of all but this fraction of training frames.
_OOD_MARGIN, _OOD_FRAME_FRACTION = 1.5, 0.005


class SegmenterData(NamedTuple):
    preprocessing: PreprocessingConfig
    frames: Sequence[CachedFrame]
    val_frames: Sequence[CachedFrame]
    val_samples: list[Sample]
    textures: Pixels | None
    """Packed inputs that stand in for the training frames of a retained parent."""


def build_bundle(
    job: TrainingJob[SegmenterSettings],
    data: SegmenterData,
    trained: SegmenterNetwork,
    metadata: TrainingMetadata,
) -> TrainingResult:
    """Export the `trained` network of `job`, and fit its limits.

    The quantisation and the out-of-distribution limit come from the training frames of `data`, and
    the score from its validation frames. `metadata` is the training's history.
    """
    preprocessing, frames, val_frames, val_samples, textures = data
    sampler = CropSampler(frames, len(job.classes), 16, [job.seed])
    crops = [sampler.sample_batch(0.5).pixels for _ in range(_CALIBRATION_BATCH_COUNT)]
    batches = [pack_patches(batch) for batch in crops]
    if textures is not None:
        batches += np.array_split(textures, _CALIBRATION_BATCH_COUNT // 3)
    exported = _export_graph(trained, batches, val_frames[:_MAX_VERIFIED_FRAME_COUNT])
    embeddings = _compute_embeddings(exported.network, frames)
    if (parent := job.retained_parent) and (step := parent.manifest.get_step(SegmentationStep)):
        ood_scorer = extend_ood_scorer(
            OodScorer.from_bytes(parent.parts[OOD_SCORER_PART]),
            step.max_ood_score,
            np.concatenate(embeddings),
        )
        step = step.model_copy(update={"precision": exported.precision})
    else:
        ood_scorer, max_ood_score = _fit_ood_scorer(embeddings)
        step = SegmentationStep(
            graph=_GRAPH_FILENAME,
            precision=exported.precision,
            max_ood_score=max_ood_score,
            score_cell_count=select_score_cell_count(
                exported.network, val_frames, job.classes, job.false_alarm_rate
            ),
        )
    metadata["dice_by_precision"] = exported.metric_by_precision
    # The parent's clean frames are not at hand, so a new class starts as strict as its classes are.
    threshold = float(np.median([entry.threshold for entry in job.retained_classes] or [0]))
    classes = apply_thresholds(
        job.classes, [max(threshold, MIN_COMMON_THRESHOLD)] * len(job.classes)
    )
    return TrainingResult(
        job.build_manifest(step, preprocessing, classes, metadata),
        build_bundle_parts(_GRAPH_FILENAME, exported.graph, serialize_weights(trained), ood_scorer),
        val_samples,
        fit_threshold=partial(fit_segmenter_threshold, job, val_samples),
    )


def _export_graph(
    trained: SegmenterNetwork, batches: list[Array], val_frames: Sequence[CachedFrame]
) -> ExportResult:
    """Return the graph in INT8, unless that scores clearly worse on `val_frames`."""
    float_graph = export_packed_graph(trained.copy_for_export(), batches[0])
    if isinstance(trained, CompactSegmenter):
        int8_graph = export_int8_graph(trained, batches)
    else:
        tiles = [tile for batch in batches for tile in batch[::_CALIBRATION_TILE_STEP]]
        int8_graph = quantize_graph(float_graph, tiles)
    float_network, int8_network = OpenVinoSession(float_graph), OpenVinoSession(int8_graph)
    verify_same_outputs(float_network, TorchSession(trained), batches[1][:3])
    float_scores = score_frames(float_network, val_frames)
    int8_scores = score_frames(int8_network, val_frames)
    dice_by_precision = {"float32": round(float_scores[0], 4), "int8": round(int8_scores[0], 4)}
    tolerance = max(_MAX_INT8_LOSS, _SINGLE_FRAME_NOISE / max(len(val_frames), 1) ** 0.5)
    if sum(float_scores) - sum(int8_scores) > tolerance:
        return ExportResult(float_graph, float_network, "float32", dice_by_precision)
    return ExportResult(int8_graph, int8_network, "int8", dice_by_precision)


def _compute_embeddings(network: InferenceSession, frames: Sequence[CachedFrame]) -> list[Array]:
    """Return the embeddings (blocks, D) of each of the first `frames`."""
    count = count_to_reach_pixels([frame.pixels.size for frame in frames], _OOD_PIXELS)
    return [
        pool_embeddings(features[None]).reshape(-1, len(features))
        for _, _, features in run_on_frames(network, frames[:count])
    ]


def _fit_ood_scorer(by_frame: list[Array]) -> tuple[OodScorer, float]:
    """Return a model of the embeddings `by_frame`, and the highest score within distribution."""
    # Scores are read off frames that did not shape the model, as the others would seem too close.
    fitted, held_out = np.concatenate(by_frame[::2]), by_frame[1::2] or by_frame
    ood_scorer = fit_ood_scorer(np.tile(fitted[:: len(fitted) // _MAX_OOD_FIT_BLOCKS + 1], (2, 1)))
    scores = [ood_scorer.compute_ood_scores(blocks).max() for blocks in held_out]
    return ood_scorer, _OOD_MARGIN * float(np.quantile(scores, 1 - _OOD_FRAME_FRACTION))
