"""The unreviewed uploads and defects from which the review queue is built."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from millsight.core.coil_grading import CoilGrading
from millsight.core.grading_rules import GradingRules
from millsight.core.records import UNKNOWN_LABEL
from millsight.store.images import ReviewPriority
from millsight.store.review_targets import ReviewObject, clip_to_crop, get_row_box
from millsight.store.schema.line import class_counts, coils, crops, defects, rules
from millsight.store.schema.station import images

MAX_CANDIDATE_COUNT = 1000
"""The limit of each query."""
_MAX_HELD_COIL_COUNT = 50


class UploadCandidate(NamedTuple):
    """An unreviewed upload. `size` is its width and height in pixels."""

    id: int
    size: tuple[int, int]
    detections: list[ReviewObject]
    priority: ReviewPriority


@dataclass(frozen=True)
class DefectCandidate:
    """An unreviewed defect. `crop_size` and `box` are in its crop's pixels."""

    id: int
    coil_id: int
    number: int
    model_id: str
    label: str
    score: float
    length_mm: float
    width_mm: float
    crop_size: tuple[int, int]
    box: list[float]


def list_upload_candidates(connection: sa.Connection) -> list[UploadCandidate]:
    """Return the unreviewed uploads of the highest priority."""
    query = (
        sa.select(*images.c["id", "priority", "priority_reason", "record"])
        .where(images.c.priority.is_not(None))
        .order_by(images.c.priority.desc(), images.c.id.desc())
        .limit(MAX_CANDIDATE_COUNT)
    )
    return [
        UploadCandidate(
            id=row.id,
            size=(row.record["width"], row.record["height"]),
            detections=row.record["defects"],
            priority=ReviewPriority(row.priority, row.priority_reason),
        )
        for row in connection.execute(query)
    ]


def list_defect_candidates(
    connection: sa.Connection, coil_id: int | None, required_numbers: Mapping[int, Collection[int]]
) -> list[DefectCandidate]:
    """Return unreviewed defects that have a crop.

    They are the first of the coil `coil_id`, or if that is None the newest and the strongest
    unknown ones of all coils. `required_numbers` adds defects, by their coil's id.
    """
    crop_columns = (side.label(f"crop_{side.name}") for side in crops.c["x0", "y0", "x1", "y1"])
    unreviewed = (
        sa.select(*crop_columns, *defects.c)
        .join_from(crops, defects)
        .where(defects.c.correction.is_(None))
    )
    if coil_id:
        queries = [unreviewed.where(defects.c.coil_id == coil_id).order_by(defects.c.number)]
    else:
        unknown_ids = (
            sa.select(defects.c.id)
            .filter_by(label=UNKNOWN_LABEL)
            .order_by(defects.c.score.desc())
            .limit(MAX_CANDIDATE_COUNT)
        )
        queries = [
            unreviewed.order_by(crops.c.defect_id.desc()),
            unreviewed.where(defects.c.id.in_(unknown_ids.correlate(None))),
        ]
    queries += [
        unreviewed.where(defects.c.coil_id == required_coil_id, defects.c.number.in_(numbers))
        for required_coil_id, numbers in required_numbers.items()
    ]
    rows_by_id = {
        row.id: row
        for query in queries
        for row in connection.execute(query.limit(MAX_CANDIDATE_COUNT))
    }
    return [
        DefectCandidate(
            id=row.id,
            coil_id=row.coil_id,
            number=row.number,
            model_id=row.model_id,
            label=row.label,
            score=row.score,
            length_mm=1000 * (row.along_to - row.along_from),
            width_mm=row.across_to - row.across_from,
            crop_size=(round(row.crop_x1 - row.crop_x0), round(row.crop_y1 - row.crop_y0)),
            box=clip_to_crop(
                (row.crop_x0, row.crop_y0, row.crop_x1, row.crop_y1), get_row_box(row)
            ),
        )
        for row in rows_by_id.values()
    ]


def load_held_gradings(connection: sa.Connection, coil_id: int | None) -> dict[int, CoilGrading]:
    """Return by id the grading of the coil `coil_id`, or if None of the latest unreleased coils."""
    condition = coils.c.id == coil_id if coil_id else coils.c.grade.in_(("hold", "reject"))
    query = sa.select(coils.c.id, coils.c.grading).where(condition).order_by(coils.c.id.desc())
    rows = connection.execute(query.limit(_MAX_HELD_COIL_COUNT))
    return {row.id: CoilGrading.model_validate(row.grading) for row in rows if row.grading}


def load_rules_by_coil(
    connection: sa.Connection, coil_ids: Collection[int]
) -> dict[int, GradingRules]:
    """Return the grading rules of each of `coil_ids` that has any."""
    query = sa.select(coils.c.id, rules.c.content).join(rules).where(coils.c.id.in_(coil_ids))
    return {row.id: GradingRules.model_validate(row.content) for row in connection.execute(query)}


def load_class_counts(
    connection: sa.Connection, coil_ids: Collection[int]
) -> dict[int, dict[str, int]]:
    """Return, for each of `coil_ids`, its number of defects by label."""
    counts: dict[int, dict[str, int]] = {coil_id: {} for coil_id in coil_ids}
    query = sa.select(class_counts).where(class_counts.c.coil_id.in_(coil_ids))
    for row in connection.execute(query):
        counts[row.coil_id][row.label] = row.defects
    return counts
