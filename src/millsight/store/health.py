"""Whether the store accepts writes, and what it knows of its own state."""

import secrets
import shutil
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from millsight.store.database import Store, StoreError, upsert_row
from millsight.store.schema.line import alarms, get_utc_now, outbox, runs
from millsight.store.schema.station import tokens

_MIN_FREE_BYTES = 2**20
_PROBE_BYTES = 2**16
_PROBE_KEY = "health check"


@dataclass(frozen=True)
class OutboxBacklog:
    """The undelivered messages of one line for one receiver."""

    line: str
    receiver: str
    message_count: int
    """Those that wait to be sent."""
    rejected_count: int
    oldest_age_seconds: float
    """Of those that wait; 0 if there are none."""


def list_outbox_backlogs(connection: sa.Connection) -> list[OutboxBacklog]:
    """Return a backlog for each line and receiver that has one, or that a run has registered."""
    is_waiting = outbox.c.rejection.is_(None)
    totals = (
        sa.select(
            *outbox.c["line", "receiver"],
            sa.func.count().filter(is_waiting).label("message_count"),
            sa.func.count(outbox.c.rejection).label("rejected_count"),
            sa.func.min(outbox.c.id).filter(is_waiting).label("oldest_id"),
        )
        .group_by(*outbox.c["line", "receiver"])
        .subquery()
    )
    query = sa.select(totals, outbox.c.message["time"].as_string().label("oldest_time"))
    query = query.outerjoin_from(totals, outbox, outbox.c.id == totals.c.oldest_id)
    backlogs = {
        (run.line, receiver): OutboxBacklog(run.line, receiver, 0, 0, 0)
        for run in connection.execute(sa.select(*runs.c["line", "destinations"]))
        for receiver in run.destinations
    }
    for row in connection.execute(query):
        age = compute_age_seconds(datetime.fromisoformat(row.oldest_time)) if row.oldest_time else 0
        backlogs[row.line, row.receiver] = OutboxBacklog(
            row.line, row.receiver, row.message_count, row.rejected_count, age
        )
    return [backlogs[key] for key in sorted(backlogs)]


def count_active_alarms(connection: sa.Connection) -> Counter[str]:
    """Count the alarms that have not been cleared, by line."""
    return Counter(connection.scalars(sa.select(alarms.c.line).where(alarms.c.cleared.is_(None))))


def compute_age_seconds(time: datetime) -> float:
    """Return the seconds since `time`, or 0 if another PC's clock put it in the future."""
    return round(max((get_utc_now() - time).total_seconds(), 0), 3)


def measure_size(connection: sa.Connection) -> int:
    """Return the bytes that the database takes."""
    query = "SELECT pg_database_size(current_database())"
    if connection.dialect.name == "sqlite":
        query = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
    return connection.exec_driver_sql(query).scalar_one()


def measure_clock_offset(connection: sa.Connection) -> float:
    """Return the seconds by which this PC's clock is ahead of the database server's."""
    if connection.dialect.name == "sqlite":
        return 0
    before = get_utc_now()
    server_time = connection.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
    # The server read its clock at some time during the query.
    return (min(max(server_time, before), get_utc_now()) - server_time).total_seconds()


def check_writable(store: Store) -> None:
    """Raise `StoreError` unless `store` can commit new data."""
    # On a full disk SQLite still commits until it reaches the end of its allocated log.
    if store.is_sqlite:
        try:
            free_bytes = shutil.disk_usage(Path(store.name).parent).free
        except OSError as error:
            raise StoreError(f"the store {store.name}: {error.strerror}") from error
        if free_bytes < _MIN_FREE_BYTES:
            raise StoreError(f"the store {store.name}: the disk has {free_bytes:,} bytes free")
    # The row is an expired session whose key is no hash, so it authenticates nobody.
    padding = secrets.token_hex(_PROBE_BYTES // 2)
    row = {"hash": _PROBE_KEY, "name": padding, "role": "viewer", "expires": get_utc_now()}
    with store.write() as connection:
        upsert_row(connection, tokens, row, "hash")
    with store.write() as connection:
        connection.execute(tokens.delete().filter_by(hash=_PROBE_KEY))
