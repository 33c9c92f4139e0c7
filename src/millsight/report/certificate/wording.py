"""What a certificate states about a coil and its limits."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from millsight.core.coil_grading import ReasonKind
from millsight.core.coils import Coil, Span, compute_union_length, format_length
from millsight.core.grading_rules import Grade, GradingRule, GradingRules
from millsight.core.plant_messages import is_simulated


@dataclass(frozen=True)
class CertificateContent:
    """`coil` has its reviews and override applied, and `issued` is in the zone of all times."""

    coil: Coil
    rules: GradingRules
    rules_grade: Grade | None
    """The grade without an override. None if it is missing, or lacks a review."""
    shipped_span: Span
    issuer: str
    issued: datetime
    started: datetime | None


class CertificateStatus(StrEnum):
    """Only `CONFORMING` and `PARTLY_INSPECTED` state conformity."""

    CONFORMING = "conforming"
    PARTLY_INSPECTED = "partly_inspected"
    CONCESSION = "concession"
    HELD = "held"
    REJECTED = "rejected"
    INCOMPLETE = "incomplete"
    UNGRADED = "ungraded"
    SIMULATED = "simulated"


class Statement(NamedTuple):
    status: CertificateStatus
    headline: str
    text: str

    @property
    def is_released(self) -> bool:
        return self.status in _RELEASED_STATUSES


class Limit(NamedTuple):
    name: str
    text: str
    result: str
    defect_ids: list[int]
    """The defects that exceed it."""


_RELEASED_STATUSES = (
    CertificateStatus.CONFORMING,
    CertificateStatus.PARTLY_INSPECTED,
    CertificateStatus.CONCESSION,
)
_INCONCLUSIVE_KINDS = (ReasonKind.UNFINISHED, ReasonKind.EMPTY, ReasonKind.LINE_HOLD)
_NO_CERTIFICATE = "This document is not a certificate."
_MIN_SIZE_TEXTS = {
    "min_length_mm": "at least {:,.10g} mm long",
    "min_width_mm": "at least {:,.10g} mm wide",
    "min_area_mm2": "with a bounding box of at least {:,.10g} mm²",
    "min_mask_area_mm2": "with an area of at least {:,.10g} mm²",
    "min_score": "with a detection score of at least {:,.10g}",
}


def build_statement(content: CertificateContent) -> Statement:
    """Return the result that the certificate for `content` states."""
    coil, status = content.coil, CertificateStatus
    start, end = content.shipped_span
    uninspected_length = compute_uninspected_length(content)
    if is_simulated(coil.details):
        text = f"The strip was simulated, and no real coil was inspected. {_NO_CERTIFICATE}"
        return Statement(status.SIMULATED, "Simulated", text)
    if coil.grade == "reject":
        return Statement(status.REJECTED, "Rejected", f"The coil is rejected. {_NO_CERTIFICATE}")
    if coil.state != "finished":
        cause = "is still running" if coil.state == "running" else "was interrupted"
        text = f"Inspection {cause}, and does not cover the coil from head to tail."
        grade = f" The coil's grade is {coil.grade}." if coil.grade else ""
        return Statement(
            status.INCOMPLETE, "Inspection incomplete", f"{text}{grade} {_NO_CERTIFICATE}"
        )
    if coil.grade == "hold":
        text = f"The coil is held for a decision, and is not released. {_NO_CERTIFICATE}"
        return Statement(status.HELD, "On hold", text)
    if content.rules_grade is None:
        text = f"The coil's latest findings have not been graded yet. {_NO_CERTIFICATE}"
        return Statement(status.UNGRADED, "Not graded", text)
    if content.rules_grade != "release":
        text = (
            f"The limits below give this coil the grade {content.rules_grade}. "
            "A person has released it with the deviations listed under Findings."
        )
        return Statement(status.CONCESSION, "Released by concession", text)
    if uninspected_length >= end - start:
        text = f"No length of the coil was inspected in full. {_NO_CERTIFICATE}"
        return Statement(status.INCOMPLETE, "Not inspected", text)
    text = (
        f"Automatic optical inspection of {describe_faces(coil)} found the coil within the limits"
    )
    if (start, end) != (0, coil.length):
        text += f" below, from {format_length(start, coil.metric)} to "
        text += f"{format_length(end, coil.metric)} from its head. The rest is scrap."
    else:
        text += " below."
    if uninspected_length:
        text += (
            f" This excludes {format_length(uninspected_length, coil.metric)} that was not "
            "inspected, and about which nothing is stated."
        )
        return Statement(status.PARTLY_INSPECTED, "Released: the inspected length conforms", text)
    return Statement(status.CONFORMING, "Released: conforms to the limits", text)


def compute_uninspected_length(content: CertificateContent) -> float:
    """Return the length of the shipped span of `content` that was not inspected in full."""
    start, end = content.shipped_span
    return compute_union_length(
        (max(span.along[0], start), min(span.along[1], end)) for span in content.coil.uninspected
    )


def describe_faces(coil: Coil) -> str:
    """Return which faces of `coil` have cameras."""
    return "both faces" if len(coil.faces) > 1 else f"the {coil.faces[0]} face only"


def list_limits(content: CertificateContent) -> list[Limit]:
    """Return every limit of the rules of `content`, with its result."""
    rules, grading = content.rules, content.coil.grading
    reasons = grading.reasons if grading else []
    is_conclusive = content.rules_grade and not any(
        reason.kind in _INCONCLUSIVE_KINDS for reason in reasons
    )

    def build_limit(name: str, text: str, kind: ReasonKind) -> Limit:
        for reason in reasons:
            if reason.kind is kind and (kind is not ReasonKind.RULE or reason.rule == name):
                return Limit(name, text, f"exceeded: {reason.grade}", reason.defects)
        return Limit(name, text, "met" if is_conclusive else "not established", [])

    limits = [
        build_limit(rule.name, _describe_rule(rule, rules), ReasonKind.RULE) for rule in rules.rule
    ]
    other_text = "Allowed." if rules.other_classes == "release" else "None allowed."
    if rules.accepted_classes:
        other_text += f" Accepted classes: {', '.join(rules.accepted_classes)}."
    if rules.other_classes != "release" and any(rule.classes for rule in rules.rule):
        other_text += " Applies wherever no limit above names the class."
    other_name = "Other defects" if rules.rule or rules.accepted_classes else "Defects"
    uninspected_text = "None allowed."
    if rules.uninspected == "release":
        uninspected_text = "Allowed."
    elif rules.uninspected_allowed_m:
        uninspected_text = f"Less than {rules.uninspected_allowed_m:,.10g} m in total."
    return [
        *limits,
        build_limit(other_name, other_text, ReasonKind.OTHER_CLASSES),
        build_limit("Uninspected strip", uninspected_text, ReasonKind.UNINSPECTED),
    ]


def describe_scrap(content: CertificateContent) -> str | None:
    """Return the parts of the coil of `content` to which no limit applies, if there are any."""
    coil, (start, end) = content.coil, content.shipped_span
    parts = [
        f"{format_length(length, coil.metric)} at the {name}"
        for name, length in (("head", start), ("tail", coil.length - end))
        if length > 0
    ]
    if content.rules.trim_edge_mm:
        parts.append(f"{content.rules.trim_edge_mm:,.10g} mm at each edge")
    return f"Scrap, to which no limit applies: {', '.join(parts)}." if parts else None


def _describe_rule(rule: GradingRule, rules: GradingRules) -> str:
    subject = "any class"
    if rule.classes:
        subject = ", ".join(rule.classes)
    elif rules.accepted_classes and not rule.periodic:
        subject = "any class that is not accepted"
    conditions = [subject]
    if rule.face:
        conditions.append(f"on the {rule.face} face")
    if rule.zone:
        relation = "within" if rule.zone == "edge" else "more than"
        preposition = "of an edge" if rule.zone == "edge" else "from the edges"
        conditions.append(f"{relation} {rules.edge_zone_mm:,.10g} mm {preposition}")
    if rule.periodic:
        conditions.append("repeating at a constant pitch")
    for name, template in _MIN_SIZE_TEXTS.items():
        if value := getattr(rule, name):
            conditions.append(template.format(value))
    scope = "in the coil"
    if rule.per_m or rule.per_m2:
        scope = f"in any {rule.per_m:,.10g} m" if rule.per_m else f"in any {rule.per_m2:,.10g} m²"
    allowance = f"At most {rule.more_than:,} {scope}" if rule.more_than else "None allowed"
    return f"{allowance}: {'; '.join(conditions)}."
