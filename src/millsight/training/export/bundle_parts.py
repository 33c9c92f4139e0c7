"""The files and the calibrated classes of a trained model's bundle."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

import safetensors.numpy

from millsight.runtime.bundle import OOD_SCORER_PART, WEIGHTS_PART
from millsight.runtime.manifest import DefectClass
from millsight.runtime.quality import OodScorer


def build_bundle_parts(
    graph_filename: str, graph: bytes, weights: bytes, ood_scorer: OodScorer
) -> dict[str, bytes]:
    """Return `graph` under `graph_filename`, the serialised `weights`, and `ood_scorer`."""
    return {
        graph_filename: graph,
        OOD_SCORER_PART: safetensors.numpy.save(asdict(ood_scorer)),
        WEIGHTS_PART: weights,
    }


def apply_thresholds(
    classes: Sequence[DefectClass], thresholds: Iterable[float]
) -> list[DefectClass]:
    """Return `classes` with `thresholds`, one for each."""
    return [
        entry.model_copy(update={"threshold": float(threshold)})
        for entry, threshold in zip(classes, thresholds, strict=True)
    ]
