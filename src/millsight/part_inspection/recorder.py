"""Writing parts to the store: a pass before it is sent, and everything else afterwards."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from millsight.core.part_records import PartResult
from millsight.part_inspection.config import PartsConfig
from millsight.part_inspection.views import InspectedImage
from millsight.store.database import Store, StoreError
from millsight.store.part_cells import STATUS_INTERVAL_SECONDS, save_cell_state
from millsight.store.parts import insert_part, save_part

logger = logging.getLogger(__name__)

_MAX_PENDING_PARTS = 200_000
_MAX_PENDING_IMAGE_BYTES = 2**28
# SQLite has one writer, so these transactions are short enough not to delay a pass.
_MAX_BATCH_SIZE = 50
_MAX_BATCH_IMAGE_BYTES = 2**21
_RETRY_SECONDS = 0.25
_STALL_SECONDS = 3
_CLOSE_TIMEOUT_SECONDS = 15


class _PendingWrite(NamedTuple):
    result: PartResult
    images: Mapping[str, InspectedImage]
    byte_count: int


class PartRecorder:
    """Keeps answered parts in memory, in order, for as long as the store cannot be written."""

    def __init__(self, config: PartsConfig, config_path: str | None, store: Store) -> None:
        self._config, self._config_path, self._store = config, config_path, store
        self._pending: deque[_PendingWrite] = deque()
        self._pending_bytes = 0
        self._condition = threading.Condition()
        self._commit_executor = ThreadPoolExecutor(1)
        self._thread: threading.Thread | None = None
        self._is_closed = self._is_abandoned = False
        self._error: str | None = None
        self._write_time = time.monotonic()
        self._lost_count = 0

    def start(self, list_problems: Callable[[], Sequence[str]]) -> None:
        """Begin to write parts, and the cell's state with the result of `list_problems`."""
        self._write_batch([], list_problems())
        self._thread = threading.Thread(target=self._run_writer, args=(list_problems,), daemon=True)
        self._thread.start()

    def get_problem(self) -> str | None:
        """Return why the store cannot be written, if that is so."""
        if not self._error and time.monotonic() - self._write_time > _STALL_SECONDS:
            return f"the store {self._store.name} does not respond"
        return self._error

    def commit_pass(self, result: PartResult, deadline: float) -> None:
        """Commit `result` by the monotonic time `deadline`, or raise `StoreError`."""
        if error := self._error:
            raise StoreError(error)
        commit = self._commit_executor.submit(self._insert_part, result)
        try:
            commit.result(deadline - time.monotonic())
        except TimeoutError:
            commit.cancel()  # If it has begun, `add_part` replaces the row with the reject.
            raise StoreError(f"the store {self._store.name} did not commit in time") from None

    def _insert_part(self, result: PartResult) -> None:
        with self._store.write() as connection:
            insert_part(connection, result)

    def add_part(self, result: PartResult, images: Mapping[str, InspectedImage]) -> None:
        """Queue the answered `result`, and those of its `images` that the settings keep."""
        kept_images = self._config.store.images
        if kept_images == "none" or (kept_images == "rejected" and result.passed):
            images = {}
        byte_count = sum(image.byte_count for image in images.values())
        # Half of the memory is reserved for the images of rejected parts.
        max_bytes = _MAX_PENDING_IMAGE_BYTES // (2 if result.passed else 1)
        with self._condition:
            has_space = len(self._pending) < _MAX_PENDING_PARTS
            drops_images = bool(images) and self._pending_bytes > max_bytes
            if drops_images:
                images, byte_count = {}, 0
            if has_space:
                self._pending.append(_PendingWrite(result, images, byte_count))
                self._pending_bytes += byte_count
                self._condition.notify()
            else:
                self._lost_count += 1
        if not has_space:
            _log_lost_part(result)
        elif drops_images:
            logger.warning("the store is behind, so the images of %s are dropped", result.part)

    def close(self) -> None:
        """Write the pending parts, or log them and raise `StoreError`."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        if self._thread:
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)
        self._commit_executor.shutdown(wait=False, cancel_futures=True)
        with self._condition:
            self._is_abandoned = True
            results = [write.result for write in self._pending]
        for result in results:
            _log_lost_part(result)
        if lost_count := self._lost_count + len(results):
            raise StoreError(
                f"the store {self._store.name} could not be written, so {lost_count:,} results "
                "are only in the log"
            )

    def _run_writer(self, list_problems: Callable[[], Sequence[str]]) -> None:
        while not self._is_abandoned:
            batch, is_last = self._wait_for_batch()
            try:
                problems = list_problems()
                self._write_batch(batch, problems, is_running=not is_last)
            except Exception as error:  # While `_error` is set, no part passes.
                if not (self._error or isinstance(error, StoreError)):
                    logger.exception("cannot store parts")
                self._error = str(error)
                time.sleep(_RETRY_SECONDS)
                continue
            self._error = None
            with self._condition:
                for _ in batch:
                    self._pending_bytes -= self._pending.popleft().byte_count
            if is_last:
                return

    def _wait_for_batch(self) -> tuple[list[_PendingWrite], bool]:
        """Return the oldest pending writes, and whether they are the last before closing."""
        batch: list[_PendingWrite] = []
        with self._condition:
            self._condition.wait_for(
                lambda: self._pending or self._is_closed or self._error, STATUS_INTERVAL_SECONDS
            )
            for write in islice(self._pending, _MAX_BATCH_SIZE):
                batch.append(write)
                if sum(entry.byte_count for entry in batch) > _MAX_BATCH_IMAGE_BYTES:
                    break
            return batch, self._is_closed and len(batch) == len(self._pending)

    def _write_batch(
        self, batch: Sequence[_PendingWrite], problems: Sequence[str], is_running: bool = True
    ) -> None:
        name = self._config.name
        uploads = [
            {view: image.build_upload(name) for view, image in write.images.items()}
            for write in batch
        ]
        with self._store.write() as connection:
            for write, part_uploads in zip(batch, uploads, strict=True):
                save_part(connection, write.result, part_uploads)
            save_cell_state(connection, name, self._config_path, is_running, problems)
        self._write_time = time.monotonic()


def _log_lost_part(result: PartResult) -> None:
    logger.error(
        "not stored: part %s at %s: %s (%s)", result.part, result.time, result.verdict, result.code
    )
