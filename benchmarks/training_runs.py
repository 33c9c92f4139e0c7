"""Resumable trainings that several benchmark processes can share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

import millsight
from millsight.core.progress import Progress

_LOG_INTERVAL_SECONDS = 30


class LogProgress(Progress):
    """Prints the messages, and the status at intervals and at each change of phase."""

    def __init__(self) -> None:
        self._start_time = self._next_log_time = time.monotonic()
        self._phase = ""

    def say(self, message: str) -> None:
        print(f"{time.monotonic() - self._start_time:6.0f} s  {message}", flush=True)

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        phase = status.partition(" ")[0]
        if phase != self._phase or time.monotonic() >= self._next_log_time:
            self._phase, self._next_log_time = phase, time.monotonic() + _LOG_INTERVAL_SECONDS
            self.say(f"{share:4.0%} {status}")


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Wait until no other process is writing `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        yield


def train_once(data: Any, directory: Path, **options: Any) -> millsight.Model:
    """Return the model in `directory`, first training it with `options` unless it exists."""
    with lock_path(directory):
        if not (directory / "manifest.json").exists():
            millsight.train(data, directory, progress=LogProgress(), **options)
    return millsight.load(directory)
