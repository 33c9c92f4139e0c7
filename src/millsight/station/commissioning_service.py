"""A commissioning at the station: its background jobs, and promoting its model."""

import logging
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from millsight.commissioning.loop import CommissioningLoop
from millsight.commissioning.rounds import DEFAULT_STRATEGY, RoundStrategy
from millsight.commissioning.training_request import explain_untrainable, require_training
from millsight.core.child_process import ChildProcess
from millsight.core.errors import MillsightError
from millsight.core.progress import Progress
from millsight.station.model_registry import ModelRegistry
from millsight.station.retraining_messages import RetrainingUpdate
from millsight.station.retraining_process import launch_low_priority_process
from millsight.store.database import Store
from millsight.store.queries import list_line_states
from millsight.store.request_errors import ConflictError

logger = logging.getLogger(__name__)

_WORKER_MODULE = "millsight.station.commissioning_worker"


@dataclass(frozen=True)
class CommissioningJob:
    """The latest training or selection."""

    state: Literal["running", "done", "failed", "stopped"]
    message: str
    progress: float = 0


class _JobStoppedError(Exception):
    """Ends the job's thread once a stop is requested."""


class _JobProgress(Progress):
    def __init__(self, update_job: Callable[[float, str], None]) -> None:
        self._update_job = update_job

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        self._update_job(share, status)


class CommissioningService:
    """Runs one job at a time. Labelling can go on meanwhile."""

    def __init__(self, loop: CommissioningLoop, store: Store, registry: ModelRegistry) -> None:
        self.loop = loop
        self.job: CommissioningJob | None = None
        self._store, self._registry = store, registry
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._child: ChildProcess | None = None
        if not loop.state.frames:
            self.start_round(None, DEFAULT_STRATEGY)

    def start_round(self, count: int | None, strategy: RoundStrategy) -> None:
        """Start to select `count` frames by `strategy`, or raise `ConflictError`."""
        is_readiness = strategy == "readiness"
        if not self.loop.count_unused_frames(("val", "test") if is_readiness else None):
            raise ConflictError(
                f"no {'held-out ' * is_readiness}frame is left. Add frames to the directory, and "
                "run millsight commission again"
            )
        self._start_job(partial(self._select_frames, count, strategy))

    def start_training(self, minutes: float) -> None:
        """Start to train for `minutes`. If every frame is labelled, the next round follows."""
        require_training()
        if reason := explain_untrainable(self.loop.state):
            raise ConflictError(reason)
        self._start_job(partial(self._train_model, minutes))

    def stop_job(self) -> None:
        """Stop the running job, if any. The previous model and all labels remain."""
        with self._lock:
            self._stop_event.set()
            if child := self._child:
                child.kill()
            if self._thread:
                self._thread.join()

    def close(self) -> None:
        """Stop the running job. The loop stays open, for its owner to close."""
        self.stop_job()

    def promote_model(self, model_id: str, username: str, ignore_concerns: bool) -> None:
        """Register the loop's model, which must be `model_id`, and promote it as `username`.

        A model that is not ready raises `ConflictError`, unless `ignore_concerns`.
        """
        model, readiness = self.loop.model, self.loop.assess_readiness()
        if not (model and model.id == readiness.model == model_id):
            raise ConflictError(f"{model_id} is not the latest model; check it and try again")
        if readiness.verdict != "ready" and not ignore_concerns:
            raise ConflictError(f"Readiness: {readiness.verdict}. {' '.join(readiness.advice)}")
        name = f"Commissioning, {len(list(self.loop.state.iterate_labelled('train')))} frames"
        self._registry.import_bundle(model.bundle, name, username)
        self._registry.promote_model(model_id, username, ignore_concerns, None)

    def _start_job(self, run_job: Callable[[], str]) -> None:
        with self._lock:
            if self.job and self.job.state == "running":
                raise ConflictError("a training or a selection is already running")
            self._stop_event.clear()
            self.job = CommissioningJob("running", "starting")
            self._thread = threading.Thread(target=self._run_job, args=(run_job,), daemon=True)
            self._thread.start()

    def _run_job(self, run_job: Callable[[], str]) -> None:
        try:
            self.job = CommissioningJob("done", run_job(), 1)
        except _JobStoppedError:
            self.job = CommissioningJob("stopped", "Stopped on request.")
        except (MillsightError, OSError) as error:
            logger.warning("commissioning failed: %s", error)
            self.job = CommissioningJob("failed", str(error))
        except Exception as error:
            logger.exception("commissioning raised an unexpected error")
            self.job = CommissioningJob("failed", f"{type(error).__name__}; see the station's log")

    def _update_job(self, fraction: float, message: str) -> None:
        if self._stop_event.is_set():
            raise _JobStoppedError
        assert self.job
        self.job = replace(self.job, progress=fraction, message=message)

    def _select_frames(self, count: int | None, strategy: RoundStrategy) -> str:
        self._update_job(0, "selecting frames")
        frames = self.loop.start_round(count, strategy, _JobProgress(self._update_job))
        if not frames:
            return "No frame with metal is left to select."
        return f"Round {frames[0].round} has {len(frames)} frames."

    def _train_model(self, minutes: float) -> str:
        with tempfile.TemporaryDirectory() as work_directory:
            request = self.loop.prepare_training(minutes, Path(work_directory))
            try:
                self._run_worker(request.model_dump_json())
            finally:  # A worker that is stopped at its very end has replaced the model.
                self.loop.load_model()
        self._update_job(1, "checking the labels")
        self.loop.assess_readiness()
        self.loop.find_suspect_labels()
        frames = self.loop.state.frames.values()
        if any(frame.is_unfinished for frame in frames) or not self.loop.count_unused_frames():
            return "The model is trained."
        if self.loop.assess_readiness().verdict == "ready":
            return "The model is trained, and ready."
        return f"The model is trained. {self._select_frames(None, DEFAULT_STRATEGY)}"

    def _run_worker(self, request: str) -> None:
        with self._store.read() as connection:
            is_line_running = any(line.is_inspecting for line in list_line_states(connection))
        # The user waits for this training, so it yields the CPU only to a line.
        if is_line_running:
            child = self._child = launch_low_priority_process(_WORKER_MODULE, is_line_running)
        else:
            child = self._child = ChildProcess(_WORKER_MODULE, start_new_session=True)
        update = RetrainingUpdate()
        try:
            self._update_job(0, "starting to train")
            child.send_message(request)
            for message in child.read_messages():
                update = RetrainingUpdate.model_validate_json(message)
                self._update_job(update.progress or 0, update.status)
            exit_code = child.wait_for_exit()
        finally:
            self._child = None
            child.kill()
        if self._stop_event.is_set():
            raise _JobStoppedError
        if exit_code:
            raise MillsightError(update.error or f"the training exited with code {exit_code}")
