"""Ended coils that have yet to be graded or written, and the earlier coils to compare them with."""

from typing import NamedTuple

import sqlalchemy as sa

from millsight.core.coil_details import CoilDetails
from millsight.core.coils import Coil
from millsight.store.overrides import ACTIVE_OVERRIDE, EFFECTIVE_GRADE
from millsight.store.runs import COIL_RUN_ID
from millsight.store.schema.line import PendingStep, coils, runs

_MIN_REFERENCE_COVERAGE = 0.9


class PendingCoil(NamedTuple):
    id: int
    step: PendingStep


class StaleCoil(NamedTuple):
    id: int
    run_id: str
    output_directory: str


class ReferenceCoil(NamedTuple):
    details: CoilDetails
    is_confirmed: bool
    """Whether it seemed to have a dark side, and a person released it."""


def list_pending_coils(connection: sa.Connection, run_id: str) -> list[PendingCoil]:
    """Return the coils of the run `run_id` that have a step pending, oldest first."""
    query = sa.select(coils.c.id, coils.c.pending).where(
        coils.c.pending.in_([step.value for step in PendingStep]), COIL_RUN_ID.in_([run_id])
    )
    rows = connection.execute(query.order_by(coils.c.id))
    return [PendingCoil(row.id, PendingStep(row.pending)) for row in rows]


def list_stale_coils(connection: sa.Connection) -> list[StaleCoil]:
    """Return the graded coils whose files are yet to be written, oldest first."""
    query = (
        sa.select(coils.c.id, runs.c.id, runs.c.output_directory)
        .join_from(coils, runs, runs.c.id == COIL_RUN_ID)
        .where(coils.c.pending == PendingStep.WRITE.value, runs.c.output_directory.is_not(None))
    )
    return [StaleCoil(*row) for row in connection.execute(query.order_by(coils.c.id))]


def complete_pending_step(connection: sa.Connection, coil: Coil, step: PendingStep) -> bool:
    """Mark `step` of `coil` as done. Return False if the coil has changed since it was loaded."""
    next_step = PendingStep.WRITE.value if step is PendingStep.GRADE else None
    update = coils.update().filter_by(id=coil.id, pending=step.value, ended=coil.ended)
    if step is PendingStep.WRITE:
        update = update.where(EFFECTIVE_GRADE.in_([coil.grade]))
    return bool(connection.execute(update.values(pending=next_step)).rowcount)


def save_coil_details(connection: sa.Connection, coil: Coil) -> None:
    """Store `coil.details`."""
    connection.execute(coils.update().filter_by(id=coil.id).values(details=coil.details))


def list_reference_coils(connection: sa.Connection, coil: Coil, limit: int) -> list[ReferenceCoil]:
    """Return the latest `limit` ended coils that preceded `coil` on its line.

    The edges of a coil that was not inspected are unreliable, so it is left out, unless that was
    due to a dark side and a person has released it.
    """
    has_dark_side = coils.c.details["dark_sides"].as_string().is_not(None)
    is_confirmed = has_dark_side & (sa.func.coalesce(ACTIVE_OVERRIDE, "") == "release")
    query = sa.select(coils.c.details, is_confirmed.label("is_confirmed")).where(
        coils.c.line == coil.line,
        coils.c.id < coil.id,
        coils.c.state != "running",
        (coils.c.coverage >= _MIN_REFERENCE_COVERAGE) | is_confirmed,
    )
    rows = connection.execute(query.order_by(coils.c.id.desc()).limit(limit))
    return [ReferenceCoil(row.details, bool(row.is_confirmed)) for row in rows]
