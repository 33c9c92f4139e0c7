"""Selecting and deleting expired records. No query here selects a held coil."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from millsight.core.line_records import LineState
from millsight.store.database import Store
from millsight.store.filters import Condition, match_columns
from millsight.store.overrides import EFFECTIVE_GRADE
from millsight.store.schema.line import alarms, checkpoints, coils, defects, lines, runs
from millsight.store.schema.parts import part_images
from millsight.store.schema.station import grade_changes, images, overrides, reviews

FINAL_GRADES = ("release", "reject")
"""The grades of coils that retention may delete."""
_KEY_PATTERN = re.compile(r'"key": ?"(\w+)"')


@dataclass(frozen=True)
class ExpiredCoils:
    """The coils that ended before a cutoff time."""

    ids: list[int]
    """Of those that may be deleted, oldest first."""
    held_count: int
    """Those that are held or have no grade."""
    protected_count: int
    """Those that have a reviewed defect, a recent decision, or a run that may extend them."""
    checkpoint_run_ids: list[str]
    """The runs whose checkpoints name only coils in `ids`, and must be deleted before them."""


def _build_age_condition(cutoff: datetime) -> Condition:
    return sa.func.coalesce(coils.c.ended, coils.c.started) < cutoff


def _build_final_condition() -> Condition:
    is_graded = (coils.c.state != "running") & coils.c.grade.is_not(None)
    return is_graded & EFFECTIVE_GRADE.in_(FINAL_GRADES)


def _build_expiry_condition(cutoff: datetime) -> Condition:
    """The coil's grade is final, and neither its end nor a decision on it follows `cutoff`."""
    earlier = grade_changes.alias()
    has_recent_regrade = sa.exists().where(
        grade_changes.c.coil_id == coils.c.id,
        grade_changes.c.time >= cutoff,
        earlier.c.coil_id == grade_changes.c.coil_id,
        earlier.c.id < grade_changes.c.id,
    )
    # Unlike EXISTS, PostgreSQL answers this from a hash table, however few coils it expects.
    has_recent_override = coils.c.id.in_(
        sa.select(overrides.c.coil_id).where(overrides.c.time >= cutoff)
    )
    is_decided = ~has_recent_regrade & ~has_recent_override
    return _build_age_condition(cutoff) & _build_final_condition() & is_decided


def _build_deletion_condition(cutoff: datetime) -> Condition:
    """Reviews are the labels that retraining uses, so their coils stay."""
    has_review = sa.exists().where(
        reviews.c.defect_id == defects.c.id, defects.c.coil_id == coils.c.id
    )
    return _build_expiry_condition(cutoff) & ~has_review


def find_expired_coils(
    connection: sa.Connection, cutoff: datetime, line: str | None, active_run_id: str | None
) -> ExpiredCoils:
    """Classify the coils of `line`, or of all lines, that ended before `cutoff`.

    `active_run_id` is the one run of `line` that is running. Without it, the stored status decides.
    """
    old_coils = [_build_age_condition(cutoff), *match_columns(coils, line=line)]
    count_query = sa.select(sa.func.count()).select_from(coils).where(*old_coils)
    old_count = connection.scalar(count_query) or 0
    final_count = connection.scalar(count_query.where(_build_final_condition())) or 0
    # A lookup for each review keeps the planner from reading all the defects.
    reviewed_coil_id = sa.select(defects.c.coil_id).where(defects.c.id == reviews.c.defect_id)
    review_query = sa.select(reviewed_coil_id.scalar_subquery()).select_from(reviews).distinct()
    reviewed_ids = set(connection.scalars(review_query))
    query = sa.select(coils.c.key, coils.c.id).where(*old_coils, _build_expiry_condition(cutoff))
    rows = connection.execute(query.order_by(coils.c.id)).all()
    ids_by_key = {key: coil_id for key, coil_id in rows if coil_id not in reviewed_ids}
    # A run that resumed without its coil's earlier defects would give it a wrong grade.
    checkpoint_query = sa.select(
        checkpoints.c.run, checkpoints.c.state, lines.c.state.label("line_state")
    ).select_from(
        checkpoints.outerjoin(runs, runs.c.id == checkpoints.c.run).outerjoin(
            lines, lines.c.name == runs.c.line
        )
    )
    checkpoint_run_ids = []
    for row in connection.execute(checkpoint_query).all():
        keys = set(_KEY_PATTERN.findall(row.state))
        is_stopped = row.line_state in (None, LineState.STOPPED.value)
        if active_run_id:
            is_stopped = row.run != active_run_id
        if keys and is_stopped and keys <= ids_by_key.keys():
            checkpoint_run_ids.append(row.run)
        else:
            for key in keys:
                ids_by_key.pop(key, None)
    return ExpiredCoils(
        ids=list(ids_by_key.values()),
        held_count=old_count - final_count,
        protected_count=final_count - len(ids_by_key),
        checkpoint_run_ids=checkpoint_run_ids,
    )


def delete_checkpoints(connection: sa.Connection, run_ids: Collection[str]) -> None:
    """Make the runs `run_ids` start from the beginning, if they are started again."""
    connection.execute(checkpoints.delete().where(checkpoints.c.run.in_(run_ids)))


def delete_expired_coil(connection: sa.Connection, coil_id: int, cutoff: datetime) -> bool:
    """Delete the coil `coil_id` with its dependent rows, if it is still expired at `cutoff`."""
    # The lock waits for an override in progress, which the next statement then sees.
    connection.execute(sa.select(coils.c.id).filter_by(id=coil_id).with_for_update())
    deletion = coils.delete().where(coils.c.id == coil_id, _build_deletion_condition(cutoff))
    return bool(connection.execute(deletion).rowcount)


def is_coil_expired(connection: sa.Connection, key: str, cutoff: datetime) -> bool | None:
    """Whether the coil with `key` is expired at `cutoff`. None if the store has no such coil."""
    expired = connection.scalar(
        sa.select(_build_expiry_condition(cutoff)).where(coils.c.key == key)
    )
    return None if expired is None else bool(expired)


def find_run_line(connection: sa.Connection, run_id: str) -> str | None:
    """Return the name of the line of the run `run_id`, if the store knows that run."""
    query = sa.select(coils.c.line).where(coils.c.run.startswith(run_id, autoescape=True))
    line = connection.scalar(sa.select(runs.c.line).filter_by(id=run_id))
    return line or connection.scalar(query.limit(1))


def list_expired_ids(
    connection: sa.Connection, cutoff: datetime, line: str | None
) -> dict[str, list[int]]:
    """Return, by table name, the ids of the other records that are expired at `cutoff`.

    Uploads belong to no line, so they expire only if `line` is None.
    """
    queries = {
        alarms.name: sa.select(alarms.c.id).where(
            alarms.c.cleared < cutoff, *match_columns(alarms, line=line)
        ),
        images.name: sa.select(images.c.id).where(
            images.c.time < cutoff,
            ~sa.exists().where(reviews.c.picture_id == images.c.id),
            ~sa.exists().where(part_images.c.picture_id == images.c.id),
            sa.true() if line is None else sa.false(),
        ),
    }
    return {name: list(connection.scalars(query)) for name, query in queries.items()}


def delete_rows(store: Store, table_name: str, ids: Collection[int]) -> None:
    """Delete the rows with `ids` from the table named `table_name`, in one transaction."""
    table = coils.metadata.tables[table_name]
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.id.in_(ids)))
