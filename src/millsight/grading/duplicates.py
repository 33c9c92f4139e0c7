"""Grouping of the detections that report one defect under several classes."""

from collections.abc import Iterable
from dataclasses import dataclass

from millsight.core.coils import CoilDefect, Span

_MIN_IOU = 0.5


@dataclass(slots=True)
class DefectGroup:
    """One physical defect. `along` covers all of its `defects`, which differ in class."""

    along: Span
    defects: list[CoilDefect]


def group_duplicates(defects: Iterable[CoilDefect]) -> list[DefectGroup]:
    """Group the `defects` of different classes that have nearly the same box, sorted by start."""
    groups: list[DefectGroup] = []
    open_groups: list[DefectGroup] = []
    for defect in sorted(defects, key=lambda defect: defect.along):
        start, end = defect.along
        open_groups = [group for group in open_groups if group.along[1] > start]
        for group in open_groups:
            if all(_is_duplicate(defect, other) for other in group.defects):
                group.defects.append(defect)
                group.along = group.along[0], max(group.along[1], end)
                break
        else:
            groups.append(DefectGroup(defect.along, [defect]))
            open_groups.append(groups[-1])
    return groups


def _is_duplicate(first: CoilDefect, second: CoilDefect) -> bool:
    if first.label == second.label or first.face != second.face:
        return False
    intersection = _get_overlap(first.along, second.along) * _get_overlap(
        first.across, second.across
    )
    union = _get_area(first) + _get_area(second) - intersection
    return intersection > _MIN_IOU * union


def _get_overlap(first: Span, second: Span) -> float:
    return max(min(first[1], second[1]) - max(first[0], second[0]), 0)


def _get_area(defect: CoilDefect) -> float:
    return (defect.along[1] - defect.along[0]) * (defect.across[1] - defect.across[0])
