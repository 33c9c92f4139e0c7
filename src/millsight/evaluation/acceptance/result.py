"""From the measurements and the limits to the result of an acceptance test."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, TypedDict

from millsight.evaluation.acceptance.evidence import MM_PER_M, Evidence, EvidenceMode
from millsight.evaluation.acceptance.limits import AcceptanceLimits, MetricName
from millsight.evaluation.acceptance.measurement import ALL_DEFECTS, Estimate, Measurement, Scope

ACCEPTANCE_FORMAT = 1
Outcome = Literal["pass", "fail", "inconclusive"]
_PIXEL_SIZE_BINS = (16, 32, 64, 128, 256, 512)
_OUTCOMES_WORST_FIRST: tuple[Outcome, ...] = ("fail", "inconclusive", "pass")
_NO_EVIDENCE: dict[MetricName, str] = {
    "detection": "the reference has no such defect",
    "classification": "no such defect was detected",
    "false_alarms_per_km": "no strip was inspected",
    "false_alarms_per_m2": "no strip was inspected",
    "false_alarm_rate": "no clean frame was inspected",
}


class Criterion(Estimate):
    metric: str
    scope: str
    """The class and sizes, or "" for all defects."""
    bound: Literal["min", "max"]
    limit: float
    result: Outcome
    reason: str


class SizeBin(TypedDict):
    size: str
    detection: Estimate
    detection_by_class: dict[str, Estimate]


class ConfusionCounts(TypedDict):
    labels: list[str]
    counts: list[list[int]]
    """The last column counts the misses, and the last row the false alarms."""


class ScopeEstimates(TypedDict):
    detection: Estimate
    classification: Estimate
    false_alarms_per_km: Estimate
    false_alarms_per_m2: Estimate


class AcceptanceResult(ScopeEstimates):
    format: int
    result: Outcome
    mode: EvidenceMode
    models: list[str]
    data_checksum: str
    coils: list[str]
    frames: int
    excluded_frames: dict[str, list[str]]
    metric: bool
    length: float
    uninspected: dict[str, float]
    criteria: list[Criterion]
    false_alarm_rate: Estimate
    by_class: dict[str, ScopeEstimates]
    by_size: list[SizeBin]
    confusion: ConfusionCounts
    class_map: dict[str, str]
    limits: dict[str, Any]
    notes: list[str]


class AcceptanceProtocol(AcceptanceResult):
    """The content of `acceptance.json`."""

    data: str
    time: str
    version: str


def build_acceptance_result(
    evidence: Evidence, measurement: Measurement, limits: AcceptanceLimits
) -> AcceptanceResult:
    """Return the `measurement` of `evidence` against `limits`, as `acceptance.json` holds it."""
    labels = [item.reference.label for item in measurement.outcomes]
    limits.validate_classes([*evidence.class_names, *labels])
    criteria = list(_check_limits(measurement, limits))
    notes = [*evidence.notes, *_list_notes(evidence, measurement)]
    if not criteria:
        notes.insert(0, "No limit on detection or false alarms was given, so nothing is accepted.")
    outcomes = {criterion["result"] for criterion in criteria} or {"inconclusive"}
    criteria += _check_validity(evidence, measurement, limits)
    outcomes |= {criterion["result"] for criterion in criteria}
    used_names = {*labels, *(item.label for strip in evidence.strips for item in strip.reports)}
    class_names = [name for name in evidence.class_names if name in used_names]
    class_names += sorted(used_names.difference(class_names))
    scale = MM_PER_M if evidence.is_metric else 1
    return {
        "format": ACCEPTANCE_FORMAT,
        "result": next(name for name in _OUTCOMES_WORST_FIRST if name in outcomes),
        "mode": evidence.mode,
        "models": evidence.model_ids,
        "data_checksum": evidence.data_checksum,
        "coils": [strip.coil.name for strip in evidence.strips if evidence.mode != "frames"],
        "frames": evidence.frame_count,
        "excluded_frames": evidence.excluded_frames,
        "metric": evidence.is_metric,
        "length": measurement.length / scale,
        "uninspected": {
            reason: length / scale for reason, length in measurement.uninspected_by_reason.items()
        },
        "criteria": criteria,
        **_estimate_metrics(measurement, ALL_DEFECTS),
        "false_alarm_rate": measurement.estimate_metric("false_alarm_rate"),
        "by_class": {name: _estimate_metrics(measurement, Scope(name)) for name in class_names},
        "by_size": _list_size_bins(measurement, limits, evidence.is_metric, class_names),
        "confusion": _build_confusion_matrix(measurement, class_names),
        "class_map": evidence.class_map,
        "limits": limits.model_dump(mode="json", by_alias=True, exclude_none=True),
        "notes": notes,
    }


def _estimate_metrics(measurement: Measurement, scope: Scope) -> ScopeEstimates:
    return ScopeEstimates(
        detection=measurement.estimate_metric("detection", scope),
        classification=measurement.estimate_metric("classification", scope),
        false_alarms_per_km=measurement.estimate_metric("false_alarms_per_km", scope),
        false_alarms_per_m2=measurement.estimate_metric("false_alarms_per_m2", scope),
    )


def _describe_scope(scope: Scope, unit: str = "mm") -> str:
    parts = [] if scope.class_name is None else [f"class {scope.class_name}"]
    if scope.max_size < math.inf:
        start = f"{scope.min_size:g} to " if scope.min_size else ""
        parts.append(f"{start}under {scope.max_size:g} {unit}")
    elif scope.min_size:
        parts.append(f"from {scope.min_size:g} {unit}")
    return ", ".join(parts)


def _check_limits(measurement: Measurement, limits: AcceptanceLimits) -> Iterator[Criterion]:
    scoped_limits = [(ALL_DEFECTS, limits.list_limits())]
    for entry in limits.limit:
        scope = Scope(entry.class_name, entry.min_size_mm or 0, entry.max_size_mm or math.inf)
        scoped_limits.append((scope, entry.list_limits()))
    for scope, limit_by_metric in scoped_limits:
        for metric, limit in limit_by_metric.items():
            estimate = measurement.estimate_metric(metric, scope)
            is_minimum = metric in ("detection", "classification")
            sign = 1 if is_minimum else -1
            result: Outcome = "pass"
            reason = ""
            if estimate["value"] is None or estimate["interval"] is None:
                result, reason = "inconclusive", _NO_EVIDENCE[metric]
            elif sign * estimate["value"] < sign * limit:
                result = "fail"
            elif (
                limits.basis == "interval"
                and sign * estimate["interval"][not is_minimum] < sign * limit
            ):
                result, reason = (
                    "inconclusive",
                    "too little evidence: the interval crosses the limit",
                )
            yield Criterion(
                **estimate,
                metric=metric,
                scope=_describe_scope(scope),
                bound="min" if is_minimum else "max",
                limit=limit,
                result=result,
                reason=reason,
            )


def _check_validity(
    evidence: Evidence, measurement: Measurement, limits: AcceptanceLimits
) -> list[Criterion]:
    """These criteria are part of every test."""

    def check_maximum(
        metric: str, count: int, value: float, limit: float, outcome: Outcome, reason: str
    ) -> Criterion:
        is_met = value <= limit
        return Criterion(
            metric=metric,
            scope="",
            count=count,
            total=0,
            value=value,
            interval=None,
            bound="max",
            limit=limit,
            result="pass" if is_met else outcome,
            reason="" if is_met else reason,
        )

    fraction = measurement.uninspected_length / measurement.length
    reason = "more than max_uninspected allows"
    criteria = [check_maximum("uninspected", 0, fraction, limits.max_uninspected, "fail", reason)]
    if evidence.mode != "list":
        count, limit = sum(map(len, evidence.excluded_frames.values())), limits.max_excluded_frames
        reason = "more than max_excluded_frames allows"
        criteria.append(
            check_maximum("excluded_frames", count, count, limit, "inconclusive", reason)
        )
    if count := sum(strip.coil.state != "finished" for strip in evidence.strips):
        reason = "the line did not see the whole coil, so its positions are not reliable"
        criteria.append(check_maximum("unfinished_coils", count, count, 0, "inconclusive", reason))
    return criteria


def _list_size_bins(
    measurement: Measurement, limits: AcceptanceLimits, is_metric: bool, class_names: list[str]
) -> list[SizeBin]:
    edges = sorted(set(limits.size_bins_mm if is_metric else _PIXEL_SIZE_BINS))
    return [
        {
            "size": _describe_scope(Scope(None, *sizes), "mm" if is_metric else "px") or "all",
            "detection": detection,
            "detection_by_class": {
                name: measurement.estimate_metric("detection", Scope(name, *sizes))
                for name in class_names
            },
        }
        for sizes in pairwise([0, *edges, math.inf])
        if (detection := measurement.estimate_metric("detection", Scope(None, *sizes)))["total"]
    ]


def _build_confusion_matrix(measurement: Measurement, class_names: list[str]) -> ConfusionCounts:
    pairs: Counter[tuple[str | None, str | None]] = Counter(
        (item.reference.label, item.report.label if item.report else None)
        for item in measurement.outcomes
    )
    pairs.update((None, item.label) for item in measurement.false_alarms)
    names = [*class_names, None]
    counts = [[pairs[reference, report] for report in names] for reference in names]
    return {"labels": class_names, "counts": counts}


def _list_notes(evidence: Evidence, measurement: Measurement) -> Iterator[str]:
    references = [item for strip in evidence.strips for item in strip.references]
    labels = {item.label for item in references}
    if names := ", ".join(sorted(labels.difference(evidence.class_names))):
        yield f"The model lacks these classes, so it cannot name them; see --class-map: {names}."
    if names := ", ".join(sorted(labels & evidence.harmless_names)):
        yield f"The model treats these classes as harmless, so they need not be found: {names}."
    outcomes = measurement.outcomes
    defective_frames = {item.reference.source for item in outcomes}
    if count := sum(item.source in defective_frames for item in measurement.false_alarms):
        yield (
            f"False alarms beside labelled defects, in the same frame: {count:,}. "
            "Check in defects.csv that those frames are labelled completely."
        )
    if count := sum(item.is_uninspected and not item.report for item in outcomes):
        yield f"Reference defects that count as missed in strip that was not inspected: {count:,}."
    if count := sum(item.reference.size is None for item in outcomes):
        yield f"Reference defects that have no size, and so are in no figure by size: {count:,}."
