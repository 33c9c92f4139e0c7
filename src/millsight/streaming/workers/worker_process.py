"""The entry point of a camera worker's process. Optional arguments: a bundle and a device."""

import gc
import logging
import os
import signal
import sys
import threading
import time

from millsight.core.child_process import ParentConnection
from millsight.core.errors import MillsightError
from millsight.core.memory import MallocTrimmer
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import ImageModel
from millsight.streaming.messages import (
    MessageEnvelope,
    WorkerCommand,
    WorkerEvent,
    WorkerEventKind,
    WorkerMessage,
)
from millsight.streaming.workers.camera_worker import CameraWorker, CameraWorkerConfig

logger = logging.getLogger("millsight.streaming.workers.worker_process")

_KEEPALIVE_INTERVAL_SECONDS = 0.5
# SIGBREAK is Ctrl+Break on Windows.
_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK")


def _preload_model(path: str, device: str) -> ImageModel | None:
    try:
        return ImageModel(Bundle.open(path), device=device)
    except (MillsightError, OSError):  # The worker loads it again, and reports the error.
        logger.debug("cannot preload the model %s", path, exc_info=True)
        return None


def run_worker_process() -> None:
    for number in signal.Signals:
        if number.name in _STOP_SIGNAL_NAMES:
            signal.signal(number, signal.SIG_IGN)  # The supervisor sends a command to stop.
    gc.set_threshold(100_000)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Slow to import.
    parent = ParentConnection()

    def send_message(message: WorkerMessage) -> None:
        parent.send_message(MessageEnvelope(message=message).model_dump_json())

    model = _preload_model(*sys.argv[1:]) if sys.argv[1:] else None
    config = CameraWorkerConfig.model_validate_json(parent.read_message())
    worker = CameraWorker(config, send_message, model)
    del model  # A promotion must be able to free it.

    def receive_commands() -> None:
        while True:
            worker.handle_command(WorkerCommand.model_validate_json(parent.read_message()))

    def send_keepalives() -> None:
        trimmer = MallocTrimmer()
        while True:
            time.sleep(_KEEPALIVE_INTERVAL_SECONDS)
            if worker.take_source_activity():
                send_message(WorkerEvent(WorkerEventKind.KEEPALIVE))
                trimmer.trim_if_due()

    for task in (receive_commands, send_keepalives):
        threading.Thread(target=task, daemon=True).start()
    worker.run()
    os._exit(0)  # A normal exit would wait for the thread that reads the command pipe.


if __name__ == "__main__":
    run_worker_process()
