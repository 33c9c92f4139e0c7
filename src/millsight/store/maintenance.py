"""Where each line runs, and the log of backups, restores and deletions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.store.database import upsert_row
from millsight.store.filters import match_columns
from millsight.store.schema.line import get_utc_now, lines, models, promotions
from millsight.store.schema.operations import line_hosts, maintenance_events
from millsight.store.schema.parts import part_cells


class MaintenanceKind(StrEnum):
    """The values are stored in `maintenance_events.kind`."""

    BACKUP = "backup"
    RESTORE = "restore"
    PRUNE = "prune"
    LINE_REMOVAL = "line-removal"


@dataclass(frozen=True)
class LineHost:
    """A row of `line_hosts`."""

    line: str
    host: str
    config_path: str | None
    output_directory: str
    free_bytes: int | None
    total_bytes: int | None
    record_days: float | None
    output_days: float | None
    retention_error: str | None
    updated: datetime


@dataclass(frozen=True)
class MaintenanceEvent:
    """A row of `maintenance_events`."""

    time: datetime
    username: str
    kind: str
    details: dict[str, Any]


class ModelLocation(NamedTuple):
    id: str
    path: str
    is_in_use: bool
    """Whether it is the promoted model, or the latest one of a line."""


def save_line_host(connection: sa.Connection, line_host: LineHost) -> None:
    """Store `line_host`, in place of its line's previous one."""
    upsert_row(connection, line_hosts, asdict(line_host), "line")


def list_line_hosts(connection: sa.Connection) -> list[LineHost]:
    """Return where each line last ran, ordered by name. A store of release 0.1 has no rows."""
    if not sa.inspect(connection).has_table(line_hosts.name):
        return []
    query = sa.select(line_hosts).order_by(line_hosts.c.line)
    return [LineHost(**row._asdict()) for row in connection.execute(query)]


def list_cell_config_paths(connection: sa.Connection) -> dict[str, str]:
    """Return the settings file of each part cell, by name. A store of release 0.1 has none."""
    if not sa.inspect(connection).has_table(part_cells.name):
        return {}
    rows = connection.execute(sa.select(*part_cells.c["name", "config_path"]))
    return {row.name: row.config_path for row in rows if row.config_path}


def delete_line_status(connection: sa.Connection, line: str) -> None:
    """Remove the line or part cell named `line` from monitoring. Its records stay."""
    connection.execute(lines.delete().filter_by(name=line))
    connection.execute(part_cells.delete().filter_by(name=line))
    connection.execute(line_hosts.delete().filter_by(line=line))


def list_model_locations(connection: sa.Connection) -> list[ModelLocation]:
    """Return every registered model. It reads only columns that each revision has."""
    latest_promotion = sa.select(promotions.c.model_id).order_by(promotions.c.id.desc()).limit(1)
    used_ids = {
        connection.scalar(latest_promotion),
        *connection.scalars(sa.select(lines.c.model_id)),
    }
    rows = connection.execute(sa.select(models.c.id, models.c.path).order_by(models.c.id))
    return [ModelLocation(row.id, row.path, row.id in used_ids) for row in rows]


def save_model_path(connection: sa.Connection, model_id: str, path: str) -> None:
    """Record that the bundle of the model `model_id` is in the directory `path`."""
    connection.execute(models.update().filter_by(id=model_id).values(path=path))


def log_maintenance_event(
    connection: sa.Connection, kind: MaintenanceKind, username: str, details: Mapping[str, Any]
) -> None:
    """Record that `username` did `kind`, with `details`. A store of release 0.1 has no log."""
    if sa.inspect(connection).has_table(maintenance_events.name):
        values = {"username": username, "kind": kind.value, "details": dict(details)}
        connection.execute(maintenance_events.insert().values(time=get_utc_now(), **values))


def list_maintenance_events(
    connection: sa.Connection, limit: int, kind: MaintenanceKind | None = None
) -> list[MaintenanceEvent]:
    """Return the latest `limit` events, of `kind` if it is given, newest first."""
    query = sa.select(*maintenance_events.c["time", "username", "kind", "details"])
    query = query.where(*match_columns(maintenance_events, kind=kind.value if kind else None))
    rows = connection.execute(query.order_by(maintenance_events.c.id.desc()).limit(limit))
    return [MaintenanceEvent(**row._asdict()) for row in rows]
