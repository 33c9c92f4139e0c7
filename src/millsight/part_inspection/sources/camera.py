"""A GenICam camera, in a child process: a GenTL producer opens only once in each process."""

import base64
import json
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from millsight.core.child_process import ChildProcess
from millsight.core.errors import SourceError, require_packages
from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.sources.base import PartFrame
from millsight.part_inspection.sources.matching import ArrivalSource
from millsight.streaming.sources.base import START_TIMEOUT_SECONDS, resolve_existing_path

_WORKER_MODULE = "millsight.part_inspection.sources.camera_worker"
_RESTART_SECONDS = 1
_STOP_TIMEOUT_SECONDS = 5


class CameraSource(ArrivalSource):
    """Restarts the child process if it exits. The child reopens a disconnected camera."""

    def __init__(self, config: ViewConfig, needs_colour: Callable[[], bool]) -> None:
        super().__init__(config, needs_colour)
        producer = resolve_existing_path(Path(str(config.source)))
        require_packages("harvesters", extra="cameras", feature="a GenICam camera")
        camera = config.model_dump_json(include={"name", "serial", "features"})
        self._arguments = [str(producer), camera]
        self._problem: str | None = None
        self._is_started, self._is_closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_worker, daemon=True)
        self._process = ChildProcess(_WORKER_MODULE, self._arguments)
        self._thread.start()
        problem: str | None = f"camera {config.name} did not start within {START_TIMEOUT_SECONDS} s"
        if self._is_started.wait(START_TIMEOUT_SECONDS):
            problem = self._problem
        if problem:
            self.close()
            raise SourceError(problem)

    def get_problem(self) -> str | None:
        return self._problem

    def close(self) -> None:
        with self._lock:
            self._is_closed.set()
        self._process.send_message("{}")  # A camera that is not closed stays locked for a while.
        self._thread.join(_STOP_TIMEOUT_SECONDS)
        self._process.kill()

    def _run_worker(self) -> None:
        while not self._is_closed.is_set():
            for line in self._process.read_messages():
                self._handle_message(line)
            exit_code = self._process.wait_for_exit()
            self._problem = self._problem or f"the camera's process exited with code {exit_code}"
            self._is_started.set()
            self._is_closed.wait(_RESTART_SECONDS)
            with self._lock:
                if not self._is_closed.is_set():
                    self._process = ChildProcess(_WORKER_MODULE, self._arguments)

    def _handle_message(self, line: bytes) -> None:
        message = json.loads(line)
        self._problem = message.get("problem")
        self._is_started.set()
        if "pixels" in message:
            array = np.frombuffer(base64.b64decode(message["pixels"]), message["dtype"])
            frame = PartFrame(array.reshape(message["shape"]), message["bits"])
            self.add_frame(frame, message["arrival_time"])
