"""`backup`: a consistent copy of the store, its models and the settings."""

from collections.abc import Sequence
from pathlib import Path

from millsight.core.accounts import get_account_name
from millsight.operations.backup import BackupResult, create_backup
from millsight.store.database import Store


def backup(
    out: str | Path,
    *,
    store: str | Path | None = None,
    config: str | Path | Sequence[str | Path] = (),
    models: str | Path | None = None,
) -> BackupResult:
    """Back up a store as it is at one instant, with its models and settings. Lines may run.

    Args:
        out: A new or empty directory, which only this account may then read. `{time}` in it
            stands for the time in UTC.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL. It is not migrated.
        config: Settings files to include, besides those of the lines that have run on this PC.
        models: The station's directory of models. By default, the one beside the store.

    Returns:
        The backup's `directory` and `manifest`. That has `row_counts`, `model_ids`, `settings`
        and `warnings`, and `is_complete` is False if a model that is in use could not be found.
    """
    config_paths = [Path(path) for path in ([config] if isinstance(config, str | Path) else config)]
    with Store(store, create=False, migrate=False) as database:
        models_directory = Path(models or database.get_sibling_directory("models"))
        return create_backup(
            database, Path(out), config_paths, models_directory, get_account_name()
        )
