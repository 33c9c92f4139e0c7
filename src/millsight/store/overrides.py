"""Grades that people set in place of the rules'."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa

from millsight.core.coil_grading import CoilGrading, GradeReason
from millsight.core.coils import Coil
from millsight.core.grading_rules import GRADES, Grade
from millsight.core.plant_messages import build_grade_message
from millsight.store.outbox import enqueue_messages
from millsight.store.schema.line import PendingStep, class_counts, coils, get_utc_now
from millsight.store.schema.station import overrides

SYSTEM_USERNAME = "Millsight"
"""`who` of what no person did, such as the row that suspends an override."""
_LATEST_GRADE = (
    sa.select(overrides.c.grade)
    .where(overrides.c.coil_id == coils.c.id)
    .order_by(overrides.c.id.desc())
    .limit(1)
    .scalar_subquery()
)
# The line clears `coils.grade` when it appends to a coil, and no release covers the new strip.
ACTIVE_OVERRIDE = sa.case(
    (coils.c.grade.is_(None), sa.func.nullif(_LATEST_GRADE, "release")), else_=_LATEST_GRADE
)
"""For a query on coils: the grade of the override that applies, or NULL."""
EFFECTIVE_GRADE = sa.func.coalesce(ACTIVE_OVERRIDE, coils.c.grade)


@dataclass(frozen=True)
class GradeOverride:
    """The field names are those of `coil.json` and of the grade message."""

    time: datetime
    who: str
    grade: Grade | None
    """None returns the coil to its rules."""
    by_rules: Grade | None
    """The rules' grade at `time`."""
    why: str
    suspension: bool
    """Whether new evidence, and no person, ended the previous override."""


def get_active_override(connection: sa.Connection, coil_id: int) -> Grade | None:
    """Return the grade of the override that applies to the coil `coil_id`, if any."""
    return connection.scalar(
        sa.select(ACTIVE_OVERRIDE).select_from(coils).where(coils.c.id == coil_id)
    )


def list_overrides(connection: sa.Connection, coil_id: int) -> list[GradeOverride]:
    """Return the overrides of the coil `coil_id`, oldest first."""
    columns = overrides.c["time", "who", "grade", "by_rules", "why"]
    query = sa.select(*columns).where(overrides.c.coil_id == coil_id).order_by(overrides.c.id)
    return [
        GradeOverride(**row._asdict(), suspension=row.grade is None and row.who == SYSTEM_USERNAME)
        for row in connection.execute(query)
    ]


def override_grade(
    connection: sa.Connection, coil: Coil, grade: Grade | None, username: str, reason: str
) -> None:
    """Store that `username` set `coil` to `grade` for `reason`, and queue the grade message.

    A `grade` of None returns the coil to its rules.
    """
    _insert_override(connection, coil, grade, username, reason)
    enqueue_grade(connection, coil)


def enqueue_grade(connection: sa.Connection, coil: Coil) -> None:
    """Queue the effective grade of `coil` for its line's receivers, with its latest override.

    The line then also writes the coil's files again.
    """
    is_written = (coils.c.id == coil.id) & coils.c.pending.is_(None) & coils.c.grade.is_not(None)
    connection.execute(coils.update().where(is_written).values(pending=PendingStep.WRITE.value))
    defect_count = connection.scalar(sa.select(coils.c.defect_count).filter_by(id=coil.id))
    message = build_grade_message(coil) | {"defects": defect_count}
    if history := list_overrides(connection, coil.id):
        override_fields = asdict(history[-1])
        del override_fields["time"]
        message |= {"grade": history[-1].grade or coil.grade, "override": override_fields}
    enqueue_messages(connection, coil.line, coil.details.get("receivers", ()), [message])


def suspend_outdated_override(connection: sa.Connection, coil: Coil) -> bool:
    """Suspend an override of `coil` that is more lenient than new evidence. Returns if it did.

    Call it before `coil.grading` replaces the stored grading, with which it is compared.
    """
    assert coil.grading
    stored_grading = connection.scalar(
        sa.select(coils.c.grading).filter_by(id=coil.id).with_for_update(key_share=True)
    )
    grade = connection.scalar(sa.select(_LATEST_GRADE).select_from(coils).filter_by(id=coil.id))
    if grade is None or GRADES.index(coil.grading.grade) <= GRADES.index(grade):
        return False
    if stored_grading is None:
        cause = "the line added strip or defects to the coil"
    elif reason := _find_new_evidence(
        connection, coil, CoilGrading.model_validate(stored_grading), GRADES.index(grade)
    ):
        cause = reason.text
    else:
        return False
    explanation = f"the override to {grade} is suspended: {cause}"
    _insert_override(connection, coil, None, SYSTEM_USERNAME, explanation)
    return True


def _find_new_evidence(
    connection: sa.Connection, coil: Coil, previous_grading: CoilGrading, min_severity: int
) -> GradeReason | None:
    """A reason above `min_severity` that has evidence which `previous_grading` lacked."""
    assert coil.grading
    previous_severities = {
        key: GRADES.index(reason.grade)
        for reason in reversed(previous_grading.reasons)  # The most severe is first.
        for key in _get_evidence_keys(reason)
    }
    count_query = sa.select(class_counts.c.label, class_counts.c.defects).filter_by(coil_id=coil.id)
    previous_counts = Counter({row.label: row.defects for row in connection.execute(count_query)})
    added_labels = Counter(defect.label for defect in coil.defects) - previous_counts
    ids_with_added_label = {defect.id for defect in coil.defects if defect.label in added_labels}
    for reason in coil.grading.reasons:
        severity = GRADES.index(reason.grade)
        if severity > min_severity and any(
            key in ids_with_added_label or severity > previous_severities.get(key, 0)
            for key in _get_evidence_keys(reason)
        ):
            return reason
    return None


def _get_evidence_keys(reason: GradeReason) -> Sequence[int | str]:
    """The ids of its defects, or its rule's name if it has none."""
    return reason.defects or (reason.rule,)


def _insert_override(
    connection: sa.Connection, coil: Coil, grade: Grade | None, username: str, reason: str
) -> None:
    values = {"who": username, "why": reason, "grade": grade, "by_rules": coil.grade}
    connection.execute(overrides.insert().values(coil_id=coil.id, time=get_utc_now(), **values))
