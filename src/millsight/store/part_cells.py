"""The state of each cell that inspects parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from millsight.core.errors import ConfigError
from millsight.store.database import Store, upsert_row
from millsight.store.liveness import wait_for_status_update
from millsight.store.schema.line import get_utc_now
from millsight.store.schema.parts import part_cells

STATUS_INTERVAL_SECONDS = 0.5
"""How often a running cell calls `save_cell_state`."""
_SILENT_SECONDS = 5
CellStateName = Literal["ready", "not_ready", "silent", "stopped"]


@dataclass(frozen=True)
class CellState:
    """A cell is "silent" if it has stopped reporting without being stopped."""

    name: str
    state: CellStateName
    problems: list[str]
    updated: datetime
    config_path: str | None
    """Its `parts.toml`, on its own PC."""


def save_cell_state(
    connection: sa.Connection,
    name: str,
    config_path: str | None,
    is_running: bool,
    problems: Sequence[str],
) -> None:
    """Record whether the cell `name`, with the settings at `config_path`, `is_running`.

    `problems` are what prevents a pass.
    """
    row = {
        "name": name,
        "config_path": config_path,
        "running": is_running,
        "problems": list(problems),
    }
    upsert_row(connection, part_cells, row | {"updated": get_utc_now()}, "name")


def list_cells(connection: sa.Connection) -> list[CellState]:
    """Return every cell that has run on the store, by name."""
    cells = []
    for row in connection.execute(sa.select(part_cells).order_by(part_cells.c.name)):
        state: CellStateName = "not_ready" if row.problems else "ready"
        if not row.running:
            state = "stopped"
        elif (get_utc_now() - row.updated).total_seconds() > _SILENT_SECONDS:
            state = "silent"
        cells.append(CellState(row.name, state, row.problems, row.updated, row.config_path))
    return cells


def require_unused_cell_name(store: Store, name: str) -> None:
    """Raise `ConfigError` if another process is updating the state of the cell `name`."""
    query = sa.select(part_cells.c.updated).filter_by(name=name, running=True)
    if wait_for_status_update(store, query, 3 * STATUS_INTERVAL_SECONDS):
        raise ConfigError(
            f"a cell named {name!r} is already running on the store {store.name}: "
            "give each cell its own `name` in parts.toml"
        )
