"""Grading of a coil by its defects and its uninspected spans."""

import heapq
import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from millsight.core.coil_grading import CoilGrading, GradeReason, PeriodicSeries, ReasonKind
from millsight.core.coils import Coil, CoilDefect, Span, compute_union_length, format_length
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import GRADES, Grade, GradingRules
from millsight.grading.cut_plan import RuleViolation, plan_cut
from millsight.grading.duplicates import DefectGroup, group_duplicates
from millsight.grading.periodic import find_periodic_series
from millsight.grading.rules import select_matching_defects, select_unexcused_defects

_MAX_LISTED_CAUSES = 3


class _LocatedReason(NamedTuple):
    reason: GradeReason
    violations: Sequence[RuleViolation]


def grade_coil(coil: Coil, rules: GradingRules) -> Coil:
    """Return a copy of `coil` whose `grading` is the result of applying `rules`."""
    periodic = find_periodic_series(coil)
    located_reasons = _find_reasons(coil, rules, periodic)
    reasons = [located.reason for located in located_reasons]
    reasons.sort(key=lambda reason: -GRADES.index(reason.grade))
    violations = [violation for located in located_reasons for violation in located.violations]
    grading = CoilGrading(
        grade=reasons[0].grade if reasons else "release",
        reasons=reasons,
        cut=plan_cut(violations, get_shipped_span(coil, rules), coil.metric),
        periodic=periodic,
        rules=rules,
    )
    return replace(coil, grading=grading)


def find_violations(coil: Coil, rules: GradingRules) -> list[RuleViolation]:
    """Return what a piece of `coil`, within its shipped span, must avoid to meet `rules`."""
    periodic = find_periodic_series(coil) if any(rule.periodic for rule in rules.rule) else []
    located_reasons = _find_reasons(coil, rules, periodic)
    return [violation for located in located_reasons for violation in located.violations]


def get_shipped_span(coil: Coil, rules: GradingRules) -> Span:
    """Return the part of `coil` that is left by the trims of `rules`, and by its welds."""
    welds = coil.details.get("welds", {})
    head_length = max(rules.trim_head_m, welds.get("head", 0))
    return head_length, coil.length - max(rules.trim_tail_m, welds.get("tail", 0))


def _find_reasons(
    coil: Coil, rules: GradingRules, periodic: Sequence[PeriodicSeries]
) -> list[_LocatedReason]:
    if rules.needs_metric_units and not coil.metric:
        raise ConfigError(
            f"the rules {rules.name!r} have limits in metres or millimetres, but coil {coil.name} "
            "was measured in pixels: give pixel_mm in line.toml"
        )
    shipped_span = get_shipped_span(coil, rules)
    periodic_ids = {defect_id for series in periodic for defect_id in series.defects}
    defects = [
        defect
        for defect in coil.defects
        if _is_outside_trim(defect, shipped_span, rules.trim_edge_mm)
    ]
    return [
        *_find_rule_reasons(coil, defects, rules, periodic_ids),
        *_find_other_class_reasons(defects, rules),
        *_find_uninspected_reasons(coil, shipped_span, rules),
        *_find_whole_coil_reasons(coil, shipped_span, rules),
    ]


def _build_reason(
    rule: str,
    grade: Grade,
    text: str,
    violations: Sequence[RuleViolation] = (),
    defect_ids: Sequence[int] = (),
) -> _LocatedReason:
    reason = GradeReason(rule=str(rule), grade=grade, text=text, defects=list(defect_ids))
    return _LocatedReason(reason, violations)


def _is_outside_trim(defect: CoilDefect, shipped_span: Span, trim_edge_mm: float) -> bool:
    if defect.along[1] < shipped_span[0] or defect.along[0] > shipped_span[1]:
        return False
    if not 0 < 2 * trim_edge_mm < defect.strip_width:
        return True  # A trim that leaves no strip is a configuration error, and excuses nothing.
    left, right = defect.across
    return right > trim_edge_mm and left < defect.strip_width - trim_edge_mm


def _find_rule_reasons(
    coil: Coil, defects: Sequence[CoilDefect], rules: GradingRules, periodic_ids: Set[int]
) -> Iterator[_LocatedReason]:
    mm_per_column, m_per_row = coil.details.get("scale") or (0, 0)
    pixel_area_mm2 = 1000 * mm_per_column * m_per_row
    for rule in rules.rule:
        matching = select_matching_defects(defects, rule, rules, periodic_ids, pixel_area_mm2)
        groups = group_duplicates(matching)
        window_length = rule.per_m or math.inf
        if rule.per_m2 and coil.width:
            window_length = 1000 * rule.per_m2 / coil.width
        violations, indices = _find_count_violations(groups, rule.more_than, window_length)
        if not violations:
            continue
        limit = f"{rule.more_than:,} allowed"
        if rule.per_m:
            limit += f" per {rule.per_m:g} m"
        elif rule.per_m2:
            limit += f" per {rule.per_m2:g} m²"
        start = format_length(min(violations[0]), coil.metric)
        text = f"{rule.name}: {_format_defect_count(len(indices))} ({limit}), from {start}"
        defect_ids = sorted(defect.id for index in indices for defect in groups[index].defects)
        yield _build_reason(rule.name, rule.grade, text, violations, defect_ids)


def _find_count_violations(
    groups: Sequence[DefectGroup], max_count: int, window_length: float
) -> tuple[list[RuleViolation], list[int]]:
    """Find where a sliding window touches more than `max_count` of the sorted `groups`.

    Returns the violations, and the indices of the groups that cause them.
    """
    violations = []
    violating_indices: set[int] = set()
    # A heap of the ends and indices of the `max_count + 1` groups that end last.
    latest_ends: list[tuple[float, int]] = []
    pending_indices: set[int] = set()
    for index, group in enumerate(groups):
        start, end = group.along
        heapq.heappush(latest_ends, (end, index))
        pending_indices.add(index)
        if len(latest_ends) > max_count + 1:
            pending_indices.discard(heapq.heappop(latest_ends)[1])
        earliest_end = latest_ends[0][0]
        if len(latest_ends) > max_count and start - earliest_end < window_length:
            violations.append(RuleViolation(start, earliest_end))
            violating_indices |= pending_indices | {index}
            pending_indices.clear()
    return violations, list(violating_indices)


def _find_other_class_reasons(
    defects: Sequence[CoilDefect], rules: GradingRules
) -> Iterator[_LocatedReason]:
    if rules.other_classes == "release":
        return
    if unexcused := select_unexcused_defects(defects, rules):
        labels = ", ".join(sorted({defect.label for defect in unexcused}))
        yield _build_reason(
            ReasonKind.OTHER_CLASSES,
            rules.other_classes,
            f"{_format_defect_count(len(unexcused))} that no rule allows: {labels}",
            [RuleViolation(*defect.along) for defect in unexcused],
            [defect.id for defect in unexcused],
        )


def _find_uninspected_reasons(
    coil: Coil, shipped_span: Span, rules: GradingRules
) -> Iterator[_LocatedReason]:
    start, end = shipped_span
    if coil.state != "finished":
        text = "inspection did not run from head to tail"
        # An interrupted coil's positions are uncertain, so a cut by them could ship a defect.
        violations = [RuleViolation(start, end)] if coil.state == "interrupted" else []
        yield _build_reason(ReasonKind.UNFINISHED, "hold", text, violations)
    elif end <= start:
        yield _build_reason(ReasonKind.EMPTY, "hold", "no inspected length is left to ship")
    spans = [span for span in coil.uninspected if span.along[1] > start and span.along[0] < end]
    clipped_spans = [(max(span.along[0], start), min(span.along[1], end)) for span in spans]
    total_length = compute_union_length(clipped_spans)
    if not spans or total_length < rules.uninspected_allowed_m or rules.uninspected == "release":
        return
    causes = list(dict.fromkeys(span.reason for span in spans))
    if len(causes) > _MAX_LISTED_CAUSES:
        causes[_MAX_LISTED_CAUSES:] = ["and more"]
    text = f"{format_length(total_length, coil.metric)} not inspected: {'; '.join(causes)}"
    violations = [RuleViolation(*span) for span in clipped_spans]
    yield _build_reason(ReasonKind.UNINSPECTED, rules.uninspected, text, violations)


def _find_whole_coil_reasons(
    coil: Coil, shipped_span: Span, rules: GradingRules
) -> Iterator[_LocatedReason]:
    """Find the reasons that apply to every part of the coil, so that no good length is left."""
    violations = [RuleViolation(*shipped_span)]
    for hold in coil.details.get("holds", ()):
        yield _build_reason(hold["code"], "hold", hold["text"], violations)
    if rules.trim_edge_mm and 2 * rules.trim_edge_mm >= coil.width:
        text = (
            f"trim_edge_mm = {rules.trim_edge_mm:g} on each side leaves nothing "
            f"of the strip's width of {coil.width:g} mm"
        )
        yield _build_reason(ReasonKind.EDGE_TRIM, "hold", text, violations)


def _format_defect_count(count: int) -> str:
    return "1 defect" if count == 1 else f"{count:,} defects"
