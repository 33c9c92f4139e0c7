"""`restore`: a new store from a backup."""

from pathlib import Path

from millsight.core.accounts import get_account_name
from millsight.operations.backup_manifest import verify_backup
from millsight.operations.restore import RestoreJob, RestoreResult


def restore(
    backup: str | Path,
    *,
    store: str | Path | None = None,
    models: str | Path | None = None,
    settings: str | Path | None = None,
    check: bool = False,
) -> RestoreResult:
    """Verify a backup, and restore it. Nothing is overwritten, and a failure changes nothing.

    Args:
        backup: A directory that `backup` wrote, from either kind of store.
        store: A SQLite file that does not exist, or the URL of an empty PostgreSQL database.
        models: The directory for the models. By default, `STEM-models` beside the store.
        settings: The directory for the settings. By default, `STEM-settings` beside the store.
        check: Whether to verify the backup's checksums, and restore nothing.

    Returns:
        The backup's `manifest`, and where its `store`, `models` and `settings` now are. `skipped`
        lists settings files that exist with other content.
    """
    if check:
        return RestoreResult(verify_backup(Path(backup)))
    models_directory = Path(models) if models else None
    settings_directory = Path(settings) if settings else None
    username = get_account_name()
    return RestoreJob(Path(backup), store, models_directory, settings_directory, username).run()
