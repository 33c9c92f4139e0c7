"""Warnings about a trained image model's misses and false alarms on validation data."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from millsight.core.class_names import normalize_class_name
from millsight.core.records import Inspection
from millsight.datasets.types import Sample
from millsight.evaluation.false_alarms import explain_unmet_rate
from millsight.runtime.manifest import DefectClass

_MISS_RATE_WARNING_LEVEL = 0.1
_MAX_NAMED_IMAGES = 5
_MAX_NAMED_REASONS = 3


def explain_misses(miss_rate: float | None) -> list[str]:
    """Return a warning if `miss_rate`, the fraction of defective images passed, is high or None."""
    if miss_rate is None:
        return ["There were no defects to validate on, so accuracy is unmeasured."]
    if miss_rate > _MISS_RATE_WARNING_LEVEL:
        return [
            f"{miss_rate:.1%} of defective validation images pass as ok. "
            "Train for longer, or on more defects, before you rely on this model."
        ]
    return []


def explain_false_alarms(
    samples: Sequence[Sample],
    inspections: Sequence[Inspection],
    classes: Sequence[DefectClass],
    target_rate: float,
) -> list[str]:
    """Return why the false-alarm rate is not met, or cannot be shown, on validation data.

    Args:
        samples: The validation images. Those with only harmless defects count as clean.
        inspections: The model's records for `samples`.
        classes: The model's classes.
        target_rate: The requested fraction of clean images that may be other than "ok".
    """
    harmless_keys = {normalize_class_name(entry.name) for entry in classes if entry.harmless}
    group_by_source = {
        sample.path.as_posix(): sample.group
        for sample in samples
        if set(map(normalize_class_name, sample.labels)) <= harmless_keys
    }
    clean_records = [record for record in inspections if record.source in group_by_source]
    is_in_review = np.array([record.verdict == "review" for record in clean_records], bool)
    groups = [group_by_source[record.source] for record in clean_records]
    warnings = []
    if explanation := explain_unmet_rate(is_in_review, groups, target_rate):
        warnings.append(explanation)
    alarms = [record for record in clean_records if record.verdict != "ok"]
    if len(alarms) > target_rate * len(clean_records):
        warnings.append(
            f"{len(alarms) / len(clean_records):.1%} of clean validation images are not ok, where "
            f"{100 * target_rate:g} % was asked for: {'; '.join(_list_alarm_causes(alarms))}."
        )
    return warnings


def _list_alarm_causes(alarms: list[Inspection]) -> list[str]:
    review_reasons = Counter(record.reason for record in alarms if record.verdict == "review")
    causes = [
        f"{count} in review ({reason})"
        for reason, count in review_reasons.most_common(_MAX_NAMED_REASONS)
    ]
    defective = [record for record in alarms if record.verdict == "defect"]
    if defective:
        defective.sort(key=lambda record: -(record.score or 0))
        names = ", ".join(Path(record.source).name for record in defective[:_MAX_NAMED_IMAGES])
        causes.append(
            f"{len(defective)} called defective, which a higher threshold would clear only "
            f"by missing more defects (check the labels of {names})"
        )
    return causes
