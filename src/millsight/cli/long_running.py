"""What the commands share that run until they are stopped."""

import signal
import sys
import threading
import time

from millsight.cli.terminal import report_message
from millsight.core.progress import Progress

_STATUS_INTERVAL_SECONDS = 5
_REDIRECTED_STATUS_INTERVAL_SECONDS = 60
# Only Windows has SIGBREAK, which Ctrl+Break and service managers send.
_STOP_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK")


class LogProgress(Progress):
    """A job that may never end gets a log in place of a bar."""

    def __init__(self) -> None:
        self._last_status_time = time.monotonic()

    def say(self, message: str) -> None:
        report_message(f"{time.strftime('%H:%M:%S')} {message}")

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        interval = _REDIRECTED_STATUS_INTERVAL_SECONDS
        if sys.stderr.isatty():
            interval = _STATUS_INTERVAL_SECONDS
        if time.monotonic() - self._last_status_time > interval:
            self._last_status_time = time.monotonic()
            self.say(status)


def create_stop_event() -> threading.Event:
    """Return an event that Ctrl+C or a service manager's stop signal sets."""
    stop = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # A second signal exits at once, which is also safe.

    for name in _STOP_SIGNAL_NAMES:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), request_stop)
    return stop
