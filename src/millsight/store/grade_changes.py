"""The log of the grades that the rules have given each coil."""

import sqlalchemy as sa

from millsight.core.coil_grading import CoilGrading
from millsight.store.schema.line import get_utc_now
from millsight.store.schema.station import grade_changes

_MAX_LOGGED_REASONS = 5


def log_grade_change(connection: sa.Connection, coil_id: int, grading: CoilGrading) -> None:
    """Log the grade and first reasons of `grading`, unless it is the last grade of `coil_id`."""
    query = sa.select(grade_changes.c.grade).filter_by(coil_id=coil_id)
    if connection.scalar(query.order_by(grade_changes.c.id.desc()).limit(1)) == grading.grade:
        return
    reasons = [reason.text for reason in grading.reasons[:_MAX_LOGGED_REASONS]]
    values = {"time": get_utc_now(), "coil_id": coil_id, "grade": grading.grade, "reasons": reasons}
    connection.execute(grade_changes.insert().values(values))
