"""Passing the coil ids that are posted to the station on to their line."""

import time
from typing import Any

from millsight.core.coil_metadata import MAX_METADATA_BYTES
from millsight.core.errors import ConfigError
from millsight.store.coil_announcements import add_announcement
from millsight.store.database import Store
from millsight.streaming.coil_ids import MAX_DELAY_SECONDS, parse_payload


def announce_coil(store: Store, line: str, payload: bytes, received_at: float) -> dict[str, Any]:
    """Queue `payload` in `store` for `line`, and return the `id` and the `metadata` in it.

    `received_at` is a `time.monotonic()`.

    Raises:
        ConfigError: If `payload` is invalid. It is still queued, since it marks a boundary.
    """
    name, error, parsed = parse_payload(payload)
    if not name:
        raise ConfigError("the body is empty: expected a coil id, or a JSON object with one")
    with store.write() as connection:
        is_delayed = time.monotonic() - received_at > MAX_DELAY_SECONDS
        add_announcement(connection, line, payload[: MAX_METADATA_BYTES + 1], is_delayed)
    if error := error or (parsed.error if parsed else None):
        raise ConfigError(f"coil {name} begins, but is held: {error}")
    return {"id": name, "metadata": parsed.metadata if parsed else {}}
