"""Inspecting uploads in batches that span requests, and storing them before they are answered."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from millsight.core.errors import MillsightError
from millsight.core.parallel import WORKER_COUNT
from millsight.runtime.model import ImageModel
from millsight.station.metrics import StationMetrics
from millsight.store.database import Store
from millsight.store.filters import JsonRow
from millsight.store.image_priority import compute_image_priority
from millsight.store.images import ImageUpload, add_images

MAX_PENDING_COUNT = 1024
_MAX_BATCH_SIZE = 16
_MAX_BATCH_BYTES = 2**20


class OverloadError(MillsightError):
    """Too much work is pending. The same request can succeed shortly."""


@dataclass(frozen=True, slots=True)
class InspectionRequest:
    """One uploaded file. `result` resolves to its record once that is stored."""

    name: str
    content: bytes
    username: str
    min_score: float | None
    keep_file: bool
    arrival_time: float = field(default_factory=time.perf_counter)
    result: Future[JsonRow] = field(default_factory=Future)


class BatchExecutor:
    """An idle thread takes what is pending, so one image starts at once and load makes batches."""

    def __init__(
        self, store: Store, get_model: Callable[[], ImageModel], metrics: StationMetrics
    ) -> None:
        self._store = store
        self._get_model = get_model
        self._metrics = metrics
        self._pending: deque[InspectionRequest] = deque()
        self._condition = threading.Condition()
        self._is_closed = False
        metrics.pending_count.set_function(lambda: len(self._pending))
        # One more than the cores, for the thread that waits for the disk.
        self._threads = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(WORKER_COUNT + 1)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, requests: Sequence[InspectionRequest]) -> None:
        """Queue all of `requests`, or none and raise `OverloadError`."""
        with self._condition:
            if len(self._pending) + len(requests) > MAX_PENDING_COUNT:
                raise OverloadError(f"more than {MAX_PENDING_COUNT} images would be waiting")
            self._pending += requests
            self._condition.notify(len(requests))

    def close(self) -> None:
        """Finish the pending requests, and end the threads."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()

    def _take_batch(self) -> list[InspectionRequest]:
        """Block until requests are pending. The batch is empty once the executor is closed."""
        batch: list[InspectionRequest] = []
        byte_count = 0
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            while self._pending and len(batch) < _MAX_BATCH_SIZE:
                request = self._pending[0]
                byte_count += len(request.content)
                if batch and (
                    byte_count > _MAX_BATCH_BYTES or request.min_score != batch[0].min_score
                ):
                    break
                batch.append(self._pending.popleft())
        return batch

    def _run_worker(self) -> None:
        while batch := self._take_batch():
            batch = [request for request in batch if request.result.set_running_or_notify_cancel()]
            if not batch:
                continue
            try:
                records = self._inspect_and_store(batch)
            except Exception as error:  # Each request's handler raises it, with its traceback.
                for request in batch:
                    request.result.set_exception(error)
            else:
                for request, record in zip(batch, records, strict=True):
                    request.result.set_result(record)

    def _inspect_and_store(self, batch: list[InspectionRequest]) -> list[JsonRow]:
        model = self._get_model()
        files = [(request.name, request.content) for request in batch]
        inspections = model.inspect_encoded(files, batch[0].min_score)
        thresholds = {entry.name: entry.threshold for entry in model.classes}
        uploads = []
        for request, inspection in zip(batch, inspections, strict=True):
            content = (
                request.content if request.keep_file and inspection.verdict != "error" else None
            )
            priority = compute_image_priority(inspection, thresholds)
            uploads.append(ImageUpload(inspection, content, request.username, priority))
        with self._store.write() as connection:
            records = add_images(connection, uploads)
        self._metrics.batch_size.observe(len(batch))
        for request, inspection in zip(batch, inspections, strict=True):
            self._metrics.image_count.labels(inspection.verdict).inc()
            self._metrics.latency.observe(time.perf_counter() - request.arrival_time)
        return records
