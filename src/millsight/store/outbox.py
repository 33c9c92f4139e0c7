"""The transactional outbox: messages are stored with their results until they are delivered."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import sqlalchemy as sa

from millsight.core.plant_messages import PlantMessage
from millsight.store.runs import COIL_RUN_ID
from millsight.store.schema.line import coils, outbox, runs

# For the kinds in which a later message supersedes an earlier one: the field that they share.
_SUBJECT_FIELDS: dict[str, Literal["coil_key", "alarm"]] = {"grade": "coil_key", "alarm": "alarm"}
# Unlike IS NOT NULL, SQLite answers this from the index.
_IS_REJECTED = outbox.c.rejection > ""


class OutboxRoute(NamedTuple):
    """One receiver of one run."""

    line: str
    run_id: str
    receiver: str


def enqueue_messages(
    connection: sa.Connection,
    line: str,
    receivers: Iterable[str],
    messages: Sequence[PlantMessage],
    run_id: str | None = None,
) -> None:
    """Store each of `messages` for each of the `receivers` of the line named `line`.

    Without `run_id`, each message belongs to the run of the coil that it names.
    """

    def find_run_id(message: PlantMessage) -> str | None:
        if run_id:
            return run_id
        query = sa.select(COIL_RUN_ID).where(coils.c.key == message.get("coil_key"))
        return connection.scalar(query)

    rows = [
        {"line": line, "receiver": receiver, "message": message, "run_id": find_run_id(message)}
        for receiver in receivers
        for message in messages
    ]
    if rows:
        connection.execute(outbox.insert(), rows)


@lru_cache
def _build_route_filter(route: OutboxRoute) -> sa.ColumnElement[bool]:
    """The line's messages for the receiver, except those of runs that address another one."""
    own_run = runs.alias()
    own_destination = (
        sa.select(own_run.c.destinations[route.receiver].as_string())
        .where(own_run.c.id == route.run_id)
        .scalar_subquery()
    )
    destination = runs.c.destinations[route.receiver].as_string()
    addressed_elsewhere = sa.exists().where(
        runs.c.id == outbox.c.run_id, destination.is_distinct_from(own_destination)
    )
    return (
        (outbox.c.line == route.line) & (outbox.c.receiver == route.receiver) & ~addressed_elsewhere
    )


def list_messages(
    connection: sa.Connection, route: OutboxRoute, limit: int, rejected_after: int | None = None
) -> dict[int, PlantMessage]:
    """Return up to `limit` of the oldest new messages of `route`, by row id.

    With `rejected_after`, return the rejected messages that follow that row id instead.
    """
    query = sa.select(outbox.c.id, outbox.c.message).where(_build_route_filter(route))
    if rejected_after is None:
        query = query.where(outbox.c.rejection.is_(None))
    else:
        query = query.where(_IS_REJECTED, outbox.c.id > rejected_after)
    return {row.id: row.message for row in connection.execute(query.order_by("id").limit(limit))}


def count_messages(connection: sa.Connection, route: OutboxRoute) -> int:
    """Count the undelivered messages of `route`, rejected ones included."""
    query = sa.select(sa.func.count()).select_from(outbox).where(_build_route_filter(route))
    return connection.scalar(query) or 0


def get_first_rejection(connection: sa.Connection, route: OutboxRoute) -> str | None:
    """Return the reason for one of the rejected messages of `route`, if there are any."""
    query = sa.select(outbox.c.rejection).where(_build_route_filter(route), _IS_REJECTED)
    return connection.scalar(query.limit(1))


def save_outcomes(
    connection: sa.Connection,
    route: OutboxRoute,
    messages: Mapping[int, PlantMessage],
    outcomes: Mapping[int, str | None],
) -> None:
    """Record the `outcomes` of sending `messages` on `route`. Both are by row id.

    An outcome is None for a delivered message, or the reason for its rejection.
    A rejected grade or alarm is deleted once a later one of the same coil or alarm has been
    sent, so that a retry cannot undo the later one.
    """
    delivered_ids = [row_id for row_id, rejection in outcomes.items() if not rejection]
    for row_id, rejection in outcomes.items():
        if rejection:
            connection.execute(outbox.update().filter_by(id=row_id).values(rejection=rejection))
        kind = messages[row_id]["kind"]
        if field := _SUBJECT_FIELDS.get(kind):
            superseded = outbox.delete().where(
                outbox.c.line == route.line,
                outbox.c.receiver == route.receiver,
                _IS_REJECTED,
                outbox.c.id < row_id,
                outbox.c.message["kind"].as_string() == kind,
                outbox.c.message[field].as_string() == messages[row_id][field],
            )
            connection.execute(superseded)
    connection.execute(outbox.delete().where(outbox.c.id.in_(delivered_ids)))
