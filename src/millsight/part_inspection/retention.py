"""Deleting a running cell's old parts and image files."""

import threading
from datetime import UTC, datetime, timedelta

from millsight.part_inspection.config import PartsConfig
from millsight.store.database import Store
from millsight.store.images import delete_image_files
from millsight.store.parts import delete_parts_before, list_excess_part_files

# SQLite has one writer, so short transactions with gaps between them let a pass commit in time.
_BATCH_SIZE = 4
_INTERVAL_SECONDS = 0.01
_MAX_PART_COUNT = 2000


def prune_parts(store: Store, config: PartsConfig, stop: threading.Event) -> None:
    """Apply the limits of `config.store` to the cell's rows in `store`, unless `stop` is set."""
    with store.read() as connection:
        max_bytes = config.store.image_megabytes * 1e6
        image_ids = list_excess_part_files(connection, config.name, max_bytes)
    for start in range(0, len(image_ids), _BATCH_SIZE):
        with store.write() as connection:
            delete_image_files(connection, image_ids[start : start + _BATCH_SIZE])
        if stop.wait(_INTERVAL_SECONDS):
            return
    if not config.store.record_days:
        return
    cutoff = datetime.now(UTC) - timedelta(config.store.record_days)
    for _ in range(_MAX_PART_COUNT // _BATCH_SIZE):
        with store.write() as connection:
            deleted_count = delete_parts_before(connection, cutoff, _BATCH_SIZE, config.name)
        if not deleted_count or stop.wait(_INTERVAL_SECONDS):
            return
