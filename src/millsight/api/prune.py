"""`prune`: deleting old records and coil directories."""

from collections.abc import Sequence
from pathlib import Path

from millsight.core.accounts import get_account_name
from millsight.core.config_files import parse_config
from millsight.core.errors import ConfigError
from millsight.core.retention import RetentionConfig
from millsight.operations.retention import PruneResult, RetentionJob, list_output_directories
from millsight.store.database import Store


def prune(
    *,
    store: str | Path | None = None,
    record_days: float | None = None,
    output_days: float | None = None,
    out: str | Path | Sequence[str | Path] = (),
    line: str | None = None,
    dry_run: bool = False,
) -> PruneResult:
    """Delete old records and coil directories. Held coils are never deleted. Lines may run.

    Args:
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
        record_days: Delete the coils, parts, uploads and cleared alarms that are older than this.
        output_days: Delete the coil directories that are older than this.
        out: The lines' output directories. By default, the one that each line on this PC last used.
        line: Delete only what belongs to the line of this name.
        dry_run: Whether to count, and delete nothing.

    Returns:
        The counts of `records` by table, `directory_count`, the `held_count` and
        `protected_count` of old coils that stay, and `errors` for directories.
    """
    content = {"record_days": record_days, "output_days": output_days}
    limits = parse_config(RetentionConfig, content, "the retention")
    if not limits.is_enabled:
        raise ConfigError("nothing is deleted by default: give --record-days or --output-days")
    directories = [Path(path) for path in ([out] if isinstance(out, str | Path) else out)]
    if directories and not output_days:
        raise ConfigError("--out needs --output-days")
    with Store(store, create=False) as database:
        if output_days and not directories:
            directories = list_output_directories(database, line)
        job = RetentionJob(database, limits, line=line, dry_run=dry_run)
        return job.run(directories, get_account_name())
