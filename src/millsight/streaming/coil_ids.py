"""Coil ids from the plant, timestamped on arrival by threads that never wait for the store."""

import math
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import NamedTuple

from millsight.core.coil_metadata import (
    MAX_ID_LENGTH,
    MAX_METADATA_BYTES,
    ParsedMetadata,
    decode_metadata,
    decode_text,
)
from millsight.streaming.messages import CoilAnnouncement

MAX_DELAY_SECONDS = 1.0
"""An id that may have been delayed for longer gives an uncertain boundary."""
_POLL_SECONDS = 0.01
_READ_TIMEOUT_SECONDS = 5
_MAX_PLAIN_BYTES = 1000
# An id and its weld may be sent together, and arrive in either order.
_ID_AFTER_WELD_SECONDS = 2
_GARBLED = re.compile(r"[\x01-\x08\x0a-\x1f\x7f-\x9f\ufffd]")
# A plain id may be a GUID in braces. An object that was encoded twice begins with a quote.
_JSON_START = re.compile(r'"?[{\[]\s*(\}?$|.*[":])', re.DOTALL)
_ID_MEMBER = re.compile(r'"id"\s*:\s*"([^"\\\x00-\x1f]{1,100})"', re.IGNORECASE)


class CoilId(NamedTuple):
    """The id of the coil that is starting. Most fields are those of `CoilIdReceived`."""

    name: str
    received_at: float
    """As `time.time()`."""
    uncertain: bool
    """Whether the plant may have sent it much earlier than `received_at`."""
    error: str | None = None
    """Why a plain `name` may not be what the plant meant."""
    metadata: ParsedMetadata | None = None
    is_weld: bool = False
    names_running_coil: bool = False


class CoilIdLoss(NamedTuple):
    """An id may have been lost, so the running coil may be two coils."""

    cause: str


def decode_coil_id(payload: bytes) -> tuple[str, str | None]:
    """Return the first line of `payload`, and an error if it is not UTF-8 or UTF-16 text."""

    def decode_first_line(errors: str) -> str:
        first_line = re.split("[\r\n]", decode_text(payload[:_MAX_PLAIN_BYTES], errors))[0]
        return first_line.strip()[:MAX_ID_LENGTH]

    name = decode_first_line("replace")
    if not _GARBLED.search(name):
        return name, None
    name = _GARBLED.sub(lambda match: ascii(match[0])[1:-1], decode_first_line("backslashreplace"))
    return name, f"the coil id {name} is not text in UTF-8, or in UTF-16 with a byte order mark"


def parse_payload(payload: bytes) -> tuple[str, str | None, ParsedMetadata | None]:
    """Return the `name`, `error` and `metadata` of the `CoilId` in `payload`: text, or JSON.

    JSON without a usable id still marks a boundary, so it gets a name from its checksum.
    """
    text = decode_text(payload[:MAX_METADATA_BYTES], "replace")
    if not _JSON_START.match(text):
        return *decode_coil_id(payload), None
    parsed = decode_metadata(payload)
    if parsed.coil_id:
        return parsed.coil_id, None, parsed
    member = _ID_MEMBER.search(text) if parsed.error else None
    name = (member and member[1].strip()) or f"unnamed-{zlib.crc32(payload):08x}"
    return name, None, parsed._replace(error=parsed.error or "it has no id")


class CoilIdQueue:
    """Any thread may write. The main loop reads."""

    def __init__(
        self,
        waits_for_welds: bool = False,
        on_coil: Callable[[CoilAnnouncement], None] = lambda _: None,
    ) -> None:
        """If it `waits_for_welds`, an id is kept until `put_weld` places its coil's head.

        `on_coil` is called at once, on the writer's thread, for each new coil or product.
        """
        self._events: SimpleQueue[CoilId | CoilIdLoss] = SimpleQueue()
        self._errors: dict[str, str | None] = {}
        self._waits_for_welds, self._on_coil = waits_for_welds, on_coil
        self._lock = threading.Lock()
        self._running_name, self._running_since = "", -math.inf
        self._upcoming: CoilId | None = None

    def put(self, payload: bytes, received_at: float, uncertain: bool) -> None:
        """Queue the id in `payload`, with the `received_at` and `uncertain` of `CoilId`."""
        name, error, metadata = parse_payload(payload)
        if not name:
            return
        coil_id = CoilId(name, received_at, uncertain, error, metadata)
        with self._lock:
            if not self._waits_for_welds:
                self._add_coil_id(coil_id, is_new_coil=name != self._running_name)
            elif self._belongs_to_running_coil(coil_id):
                self._add_coil_id(coil_id._replace(names_running_coil=True), is_new_coil=False)
            elif not self._upcoming or self._upcoming.name != name:
                if self._upcoming:
                    self.report_loss(f"no weld came between {self._upcoming.name} and {name}")
                self._upcoming = coil_id
            elif metadata:
                if earlier := self._upcoming.metadata:
                    merged = earlier.metadata | metadata.metadata
                    error = metadata.error or (None if "product" in merged else earlier.error)
                    metadata = metadata._replace(metadata=merged, error=error)
                self._upcoming = coil_id._replace(metadata=metadata)

    def put_weld(self, received_at: float) -> None:
        """Queue a weld that was signalled at `received_at`, with the id that preceded it."""
        with self._lock:
            coil_id, self._upcoming = self._upcoming or CoilId("", received_at, False), None
            coil_id = coil_id._replace(received_at=received_at, uncertain=False, is_weld=True)
            self._add_coil_id(coil_id, is_new_coil=True)

    def _belongs_to_running_coil(self, coil_id: CoilId) -> bool:
        if self._running_name or self._upcoming:
            return coil_id.name == self._running_name
        if self._running_since == -math.inf:  # An id that was sent before the line started.
            return coil_id.uncertain
        return coil_id.received_at - self._running_since <= _ID_AFTER_WELD_SECONDS

    def _add_coil_id(self, coil_id: CoilId, is_new_coil: bool) -> None:
        self._events.put(coil_id)
        self._running_name = coil_id.name
        if is_new_coil:
            self._running_since = coil_id.received_at
        product = coil_id.metadata.metadata.get("product") if coil_id.metadata else None
        if is_new_coil or product:
            self._on_coil(CoilAnnouncement(max(self._running_since, 0), product))

    def report_loss(self, cause: str) -> None:
        """Queue a `CoilIdLoss` with `cause`."""
        self._events.put(CoilIdLoss(cause))

    def set_error(self, source: str, error: str | None) -> None:
        """Record why no ids can arrive from `source`, or with None that they can."""
        self._errors[source] = error

    def get_error(self) -> str | None:
        """Return why ids cannot arrive, if they cannot."""
        return next(filter(None, self._errors.copy().values()), None)

    def drain(self) -> Iterator[CoilId | CoilIdLoss]:
        """Yield and remove the queued events, oldest first."""
        while not self._events.empty():
            yield self._events.get()


class IdFileWatcher:
    """Polls `coils.id_file`. The first read is done when the constructor returns."""

    def __init__(self, path: str, queue: CoilIdQueue) -> None:
        self._path, self._queue = path, queue
        self._last_read_at = time.monotonic()
        self._os_error: str | None = None
        self._stop = threading.Event()
        content = self._read_file() or b""
        queue.put(content, time.time(), uncertain=True)
        threading.Thread(target=self._poll_id_file, args=(content,), daemon=True).start()

    def close(self) -> None:
        self._stop.set()

    def get_error(self) -> str | None:
        """Why the file cannot be read. One that is being replaced is missing for a moment."""
        timeout = MAX_DELAY_SECONDS if self._os_error else _READ_TIMEOUT_SECONDS
        if time.monotonic() - self._last_read_at <= timeout:
            return None
        return f"{self._path}: {self._os_error or 'the read timed out'}"

    def _read_file(self) -> bytes | None:
        try:
            with open(self._path, "rb") as file:
                content = file.read(MAX_METADATA_BYTES + 1)
        except OSError as error:
            self._os_error = error.strerror or str(error)
            return None
        self._last_read_at, self._os_error = time.monotonic(), None
        return content

    def _poll_id_file(self, reported: bytes) -> None:
        previous, uncertain = reported, False
        while not self._stop.wait(_POLL_SECONDS):
            previous_read_at = self._last_read_at
            if (content := self._read_file()) is None:
                continue
            after_gap = self._last_read_at - previous_read_at > MAX_DELAY_SECONDS
            if content != previous:
                # Reported once a second read agrees, since the writer may not have finished.
                previous, uncertain = content, uncertain or after_gap
            else:
                if content != reported:
                    self._queue.put(content, time.time(), uncertain)
                reported, uncertain = content, uncertain and not content
