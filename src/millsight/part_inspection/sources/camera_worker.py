"""The child process of `CameraSource`. Its arguments are the producer and the camera's JSON."""

import base64
import json
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from queue import Full, Queue

from millsight.core.child_process import ParentConnection
from millsight.core.errors import SourceError
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig, EncoderConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import CameraDisconnected, Frame, SourceContext
from millsight.streaming.sources.genicam import GenicamSource

_MAX_QUEUED_FRAMES = 2


def _send_frames(parent: ParentConnection, frames: Queue[tuple[Frame, float]]) -> None:
    while True:
        (array, bits, *_), arrival_time = frames.get()
        header = {"shape": array.shape, "dtype": array.dtype.str, "bits": bits}
        text = json.dumps(header | {"arrival_time": arrival_time})
        # Base64 needs no escaping, which the JSON encoder would scan for.
        pixels = base64.b64encode(array.tobytes()).decode()
        parent.send_message(f'{text[:-1]}, "pixels": "{pixels}"}}')


def run_camera(parent: ParentConnection, producer: str, camera: CameraConfig) -> None:
    """Send the frames and the problems of `camera` to `parent`, until that sends a message."""
    stop_listener = threading.Thread(target=parent.read_message, daemon=True)
    stop_listener.start()
    # A frame that waited in the driver's buffers would seem newer than it is, so the loop below
    # never waits for the parent.
    frames: Queue[tuple[Frame, float]] = Queue(_MAX_QUEUED_FRAMES)
    threading.Thread(target=_send_frames, args=(parent, frames), daemon=True).start()
    # With an encoder, the source takes a silent camera to be waiting for its trigger.
    config = BaseLineConfig(camera=(camera,), pixel_mm=1, encoder=EncoderConfig(pulses_per_m=1))
    source, is_connected = GenicamSource(SourceContext(producer, config)), False
    with closing(source.read_items(SourcePosition())) as items:
        for item in items:
            if not stop_listener.is_alive():
                return
            if isinstance(item, Frame):
                with suppress(Full):
                    frames.put_nowait((item, time.monotonic()))
            elif isinstance(item, CameraDisconnected):
                is_connected = False
                problem = f"the camera is disconnected: {item.reason}"
                parent.send_message(json.dumps({"problem": problem}))
            elif not is_connected:
                is_connected = True
                parent.send_message(json.dumps({"problem": None}))


def main() -> None:
    """Run the camera that `sys.argv` describes."""
    parent = ParentConnection()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops the child.
    try:
        run_camera(parent, sys.argv[1], CameraConfig.model_validate_json(sys.argv[2]))
    except SourceError as error:
        parent.send_message(json.dumps({"problem": str(error)}))


if __name__ == "__main__":
    main()
