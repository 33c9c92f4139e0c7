"""`list_alarms` and `acknowledge_alarm`: the lines' alarms in the store."""

from pathlib import Path
from typing import Any

from millsight.core.accounts import get_account_name
from millsight.core.errors import ConfigError
from millsight.store import queries
from millsight.store.alarms import save_acknowledgement
from millsight.store.database import Store
from millsight.store.filters import PageRequest

_MAX_ID = 2**31 - 1


def list_alarms(
    *,
    store: str | Path | None = None,
    line: str | None = None,
    cleared: bool = False,
    limit: int = 100,
) -> list[dict[str, Any]]:
    """Return the lines' active alarms, newest first.

    Args:
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
        line: Only the alarms of this line.
        cleared: Whether to include the alarms that have cleared.
        limit: The largest number of alarms to return.

    Returns:
        For each alarm: `id`, `line`, `kind`, `message`, `details`, the times `raised`, `cleared`
        and `acknowledged`, and `acknowledged_by`.
    """
    with Store(store, create=False) as database, database.read() as connection:
        return queries.list_alarms(connection, PageRequest(limit), line, only_active=not cleared)


def acknowledge_alarm(
    alarm: int, *, store: str | Path | None = None, who: str | None = None
) -> dict[str, Any]:
    """Record that a person has seen an alarm, and tell the plant.

    Args:
        alarm: The alarm's `id`.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
        who: The name to record. By default, that of the operating system's account.

    Returns:
        The alarm, as from `list_alarms`. It stays active until its cause has gone.
    """
    if not 0 < alarm <= _MAX_ID:
        raise ConfigError(f"there is no alarm {alarm}")
    with Store(store, create=False) as database, database.write() as connection:
        return save_acknowledgement(connection, alarm, who or get_account_name())
