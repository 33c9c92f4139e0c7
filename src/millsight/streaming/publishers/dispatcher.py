"""Delivery of the outbox. Each receiver has its own threads, so a failed one blocks no other."""

import logging
import math
import threading
import time
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, wait_exponential

from millsight.core.plant_messages import PlantMessage
from millsight.store.database import Store, StoreError
from millsight.store.outbox import OutboxRoute, get_first_rejection, list_messages, save_outcomes
from millsight.streaming.config_sections import BaseLineConfig
from millsight.streaming.publishers.base import Publisher

logger = logging.getLogger(__name__)

_BATCH_SIZE = 200
_POLL_SECONDS = 0.5
# The first and the longest delay of each exponential backoff, in seconds.
_FAILURE_BACKOFF = 0.5, 15.0
_REJECTION_BACKOFF = 10.0, 600.0


class OutboxDispatcher:
    """Sends the messages of one route through `publisher`, in order and at least once.

    Heartbeats come from `build_heartbeat` on a separate thread, which never waits for the store or
    for a message.
    """

    def __init__(
        self,
        store: Store,
        config: BaseLineConfig,
        route: OutboxRoute,
        publisher: Publisher,
        build_heartbeat: Callable[[], PlantMessage],
    ) -> None:
        self.name = route.receiver
        self.rejection: str | None = None
        """The receiver's reason, while the outbox holds a message that it rejected."""
        self._store, self._route, self._publisher = store, route, publisher
        self._kinds = config.get_table(publisher.config_class).send
        self._heartbeat_seconds, self._build_heartbeat = config.heartbeat_seconds, build_heartbeat
        self._message_error: str | None = None
        self._heartbeat_error: str | None = None
        self._rejection_delay, self._rejections_due_at = _REJECTION_BACKOFF[0], -math.inf
        self._last_retried_id = 0
        self._may_have_rejections = True
        """False once the outbox was found to hold none, and until the receiver rejects one."""
        self._wake_event, self._retry_event = threading.Event(), threading.Event()
        self._flushed_event = threading.Event()
        self._deadline = math.inf
        self._threads = [threading.Thread(target=self._send_messages, daemon=True)]
        if "heartbeat" in self._kinds:
            self._threads.append(threading.Thread(target=self._send_heartbeats, daemon=True))
        for thread in self._threads:
            thread.start()

    @property
    def error(self) -> str | None:
        """Why the receiver takes no messages, if it does not."""
        return self._message_error or self._heartbeat_error

    def wake(self) -> None:
        """Read the outbox now, unless a retry is pending."""
        self._wake_event.set()

    def close(self, timeout_seconds: float) -> None:
        """Deliver for up to about `timeout_seconds`. The rest is sent at the next start."""
        self._deadline = time.monotonic() + timeout_seconds
        self._wake_event.set()
        self._retry_event.set()
        for thread in self._threads:
            thread.join(max(self._deadline - time.monotonic(), 1))
            self._flushed_event.set()  # The last heartbeat follows the last message.
        self._publisher.close()

    @property
    def _is_closing(self) -> bool:
        return self._deadline < math.inf

    def _send_heartbeats(self) -> None:
        while True:
            is_final, started_at = self._flushed_event.is_set(), time.monotonic()
            try:
                (rejection,) = self._publisher.send([self._build_heartbeat()])
            except Exception as error:  # Client libraries raise their own exception types.
                self._heartbeat_error = self._report_error(error, self._heartbeat_error)
            else:
                if self._heartbeat_error and not rejection:
                    logger.info("%s is receiving again", self.name)
                    self._retry_event.set()
                self._heartbeat_error = rejection and f"heartbeat rejected: {rejection}"
            if is_final:
                return
            self._flushed_event.wait(started_at + self._heartbeat_seconds - time.monotonic())

    def _send_messages(self) -> None:
        is_final = False

        def send_next_batch() -> bool:
            nonlocal is_final
            is_final = self._is_closing
            self._wake_event.clear()
            try:
                has_more = self._send_batch()
            except StoreError:  # The main loop reports an outage of the store.
                logger.debug("cannot access the outbox of %s", self.name, exc_info=True)
                return False
            self._message_error = None
            return has_more

        # After any failure, the messages stay in the outbox.
        retrying = Retrying(
            wait=wait_exponential(multiplier=_FAILURE_BACKOFF[0], max=_FAILURE_BACKOFF[1]),
            sleep=self._wait_for_retry,
            stop=lambda _: is_final or time.monotonic() >= self._deadline,
            after=self._record_failure,
            retry_error_callback=lambda _: False,
        )
        while time.monotonic() < self._deadline:
            if retrying(send_next_batch):
                continue
            if is_final:
                return
            self._wake_event.wait(_POLL_SECONDS)

    def _wait_for_retry(self, delay_seconds: float) -> None:
        self._retry_event.wait(delay_seconds)
        self._retry_event.clear()

    def _record_failure(self, state: RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            self._message_error = self._report_error(error, self._message_error)

    def _report_error(self, error: BaseException, previous_text: str | None) -> str:
        """Return the text of `error`, and log it unless it repeats `previous_text`."""
        text = str(error) or type(error).__name__
        if text != previous_text:
            logger.info("%s is not receiving: %s", self.name, text, exc_info=error)
        return text

    def _send_batch(self) -> bool:
        """Send one batch, and return whether more messages may be due."""
        messages = self._load_batch()
        selected = {
            row_id: message
            for row_id, message in messages.items()
            if message["kind"] in self._kinds
        }
        outcomes: dict[int, str | None] = dict.fromkeys(messages.keys() - selected.keys())
        try:
            if selected:
                results = self._publisher.send(list(selected.values()))
                for row_id, rejection in zip(selected, results, strict=True):
                    outcomes[row_id] = rejection
                    self._may_have_rejections |= bool(rejection)
        finally:
            if outcomes:
                with self._store.write() as connection:
                    save_outcomes(connection, self._route, messages, outcomes)
        # A message that was stored meanwhile has set the wake event.
        return len(messages) == _BATCH_SIZE or (bool(messages) and self._may_have_rejections)

    def _load_batch(self) -> dict[int, PlantMessage]:
        """Load new messages by row id, or if there are none, rejected ones that are due."""
        with self._store.read() as connection:
            if self._may_have_rejections:
                self.rejection = get_first_rejection(connection, self._route)
                self._may_have_rejections = bool(self.rejection)
            messages = list_messages(connection, self._route, _BATCH_SIZE)
            if not self.rejection:
                self._schedule_rejected_messages(_REJECTION_BACKOFF[0])
            elif not messages and time.monotonic() >= self._rejections_due_at:
                messages = list_messages(
                    connection, self._route, _BATCH_SIZE, rejected_after=self._last_retried_id
                )
                self._last_retried_id = max(messages, default=0)
                if not messages:
                    self._schedule_rejected_messages(self._rejection_delay)
        return messages

    def _schedule_rejected_messages(self, delay_seconds: float) -> None:
        self._rejections_due_at = time.monotonic() + delay_seconds
        self._rejection_delay = min(2 * delay_seconds, _REJECTION_BACKOFF[1])
