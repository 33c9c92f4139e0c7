"""A Python child process that exchanges JSON lines with its parent, and shares the parent's log.

The child is started with `python -m`, so the user's script needs no `__main__` guard.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

_LOGGER_NAME = "millsight"
_LOG_LEVEL_VARIABLE = "MILLSIGHT_CHILD_LOG_LEVEL"
_LOG_RECORD_KEY = "log_record"
_LOG_RECORD_PREFIX = f'{{"{_LOG_RECORD_KEY}":'.encode()
_LOG_RECORD_FIELDS = ("name", "levelno", "levelname", "created", "msecs", "process", "lineno")


class ChildProcess:
    """The parent's side. The child's side is a `ParentConnection`."""

    def __init__(
        self,
        module: str,
        arguments: Sequence[str] = (),
        default_environment: Mapping[str, str] | None = None,
        **popen_options: Any,
    ) -> None:
        """Run `module` with the command-line `arguments`.

        `default_environment` gives values for the variables that the parent does not set.
        `popen_options` are passed to `subprocess.Popen`.
        """
        log_level = logging.getLogger(_LOGGER_NAME).getEffectiveLevel()
        self._process: subprocess.Popen[bytes] = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**(default_environment or {}), **os.environ, _LOG_LEVEL_VARIABLE: str(log_level)},
            **popen_options,
        )
        self.pid = self._process.pid

    def send_message(self, message: str) -> None:
        """Send `message`, one line of JSON. It is discarded if the child has exited."""
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(message.encode() + b"\n")
            self._process.stdin.flush()

    def read_messages(self) -> Iterator[bytes]:
        """Yield each line of JSON until the child exits, and log its log records here."""
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                if not line.endswith(b"\n"):  # The child was killed while it wrote.
                    return
                if line.startswith(_LOG_RECORD_PREFIX):
                    record = logging.makeLogRecord(json.loads(line)[_LOG_RECORD_KEY])
                    logging.getLogger(record.name).handle(record)
                elif line.startswith(b"{"):  # A library may print while the child imports it.
                    yield line

    def wait_for_exit(self) -> int:
        """Return the child's exit code, once it has exited."""
        exit_code = self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        return exit_code

    def kill(self) -> None:
        """Kill the child, if it is running, and wait for its exit."""
        self._process.kill()
        self.wait_for_exit()


class ParentConnection:
    """The child's side. Create one, first thing in the child. Any thread may send."""

    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        self._output_lock = threading.Lock()
        self._output.write(b"\n")  # Terminates an incomplete line that an import printed.
        os.dup2(2, 1)  # What a library prints must not be mixed with the messages.
        # On Windows, a DLL that loads queries descriptor 0, and blocks while a read is pending.
        self._input = os.fdopen(os.dup(0), "rb")
        with open(os.devnull, "rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        package_logger = logging.getLogger(_LOGGER_NAME)
        package_logger.setLevel(int(os.environ.get(_LOG_LEVEL_VARIABLE, logging.WARNING)))
        package_logger.addHandler(_ForwardingHandler(self.send_message))
        package_logger.propagate = False

    def send_message(self, message: str) -> None:
        """Send `message`, a JSON object on one line. Exit at once if the parent has exited."""
        try:
            with self._output_lock:
                self._output.write(message.encode() + b"\n")
                self._output.flush()
        except OSError:
            os._exit(1)

    def read_message(self) -> bytes:
        """Return the parent's next line of JSON. Exit at once if the parent has exited."""
        line = self._input.readline()
        if not line.endswith(b"\n"):
            os._exit(1)
        return line


class _ForwardingHandler(logging.Handler):
    def __init__(self, send_message: Callable[[str], None]) -> None:
        super().__init__()
        self._send_message = send_message

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: getattr(record, name) for name in _LOG_RECORD_FIELDS}
        fields["processName"] = f"Child-{record.process}"
        fields["msg"] = record.getMessage()
        if record.exc_info:
            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        self._send_message(json.dumps({_LOG_RECORD_KEY: fields}))
