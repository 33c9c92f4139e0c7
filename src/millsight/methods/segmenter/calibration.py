"""Fitting the segmenter's score and threshold on validation frames."""

from collections.abc import Sequence

import numpy as np

from millsight.datasets.types import Sample
from millsight.evaluation.roc import compute_recall_at_rate, sum_by_score
from millsight.evaluation.thresholds import fit_common_threshold
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.methods.segmenter.validation import run_on_frames
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.manifest import DefectClass
from millsight.runtime.results import PipelineResult
from millsight.runtime.segmentation.components import pool_class_logits
from millsight.training.job import TrainingJob

_SCORE_CELL_COUNTS = (1, 8, 24)
# Averaging over cells lowers the scores of small defects, so it must gain recall beyond chance.
_MIN_RECALL_GAIN = 0.015
_MIN_FRAME_COUNT = 100
# Recall at one rate depends on a single clean frame, so it is averaged over these multiples.
_RATE_FACTORS = np.linspace(0.5, 1.5, 9)


def select_score_cell_count(
    session: InferenceSession,
    frames: Sequence[CachedFrame],
    classes: Sequence[DefectClass],
    false_alarm_rate: float,
) -> int:
    """Return the number of highest cells whose mean logit ranks the validation `frames` best.

    `session` is the network, and `classes` are those of its maps. Rankings are compared by their
    recall near `false_alarm_rate`.
    """
    harmful_indices = [index for index, entry in enumerate(classes) if not entry.harmless]
    if not harmful_indices:
        return 1
    frame_scores, labels = [], []
    for frame, logits, _ in run_on_frames(session, frames):
        class_logits = logits.reshape(1, len(classes), -1)[:, harmful_indices]
        frame_scores.append(
            [pool_class_logits(class_logits, count).max() for count in _SCORE_CELL_COUNTS]
        )
        labels.append(not {*frame.masks, *frame.classes}.isdisjoint(harmful_indices))
    if min(labels.count(True), labels.count(False)) < _MIN_FRAME_COUNT:
        return 1
    is_defective = np.array(labels)
    recalls = []
    for scores in np.array(frame_scores).T:
        counts = sum_by_score(scores, is_defective), sum_by_score(scores, ~is_defective)
        rates = false_alarm_rate * _RATE_FACTORS
        recalls.append(np.mean([compute_recall_at_rate(*counts, rate) for rate in rates]))
    if max(recalls) - recalls[0] < _MIN_RECALL_GAIN:
        return 1
    return _SCORE_CELL_COUNTS[int(np.argmax(recalls))]


def fit_segmenter_threshold(
    job: TrainingJob, samples: Sequence[Sample], results: Sequence[PipelineResult]
) -> float:
    """Return the threshold for `job.false_alarm_rate` given the `results` of `samples`."""
    is_clean = np.array([job.is_clean(sample) for sample in samples])
    groups = [sample.group for sample in samples]
    return fit_common_threshold(results, is_clean, groups, job.false_alarm_rate)
