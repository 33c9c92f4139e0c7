"""Turning the coil ids that the plant sends into events for the coil tracker."""

import threading
import time
from collections.abc import Callable

from millsight.core.coils import CoilHold, HoldCode
from millsight.core.line_records import AlarmKind
from millsight.core.text import escape_surrogates
from millsight.store.coil_announcements import list_announcements
from millsight.store.database import Store, StoreError
from millsight.streaming.coil_ids import MAX_DELAY_SECONDS, CoilId, CoilIdQueue, IdFileWatcher
from millsight.streaming.config import LineConfig
from millsight.streaming.events import (
    AlarmChanged,
    CoilIdReceived,
    CoilIdSourceChanged,
    HoldRequested,
    LineEvent,
)
from millsight.streaming.messages import CoilAnnouncement

_SIMULATED_PREFIX = "simulated-"
_STORE_POLL_SECONDS = 0.02


class _PostedIdWatcher:
    """Polls the store for the ids that are posted to the station."""

    def __init__(self, store: Store, line: str, queue: CoilIdQueue) -> None:
        self._store, self._line, self._queue = store, line, queue
        self._last_id, self._stop = 0, threading.Event()
        with store.read() as connection:
            for current in list_announcements(connection, line, 0)[-1:]:
                self._last_id = current.id
                queue.put(current.payload, time.time(), uncertain=True)
        self._thread = threading.Thread(target=self._poll_store, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join(MAX_DELAY_SECONDS)

    def _poll_store(self) -> None:
        last_read_at = time.monotonic()
        while not self._stop.wait(_STORE_POLL_SECONDS):
            try:
                with self._store.read() as connection:
                    announcements = list_announcements(connection, self._line, self._last_id)
            except StoreError as error:
                self._queue.set_error("id_http", str(error))
                continue
            after_gap = time.monotonic() - last_read_at > MAX_DELAY_SECONDS
            last_read_at = time.monotonic()
            for self._last_id, payload, is_delayed in announcements:
                self._queue.put(payload, time.time(), is_delayed or after_gap)
            self._queue.set_error("id_http", None)


class CoilIdReader:
    def __init__(
        self,
        store: Store,
        config: LineConfig,
        simulated: bool,
        on_coil: Callable[[CoilAnnouncement], None],
    ) -> None:
        """Read the ids in `queue`, and those that `config` expects in a file or in `store`.

        `simulated` ones get a prefix. `on_coil` is as for `CoilIdQueue`.
        """
        settings = config.coils
        self.queue = CoilIdQueue(settings.begin == "weld", on_coil)
        self._watcher = IdFileWatcher(settings.id_file, self.queue) if settings.id_file else None
        self._posted_ids = (
            _PostedIdWatcher(store, config.name, self.queue) if settings.id_http else None
        )
        # Simulated strip must never be graded under the name of a real coil.
        self._prefix = _SIMULATED_PREFIX if simulated else ""
        self._last_error: str | None = None

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        if self._posted_ids:
            self._posted_ids.close()

    def poll_events(self) -> list[LineEvent]:
        """Return the events since the previous call."""
        events: list[LineEvent] = []
        error = self.queue.get_error() or (self._watcher.get_error() if self._watcher else None)
        if error != self._last_error:
            self._last_error = error
            text = error and escape_surrogates(f"no coil ids can be received: {error}")
            events.append(CoilIdSourceChanged(text))
        for entry in self.queue.drain():
            if isinstance(entry, CoilId):
                coil_id = CoilIdReceived(
                    name=entry.name and self._prefix + entry.name,
                    received_at=entry.received_at,
                    uncertain=entry.uncertain,
                    metadata=entry.metadata,
                    is_weld=entry.is_weld,
                    names_running_coil=entry.names_running_coil,
                )
                events.append(coil_id)
                events.append(AlarmChanged(AlarmKind.COIL_ID, "encoding", entry.error))
                if entry.error:
                    events.append(HoldRequested(CoilHold(HoldCode.COIL_ID_ENCODING, entry.error)))
            else:
                text = f"a coil id may have been lost: {entry.cause}"
                events.append(HoldRequested(CoilHold(HoldCode.COIL_ID_LOST, text)))
        return events
