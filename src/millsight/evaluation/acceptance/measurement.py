"""The metrics of an acceptance test, for all defects or for a class and a range of sizes."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypedDict

from millsight.core.class_names import normalize_class_name
from millsight.core.coils import Span, compute_union_length
from millsight.evaluation.acceptance.evidence import Evidence, LocatedDefect, StripEvidence
from millsight.evaluation.acceptance.limits import MetricName
from millsight.evaluation.acceptance.matching import pair_defects
from millsight.evaluation.intervals import compute_count_interval, compute_proportion_interval

_MM_PER_KM = _MM2_PER_M2 = 1e6
# A coil's positions are rounded to 0.01 mm.
_ROUNDING_MARGIN = 0.011


class Estimate(TypedDict):
    count: int
    total: float
    """The number of trials, or the kilometres or square metres. 0 means no evidence."""
    value: float | None
    interval: list[float] | None


class Scope(NamedTuple):
    class_name: str | None = None
    min_size: float = 0
    max_size: float = math.inf

    def contains(self, defect: LocatedDefect) -> bool:
        """Whether `defect` has the class, and a size from `min_size` to below `max_size`."""
        name = self.class_name
        if name is not None and normalize_class_name(name) != normalize_class_name(defect.label):
            return False
        if defect.size is None:
            return (self.min_size, self.max_size) == (0, math.inf)
        return self.min_size <= defect.size < self.max_size


ALL_DEFECTS = Scope()


class ReferenceOutcome(NamedTuple):
    reference: LocatedDefect
    report: LocatedDefect | None
    is_uninspected: bool


class Measurement:
    """A reference defect in uninspected strip counts as missed, unless it was reported."""

    def __init__(self, evidence: Evidence) -> None:
        self.outcomes: list[ReferenceOutcome] = []
        self.false_alarms: list[LocatedDefect] = []
        self.length = self.uninspected_length = self.inspected_area = 0.0
        self.uninspected_by_reason: dict[str, float] = defaultdict(float)
        self._clean_frame_alarms: list[bool] = []
        self._evidence = evidence
        for strip in evidence.strips:
            self._add_strip(strip)

    def _add_strip(self, strip: StripEvidence) -> None:
        evidence, spans = self._evidence, strip.list_uninspected_spans()
        extents = [extent for extent, _ in spans]
        length, uninspected_length = (
            strip.section[1] - strip.section[0],
            compute_union_length(extents),
        )
        self.length += length
        self.uninspected_length += uninspected_length
        self.inspected_area += (length - uninspected_length) * strip.width * len(strip.coil.faces)
        for reason in dict.fromkeys(reason for _, reason in spans):
            members = (extent for extent, text in spans if text == reason)
            self.uninspected_by_reason[reason] += compute_union_length(members)
        is_uninspected = _build_overlap_test(extents)
        references = [
            item for item in strip.references if item.label not in evidence.harmless_names
        ]
        pairing = pair_defects(references, strip.reports, evidence.tolerance)
        self.false_alarms += pairing.false_alarms
        for reference, report in zip(references, pairing.matches, strict=True):
            is_unseen = reference.face not in (None, *strip.coil.faces)
            is_unseen |= is_uninspected((reference.box[1], reference.box[3]))
            self.outcomes.append(ReferenceOutcome(reference, report, is_unseen))
        has_report = _build_overlap_test([(item.box[1], item.box[3]) for item in strip.reports])
        self._clean_frame_alarms += [
            has_report(frame)
            for frame in strip.clean_frames
            if has_report(frame) or not is_uninspected(frame)
        ]

    def estimate_metric(self, metric: MetricName, scope: Scope = ALL_DEFECTS) -> Estimate:
        """Return `metric` for the defects in `scope`."""
        if metric == "false_alarm_rate":
            alarms = self._clean_frame_alarms
            return _estimate_proportion(alarms, range(len(alarms)))
        if metric in ("detection", "classification"):
            outcomes = [item for item in self.outcomes if scope.contains(item.reference)]
            successes = [item.report is not None for item in outcomes]
            if metric == "classification":
                successes = [
                    item.report.label == item.reference.label for item in outcomes if item.report
                ]
                outcomes = [item for item in outcomes if item.report]
            return _estimate_proportion(successes, [item.reference.cluster for item in outcomes])
        exposure = self.inspected_area / _MM2_PER_M2
        if metric == "false_alarms_per_km":
            exposure = (self.length - self.uninspected_length) / _MM_PER_KM
        clusters = [item.cluster for item in self.false_alarms if scope.contains(item)]
        if not self._evidence.is_metric or exposure < 1e-9:
            return Estimate(count=len(clusters), total=0, value=None, interval=None)
        interval = [bound / exposure for bound in compute_count_interval(clusters)]
        value = len(clusters) / exposure
        return Estimate(count=len(clusters), total=exposure, value=value, interval=interval)


def _estimate_proportion(successes: Sequence[bool], clusters: Sequence[Hashable]) -> Estimate:
    count, total = sum(successes), len(successes)
    if not total:
        return Estimate(count=0, total=0, value=None, interval=None)
    interval = list(compute_proportion_interval(successes, clusters))
    return Estimate(count=count, total=total, value=count / total, interval=interval)


def _build_overlap_test(spans: Sequence[Span]) -> Callable[[Span], bool]:
    """Return a function that says whether a span overlaps any of `spans`."""
    ordered = sorted(spans)
    max_ends = list(accumulate((end for _, end in ordered), max))

    def overlaps(span: Span) -> bool:
        count = bisect_left(ordered, (span[1] - _ROUNDING_MARGIN,))
        return count > 0 and max_ends[count - 1] > span[0] + _ROUNDING_MARGIN

    return overlaps
