"""The supervisor's connection to one worker: a child process, or a thread of this process."""

import threading
from collections import deque

from millsight.core.child_process import ChildProcess
from millsight.core.resources import build_worker_environment
from millsight.runtime.model import ImageModel
from millsight.streaming.messages import (
    MessageEnvelope,
    WorkerCommand,
    WorkerCommandKind,
    WorkerEvent,
    WorkerEventKind,
    WorkerMessage,
)
from millsight.streaming.sources.base import FrameArrays
from millsight.streaming.workers.camera_worker import CameraWorker, CameraWorkerConfig

WORKER_MODULE = "millsight.streaming.workers.worker_process"
# The limit on queued messages while the store is unavailable. Past it, a live source drops frames.
_MAX_QUEUED_BYTES = 2**26
_JOIN_TIMEOUT_SECONDS = 10
_WORKER_ENVIRONMENT = {
    "OPENCV_FOR_THREADS_NUM": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc returns freed memory in full only from its first arena.
    "MALLOC_ARENA_MAX": "1",
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
    "OPENCV_LOG_LEVEL": "SILENT",
}


class WorkerConnection:
    def __init__(self, message_available: threading.Condition) -> None:
        """`message_available` is notified whenever a message arrives."""
        self._condition = message_available
        self._messages: deque[WorkerMessage] = deque()
        self._queued_bytes = 0
        self._is_closed = False
        self._process: ChildProcess | None = None
        self._worker: CameraWorker | None = None

    def start_thread(
        self, config: CameraWorkerConfig, model: ImageModel | None, arrays: FrameArrays
    ) -> None:
        """Run the worker for `config` on a thread, with a loaded `model` and `arrays`."""
        self._worker = CameraWorker(config, self.put_message, model, arrays)
        self._thread = threading.Thread(target=self._worker.run, daemon=True)
        self._thread.start()

    def spawn_process(self, model_path: str | None, device: str, process_count: int) -> None:
        """Start a process, which loads `model_path` on `device` and waits for `configure_process`.

        It shares the cores with the others of `process_count` processes.
        """
        self.kill_process()
        arguments = [model_path, device] if model_path else []
        environment = _WORKER_ENVIRONMENT | build_worker_environment(process_count)
        self._process = ChildProcess(WORKER_MODULE, arguments, environment)
        threading.Thread(target=self._read_messages, args=(self._process,), daemon=True).start()

    def configure_process(self, config: CameraWorkerConfig) -> None:
        """Have the spawned process run the worker that `config` describes."""
        assert self._process
        self._process.send_message(config.model_dump_json(exclude_unset=True))

    def kill_process(self) -> None:
        if self._process:
            self._process.kill()

    def send_command(self, command: WorkerCommand) -> None:
        """Send `command`. If the process has exited, a FAILED event reports that."""
        if self._worker:
            self._worker.handle_command(command)
        elif self._process:
            self._process.send_message(command.model_dump_json())

    def put_message(self, message: WorkerMessage) -> None:
        """Queue `message` from the worker, waiting while the queue is full."""
        with self._condition:
            while self._queued_bytes >= _MAX_QUEUED_BYTES and not self._is_closed:
                self._condition.wait()
            if not self._is_closed:
                self._messages.append(message)
                self._queued_bytes += _estimate_bytes(message)
                self._condition.notify_all()

    def peek_message(self) -> WorkerMessage | None:
        return self._messages[0] if self._messages else None

    def pop_message(self) -> WorkerMessage:
        with self._condition:
            if self._queued_bytes >= _MAX_QUEUED_BYTES:
                self._condition.notify_all()
            message = self._messages.popleft()
            self._queued_bytes -= _estimate_bytes(message)
        return message

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        if self._worker:
            self.send_command(WorkerCommand(kind=WorkerCommandKind.STOP))
            self._thread.join(_JOIN_TIMEOUT_SECONDS)  # Python aborts if it exits during inference.
        self.kill_process()

    def _read_messages(self, process: ChildProcess) -> None:
        for line in process.read_messages():
            message = MessageEnvelope.model_validate_json(line).message
            self.put_message(message)
            if isinstance(message, WorkerEvent) and message.is_final:
                return
        error = f"its process ended with code {process.wait_for_exit()}"
        self.put_message(WorkerEvent(WorkerEventKind.FAILED, error))


def _estimate_bytes(message: WorkerMessage) -> int:
    if isinstance(message, WorkerEvent):
        return 1000
    fragment_bytes = sum(1000 + len(fragment.crop or b"") for fragment in message.fragments)
    return 3000 + len(message.preview or b"") + fragment_bytes + 500 * len(message.gaps)
