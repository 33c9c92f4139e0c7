"""A running line's periodic maintenance: reporting its disk, and applying its retention."""

import logging
import shutil
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from millsight.core.errors import MillsightError
from millsight.core.retention import RetentionConfig
from millsight.core.text import escape_surrogates
from millsight.operations.retention import RetentionJob, read_run_id
from millsight.store.database import Store, StoreError
from millsight.store.maintenance import LineHost, save_line_host
from millsight.store.overrides import SYSTEM_USERNAME

logger = logging.getLogger(__name__)

_REPORT_INTERVAL_SECONDS = 15
_RETENTION_INTERVAL_SECONDS = 3600
_CLOSE_TIMEOUT_SECONDS = 10


class LineMaintenance:
    """As a context manager, it works on threads of its own, so it never delays the line."""

    def __init__(
        self,
        store: Store,
        *,
        line: str,
        retention: RetentionConfig,
        config_path: str | Path | None,
        output_directory: str | Path,
    ) -> None:
        """Maintain the line named `line`, which writes to `store` and `output_directory`.

        `config_path` is its settings file, which backups copy. `retention` has its limits.
        """
        self._store, self._line, self._retention = store, line, retention
        self._config_path = _format_path(config_path) if config_path else None
        self._output_directory = Path(output_directory)
        self._retention_error: str | None = None
        self._stop_event = threading.Event()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self._start_thread(self._report_host, _REPORT_INTERVAL_SECONDS)
        if self._retention.is_enabled:
            self._start_thread(self._apply_retention, _RETENTION_INTERVAL_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _start_thread(self, task: Callable[[], None], interval_seconds: float) -> None:
        def repeat_task() -> None:
            while True:
                delay_seconds = interval_seconds
                try:
                    task()
                except StoreError:  # The line reports an outage of the store.
                    logger.debug("maintenance cannot access the store", exc_info=True)
                    delay_seconds = _REPORT_INTERVAL_SECONDS
                if self._stop_event.wait(delay_seconds):
                    return

        self._threads.append(threading.Thread(target=repeat_task, daemon=True))
        self._threads[-1].start()

    def _report_host(self) -> None:
        usage = None
        with suppress(OSError):
            usage = shutil.disk_usage(self._output_directory)
        line_host = LineHost(
            line=self._line,
            host=socket.gethostname(),
            config_path=self._config_path,
            output_directory=_format_path(self._output_directory),
            free_bytes=usage.free if usage else None,
            total_bytes=usage.total if usage else None,
            record_days=self._retention.record_days,
            output_days=self._retention.output_days,
            retention_error=self._retention_error,
            updated=datetime.now(UTC),
        )
        with self._store.write() as connection:
            save_line_host(connection, line_host)

    def _apply_retention(self) -> None:
        try:
            run_id = read_run_id(self._output_directory)
            job = RetentionJob(
                self._store,
                self._retention,
                line=self._line,
                active_run_id=run_id,
                stop=self._stop_event,
            )
            errors = job.run([self._output_directory] if run_id else [], SYSTEM_USERNAME).errors
        except StoreError:
            raise
        except Exception as error:  # Health shows it, and the next pass tries again.
            is_unexpected = not isinstance(error, MillsightError | OSError)
            logger.warning("retention failed: %s", error, exc_info=is_unexpected)
            errors = [str(error) or type(error).__name__]
        self._retention_error = escape_surrogates(errors[0]) if errors else None


def _format_path(path: str | Path) -> str:
    return escape_surrogates(str(Path(path).resolve()))
