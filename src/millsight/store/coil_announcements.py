"""Coil ids that the station receives over HTTP, and that a line reads from the store."""

from typing import NamedTuple

import sqlalchemy as sa

from millsight.store.request_errors import NotFoundError
from millsight.store.schema.line import coil_announcements, runs

_KEPT_COUNT = 100
# A line runs this many times a second.
_SELECT_NEWER = (
    sa.select(*coil_announcements.c["id", "payload", "is_delayed"])
    .where(
        coil_announcements.c.line == sa.bindparam("line"),
        coil_announcements.c.id > sa.bindparam("after_id"),
    )
    .order_by(coil_announcements.c.id)
)


class StoredAnnouncement(NamedTuple):
    id: int
    payload: bytes
    is_delayed: bool
    """Whether it had to wait for the store for so long that it marks no position."""


def add_announcement(
    connection: sa.Connection, line: str, payload: bytes, is_delayed: bool
) -> None:
    """Store `payload` and `is_delayed` for `line`, or raise `NotFoundError` if it has never run."""
    if not connection.scalar(sa.select(sa.exists().where(runs.c.line == line))):
        raise NotFoundError(f"no line named {line!r} has run on this store")
    row = {"line": line, "payload": payload, "is_delayed": is_delayed}
    connection.execute(coil_announcements.insert(), row)
    own_ids = sa.select(coil_announcements.c.id).filter_by(line=line)
    last_expired_id = connection.scalar(
        own_ids.order_by(coil_announcements.c.id.desc()).offset(_KEPT_COUNT).limit(1)
    )
    if last_expired_id:
        expired = coil_announcements.delete().where(coil_announcements.c.id <= last_expired_id)
        connection.execute(expired.filter_by(line=line))


def list_announcements(
    connection: sa.Connection, line: str, after_id: int
) -> list[StoredAnnouncement]:
    """Return the announcements for `line` that follow `after_id`, oldest first."""
    rows = connection.execute(_SELECT_NEWER, {"line": line, "after_id": after_id})
    return [StoredAnnouncement(*row) for row in rows]
