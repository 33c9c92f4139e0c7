"""From a trigger to exactly one answer, by the deadline. Every path but one ends in a reject."""

import logging
import threading
import time
import uuid
import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

from cachetools import TTLCache

from millsight.core.parallel import WORKER_COUNT
from millsight.core.part_records import CellStatus, PartCode, PartResult, ViewResult
from millsight.core.text import escape_surrogates
from millsight.part_inspection.config import PartsConfig
from millsight.part_inspection.models import ViewModels
from millsight.part_inspection.recorder import PartRecorder
from millsight.part_inspection.sources.base import Failure, FrameRequest, ViewSource
from millsight.part_inspection.triggers import Trigger
from millsight.part_inspection.views import FrameHistory, ViewInspector, ViewOutcome
from millsight.store.database import StoreError

logger = logging.getLogger(__name__)

MAX_PENDING_PARTS = 32
STOPPED_PROBLEM = "the cell has stopped"
_DUPLICATE_SECONDS = 30
_MAX_REMEMBERED_TRIGGERS = 100_000
_TIMEOUT = Failure(PartCode.TIMEOUT, "the inspection did not finish before the deadline")


@dataclass
class PendingPart:
    """A trigger's answer to come. `answer` always resolves, by the deadline, to a result."""

    answer: Future[PartResult] = field(default_factory=Future)
    veto: Failure | None = None
    """Set it to make the answer a reject, if that would be a pass and is not yet given."""

    def __post_init__(self) -> None:
        self.answer.set_running_or_notify_cancel()  # A client that leaves cannot cancel it.


class _KnownTrigger(NamedTuple):
    part: PendingPart
    deadline: float
    image_checksums: dict[str, int]


class PartInspector:
    """A thread for each part waits, never past the deadline, for its views and for the store."""

    def __init__(
        self,
        config: PartsConfig,
        sources: Mapping[str, ViewSource],
        models: ViewModels,
        history: FrameHistory,
        recorder: PartRecorder,
    ) -> None:
        self.config = config
        self._sources, self._models = sources, models
        self._history, self._recorder = history, recorder
        self._part_executor = ThreadPoolExecutor(MAX_PENDING_PARTS)
        self._view_executor = ThreadPoolExecutor(MAX_PENDING_PARTS * len(sources))
        # In a burst, the first parts finish in time if the others wait.
        self._inference_slots = threading.Semaphore(WORKER_COUNT)
        self._lock = threading.Lock()
        self._known_triggers: TTLCache[tuple[str, int], _KnownTrigger] = TTLCache(
            _MAX_REMEMBERED_TRIGGERS, _DUPLICATE_SECONDS + config.deadline_ms / 1000
        )
        self._pending_count = self._passed_count = self._rejected_count = 0
        self._is_closed = False

    def list_source_problems(self) -> list[str]:
        """Return why views cannot get frames."""
        return [
            escape_surrogates(f"view {name}: {problem}")
            for name, source in self._sources.items()
            if (problem := source.get_problem())
        ]

    def get_status(self) -> CellStatus:
        """Return whether a part could pass now, and the counts so far."""
        problems = [STOPPED_PROBLEM]
        if not self._is_closed:
            problems = self.list_source_problems()
            if store_problem := self._recorder.get_problem():
                problems.append(store_problem)
        return CellStatus(
            self.config.name, tuple(problems), self._passed_count, self._rejected_count
        )

    def submit_trigger(self, trigger: Trigger) -> PendingPart:
        """Begin to inspect the part of `trigger`, and return at once."""
        part, deadline = PendingPart(), trigger.arrival_time + self.config.deadline_ms / 1000
        checksums = {} if trigger.sequence is None else _compute_image_checksums(trigger)
        with self._lock:
            failure = self._check_trigger(trigger)
            if trigger.sequence is not None:
                known = _KnownTrigger(part, deadline, checksums)
                first = self._known_triggers.setdefault((trigger.part, trigger.sequence), known)
                if first is not known:
                    return self._answer_duplicate(trigger, known, first)
            requests = self._request_frames(trigger, deadline)
            if not failure:
                self._pending_count += 1
                self._part_executor.submit(self._inspect_part, part, trigger, deadline, requests)
                return part
        self._answer_part(part, trigger, self._build_result(trigger, failure), {})
        return part

    def close(self) -> None:
        """Reject further triggers, and wait for the answers to the pending ones."""
        with self._lock:
            self._is_closed = True
        self._part_executor.shutdown()
        self._view_executor.shutdown(wait=False, cancel_futures=True)

    def _request_frames(self, trigger: Trigger, deadline: float) -> dict[str, FrameRequest]:
        """A part that is rejected unseen still claims its frames, or the next would get them."""
        return {
            name: source.request_frame(trigger, deadline) for name, source in self._sources.items()
        }

    def _check_trigger(self, trigger: Trigger) -> Failure | None:
        if self._is_closed:
            return Failure(PartCode.STOPPED, STOPPED_PROBLEM)
        if trigger.error:
            return Failure(PartCode.INVALID_TRIGGER, trigger.error)
        expected_names = [view.name for view in self.config.view if not view.source]
        if unexpected_names := sorted(set(trigger.images) - set(expected_names)):
            reason = (
                f"the trigger has an image for {unexpected_names[0]!a:.100}, "
                f"but the views without a source are {expected_names}"
            )
            return Failure(PartCode.INVALID_TRIGGER, reason)
        if self._pending_count >= MAX_PENDING_PARTS:
            return Failure(PartCode.OVERLOAD, f"{MAX_PENDING_PARTS} parts are already waiting")
        return None

    def _answer_duplicate(
        self, trigger: Trigger, duplicate: _KnownTrigger, first: _KnownTrigger
    ) -> PendingPart:
        """After the deadline, a repeated trigger may be another part after a counter's reset."""
        answer = duplicate.part.answer
        if (
            trigger.arrival_time < first.deadline
            and duplicate.image_checksums == first.image_checksums
        ):
            first.part.answer.add_done_callback(
                lambda done: answer.set_result(replace(done.result(), duplicate=True))
            )
        else:
            self._request_frames(trigger, duplicate.deadline)
            reason = "an earlier trigger had the same part id and sequence number"
            result = self._build_result(trigger, Failure(PartCode.DUPLICATE_TRIGGER, reason))
            answer.set_result(replace(result, duplicate=True, latency_ms=0))
        return duplicate.part

    def _inspect_part(
        self,
        part: PendingPart,
        trigger: Trigger,
        deadline: float,
        requests: Mapping[str, FrameRequest],
    ) -> None:
        outcomes: dict[str, ViewOutcome] = {}
        result = self._build_result(trigger, _TIMEOUT)
        try:
            outcomes = self._inspect_views(trigger, deadline, requests)
            result = _combine_views(result, tuple(outcome.result for outcome in outcomes.values()))
            if result.passed and not part.veto:
                self._recorder.commit_pass(result, deadline)
        except StoreError as error:
            result = replace(result, code=PartCode.STORE_UNAVAILABLE, reason=str(error))
        except Exception as error:  # The PLC gets an answer whatever fails.
            logger.exception("cannot inspect the part %s", trigger.part)
            result = replace(result, code=PartCode.INTERNAL_ERROR, reason=ascii(error))
        with self._lock:
            self._pending_count -= 1
        self._answer_part(part, trigger, result, outcomes)

    def _inspect_views(
        self, trigger: Trigger, deadline: float, requests: Mapping[str, FrameRequest]
    ) -> dict[str, ViewOutcome]:
        inspectors = self._models.inspectors
        futures = {
            name: self._view_executor.submit(
                self._inspect_view, inspectors[name], request, trigger.part, deadline
            )
            for name, request in requests.items()
        }
        finished, _ = wait(futures.values(), max(deadline - time.monotonic(), 0))
        outcomes = {}
        for name, future in futures.items():
            future.cancel()
            outcome = future.result() if future in finished else None
            if outcome is None:
                code, reason = requests[name].failure or _TIMEOUT
                outcome = ViewOutcome(ViewResult(name, code, escape_surrogates(reason)))
            outcomes[name] = outcome
        return outcomes

    def _inspect_view(
        self, inspector: ViewInspector, request: FrameRequest, part: str, deadline: float
    ) -> ViewOutcome | None:
        if (frame := request.wait_for_frame()) is None:
            return None
        with self._inference_slots:
            if time.monotonic() >= deadline:
                return None
            return inspector.inspect_frame(frame, part, self._history)

    def _build_result(self, trigger: Trigger, failure: Failure) -> PartResult:
        age_seconds = time.monotonic() - trigger.arrival_time
        return PartResult(
            id=uuid.uuid4().hex,
            cell=self.config.name,
            part=trigger.part,
            sequence=trigger.sequence,
            time=datetime.fromtimestamp(time.time() - age_seconds, UTC),
            protocol=trigger.protocol,
            code=failure.code,
            reason=failure.reason,
        )

    def _answer_part(
        self,
        part: PendingPart,
        trigger: Trigger,
        result: PartResult,
        outcomes: Mapping[str, ViewOutcome],
    ) -> None:
        with self._lock:
            # The wait for the lock counts towards the deadline too.
            elapsed_ms = 1000 * (time.monotonic() - trigger.arrival_time)
            veto = part.veto or (_TIMEOUT if elapsed_ms >= self.config.deadline_ms else None)
            if result.passed and veto:
                result = replace(result, code=veto.code, reason=veto.reason)
            self._passed_count += result.passed
            self._rejected_count += not result.passed
        latency_ms = round(elapsed_ms, 1)
        result = replace(result, latency_ms=latency_ms)
        part.answer.set_result(result)
        images = {name: outcome.image for name, outcome in outcomes.items() if outcome.image}
        self._recorder.add_part(result, images)
        logger.info(
            "part %s: %s (%s) in %g ms", result.part, result.verdict, result.code, latency_ms
        )


def _compute_image_checksums(trigger: Trigger) -> dict[str, int]:
    return {
        name: zlib.crc32(image if isinstance(image, bytes) else image.tobytes())
        for name, image in trigger.images.items()
    }


def _combine_views(result: PartResult, views: tuple[ViewResult, ...]) -> PartResult:
    """Return `result` with `views`. A defect gives the code, or else the first failed view."""
    failed_views = [view for view in views if view.code is not PartCode.OK]
    if not failed_views:
        return replace(result, code=PartCode.OK, reason=None, views=views)
    view = min(failed_views, key=lambda view: view.code is not PartCode.DEFECT)
    label = view.label if view.code is PartCode.DEFECT else None
    reason = f"{view.name}: {view.reason}"
    return replace(result, code=view.code, reason=reason, label=label, views=views)
