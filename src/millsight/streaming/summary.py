"""What a line returns when it ends, read back from the store."""

from collections.abc import Iterable
from pathlib import Path

from millsight.core.line_records import LineSummary
from millsight.report.coil_files import COIL_FILES
from millsight.store.coils import load_coil
from millsight.store.database import Store
from millsight.store.line_results import list_attempt_coil_ids
from millsight.store.outbox import OutboxRoute, count_messages
from millsight.streaming.coil_finalizer import export_coil, find_coil_directory

_MAX_SUMMARY_COILS = 100


def build_line_summary(
    store: Store,
    attempt_key: str,
    routes: Iterable[OutboxRoute],
    output_directory: Path,
    *,
    restores_files: bool,
    megapixels: float,
    seconds: float,
) -> LineSummary:
    """Return the coils of `attempt_key` in `store`, and the undelivered messages of `routes`.

    If `restores_files`, a coil's files that `output_directory` lacks are written again.
    `megapixels` were inspected in `seconds`.
    """
    with store.read() as connection:
        coil_ids = list_attempt_coil_ids(connection, attempt_key, _MAX_SUMMARY_COILS)
        coils = [load_coil(connection, coil_id) for coil_id in coil_ids]
        undelivered_count = sum(count_messages(connection, route) for route in routes)
    directories = []
    for coil in coils:
        directory = find_coil_directory(coil, output_directory)
        directories.append(directory)
        if restores_files and not all((directory / name).exists() for name in COIL_FILES):
            export_coil(store, coil, directory)
    return LineSummary(coils, directories, megapixels, seconds, undelivered_count, store.name)
