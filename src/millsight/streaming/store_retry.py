"""Repeating a line's operations on the store during an outage."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from millsight.core.text import escape_surrogates
from millsight.store.database import StoreError

logger = logging.getLogger(__name__)

_RETRY_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class StoreRetrier:
    timeout_seconds: float
    is_timeout_suspended: Callable[[], bool]
    """The timeout counts only from the last time that this was true."""
    report_outage: Callable[[str], None]
    """Receives the first error of each outage."""

    def run_operation(self, operation: Callable[[], None]) -> str | None:
        """Repeat `operation` until the store is available, and return its first error, if any."""
        first_error: str | None = None
        timeout_start = time.monotonic()

        def should_give_up(state: tenacity.RetryCallState) -> bool:
            nonlocal first_error, timeout_start
            if first_error is None:
                assert state.outcome
                logger.info("the store is unavailable", exc_info=state.outcome.exception())
                first_error = escape_surrogates(str(state.outcome.exception()))
                self.report_outage(first_error)
            if self.is_timeout_suspended():
                timeout_start = time.monotonic()
                return False
            return time.monotonic() - timeout_start >= self.timeout_seconds

        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreError),
            wait=tenacity.wait_fixed(_RETRY_INTERVAL_SECONDS),
            stop=should_give_up,
            reraise=True,
        )(operation)
        return first_error
