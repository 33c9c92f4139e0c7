"""A coil's gradings, reviews and overrides in order of time, and the version that they give it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.core.grading_rules import Grade
from millsight.store.coils import UnknownCoilError
from millsight.store.defect_corrections import DefectAction, DefectChange
from millsight.store.overrides import SYSTEM_USERNAME, GradeOverride, list_overrides
from millsight.store.queries import build_stalled_condition
from millsight.store.request_errors import compute_version
from millsight.store.reviews import StoredReview
from millsight.store.schema.line import coils, defects
from millsight.store.schema.station import grade_changes, overrides, reviews

_MAX_LISTED_REVIEWS = 500


class CoilEventKind(StrEnum):
    """`UNDO` reverts a review."""

    GRADING = "grading"
    REVIEW = "review"
    UNDO = "undo"
    OVERRIDE = "override"


@dataclass(frozen=True)
class CoilEvent:
    """An entry of a coil's history. A grading has `grade` and `reasons`."""

    kind: CoilEventKind
    time: datetime
    who: str
    can_undo: bool = False
    grade: Grade | None = None
    reasons: Sequence[str] = ()
    review: StoredReview | None = None
    override: GradeOverride | None = None


class CoilStatus(NamedTuple):
    """`version` changes with anything that a decision on the coil could depend on."""

    version: str
    stalled: bool
    regrade_pending: bool


def lock_coil(connection: sa.Connection, coil_id: int) -> None:
    """Serialise this transaction with others that grade or override the coil `coil_id`."""
    connection.execute(sa.select(coils.c.id).filter_by(id=coil_id).with_for_update(key_share=True))


def load_coil_status(connection: sa.Connection, coil_id: int) -> CoilStatus:
    """Return the status of the coil `coil_id`, or raise `UnknownCoilError`."""
    last_override_id = sa.select(sa.func.max(overrides.c.id)).filter_by(coil_id=coil_id)
    coil_row = connection.execute(
        sa.select(
            *coils.c["state", "length", "coverage", "defect_count"],
            sa.cast(coils.c.grading, sa.Text),
            last_override_id.scalar_subquery(),
            build_stalled_condition().label("stalled"),
        ).where(coils.c.id == coil_id)
    ).first()
    if coil_row is None:
        raise UnknownCoilError(f"the store has no coil number {coil_id}")
    review_counts = connection.execute(
        sa.select(
            sa.func.count(reviews.c.id).label("review_count"),
            sa.func.count(reviews.c.undo_time).label("undo_count"),
            sa.func.count(sa.case((reviews.c.grade_due, 1))).label("pending_count"),
        )
        .join_from(reviews, defects)
        .where(defects.c.coil_id == coil_id)
    ).one()
    return CoilStatus(
        version=compute_version(*coil_row, *review_counts),
        stalled=bool(coil_row.stalled),
        regrade_pending=coil_row.state != "running" and review_counts.pending_count > 0,
    )


def list_coil_events(connection: sa.Connection, coil_id: int) -> list[CoilEvent]:
    """Return the history of the coil `coil_id`, newest first, with its latest 500 reviews."""
    events = []
    review_query = (
        sa.select(reviews, defects.c.number, defects.c.label)
        .join(defects)
        .where(defects.c.coil_id == coil_id)
        .order_by(reviews.c.id.desc())
        .limit(_MAX_LISTED_REVIEWS)
    )
    for row in reversed(connection.execute(review_query).all()):
        review = StoredReview.from_row(row)
        can_undo = review.can_undo
        review = replace(review, changes=review.changes or [_infer_change(row)])
        events.append(CoilEvent(CoilEventKind.REVIEW, row.time, row.who, can_undo, review=review))
        if row.undo_time:
            events.append(
                CoilEvent(CoilEventKind.UNDO, row.undo_time, row.undo_username, review=review)
            )
    grade_query = sa.select(grade_changes).filter_by(coil_id=coil_id).order_by(grade_changes.c.id)
    events += [
        CoilEvent(
            CoilEventKind.GRADING, row.time, SYSTEM_USERNAME, grade=row.grade, reasons=row.reasons
        )
        for row in connection.execute(grade_query)
    ]
    coil_overrides = list_overrides(connection, coil_id)
    for override in coil_overrides:
        can_undo = override is coil_overrides[-1] and override.grade is not None
        events.append(
            CoilEvent(
                CoilEventKind.OVERRIDE, override.time, override.who, can_undo, override=override
            )
        )
    return sorted(events, key=lambda event: event.time)[::-1]


def _infer_change(row: Any) -> DefectChange:
    """What a review without stored `changes` did to its own defect."""
    labels_by_number = {entry.get("defect"): entry["label"] for entry in row.objects or ()}
    label = labels_by_number.get(row.number, row.label)
    if row.objects is None:
        action = DefectAction.SET_ASIDE
    elif row.number not in labels_by_number:
        action = DefectAction.DISMISSED
    else:
        action = DefectAction.CONFIRMED if label == row.label else DefectAction.RELABELLED
    return DefectChange(
        defect_id=row.defect_id,
        number=row.number,
        action=action,
        label=label,
        previous_label=row.label,
    )
