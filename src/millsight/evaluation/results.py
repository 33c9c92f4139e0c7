"""The result of evaluating a model, and the verdict metrics that all image tasks share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
from typing_extensions import TypeVar

from millsight.core.arrays import Array
from millsight.core.records import Inspection
from millsight.datasets.types import Sample
from millsight.evaluation.metrics import (
    Metrics,
    VerdictCounts,
    VerdictMetrics,
    compute_ratio,
)

MetricsT = TypeVar("MetricsT", bound=Metrics, default=Metrics, covariant=True)


@dataclass(frozen=True)
class ErrorCase:
    """An image that the model got wrong. Reports list a higher `severity` first."""

    sample: Sample
    inspection: Inspection
    description: str
    severity: float


@dataclass(frozen=True)
class EvaluationResult(Generic[MetricsT]):
    metrics: MetricsT
    """As `evaluate --json` prints them."""
    resampled: dict[str, Array]
    """The main metrics by title, the headline first, under each row of the bootstrap weights."""
    curves: dict[str, list[float]]
    """Precision at recall 0, 0.01 ... 1, by class."""
    inspections: list[Inspection]
    error_cases: list[ErrorCase]


def compute_verdict_metrics(inspections: Sequence[Inspection], defective: Array) -> VerdictMetrics:
    """Count the verdicts of `inspections`; the boolean `defective` holds their true state."""
    verdicts = np.array([inspection.verdict for inspection in inspections])
    defective_counts = Counter(verdicts[defective].tolist())
    clean_counts = Counter(verdicts[~defective].tolist())
    alarm_count = clean_counts.total() - clean_counts["ok"]
    return {
        "defective_pictures": _to_verdict_counts(defective_counts),
        "clean_pictures": _to_verdict_counts(clean_counts),
        "missed_share": compute_ratio(defective_counts["ok"], defective_counts.total()),
        "false_alarm_share": compute_ratio(alarm_count, clean_counts.total()),
    }


def _to_verdict_counts(counts: Counter[str]) -> VerdictCounts:
    return {"defect": counts["defect"], "review": counts["review"], "ok": counts["ok"]}


def find_verdict_error(sample: Sample, inspection: Inspection, defective: bool) -> ErrorCase | None:
    """Return an error case if the verdict of `inspection` on `sample` contradicts `defective`.

    Its severity is at least 1, which outranks errors of class or position.
    """
    score = inspection.score or 0
    if defective and inspection.verdict == "ok":
        return ErrorCase(sample, inspection, "defective, but passed as ok", 3 - score)
    if not defective and inspection.verdict == "defect":
        return ErrorCase(sample, inspection, "clean, but called defective", 2 + score)
    if inspection.verdict == "review":
        return ErrorCase(sample, inspection, f"sent to review: {inspection.reason}", 1)
    return None
