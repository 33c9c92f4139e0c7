"""The shadow model's thread. It reads uploads from the store after they have been answered."""

import logging
import threading
import time
from dataclasses import dataclass

from millsight.core.errors import MillsightError
from millsight.runtime.model import ImageModel
from millsight.station.model_registry import ModelRegistry
from millsight.station.shadow_comparison import compare_recent_uploads, find_verdict_concerns
from millsight.store import shadow_results
from millsight.store.database import Store
from millsight.store.filters import JsonRow
from millsight.store.request_errors import ConflictError

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 1
_WORK_SECONDS = 0.25
# It rests so many times as long as it works, to leave the CPU to the deciding model.
_REST_RATIO = 2
_MAX_LISTED_DISAGREEMENTS = 12


@dataclass(frozen=True)
class ShadowReport:
    model_id: str
    verdict_pairs: list[shadow_results.VerdictPair]
    concerns: list[str]
    disagreements: list[tuple[int, JsonRow]]
    """The latest uploads' ids, each with the shadow model's record."""
    error: str | None


class ShadowRunner:
    """Runs the store's shadow model, if it has one, from construction until `close`."""

    def __init__(self, store: Store, registry: ModelRegistry) -> None:
        self._store, self._registry = store, registry
        self._model: ImageModel | None = None
        self._error: str | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_comparisons, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """End the thread. The shadow model resumes when the station does."""
        self._stop_event.set()
        self._thread.join()

    def select_model(self, model_id: str | None, username: str) -> None:
        """Run `model_id` in shadow in the name of `username`. None ends the shadow."""
        if model_id == self._registry.active_model.id:
            raise ConflictError(f"model {model_id} is in use, so it cannot be its own shadow")
        self._model = self._registry.load_model(model_id) if model_id else None
        with self._store.write() as connection:
            shadow_results.set_shadow_model(connection, model_id, username)

    def build_report(self) -> ShadowReport | None:
        """Return how the shadow model compares with the active one, or None if there is none."""
        active_model = self._registry.active_model
        with self._store.read() as connection:
            model_id = shadow_results.get_shadow_model_id(connection)
            if model_id is None or model_id == active_model.id:
                return None
            arguments = connection, model_id, active_model.id
            return ShadowReport(
                model_id,
                shadow_results.count_verdict_pairs(*arguments),
                list(find_verdict_concerns(connection, model_id, active_model)),
                shadow_results.list_disagreements(*arguments, _MAX_LISTED_DISAGREEMENTS),
                self._error,
            )

    def _run_comparisons(self) -> None:
        delay: float = _IDLE_SECONDS
        while not self._stop_event.wait(delay):
            start_time, delay = time.monotonic(), _IDLE_SECONDS
            try:
                if self._compare_pending_uploads():
                    delay = _REST_RATIO * (time.monotonic() - start_time)
            except Exception as error:  # No failure of a shadow may reach the station.
                if str(error) != self._error:
                    is_unexpected = not isinstance(error, MillsightError | OSError)
                    logger.warning("the shadow model failed: %s", error, exc_info=is_unexpected)
                self._error = str(error)
            else:
                self._error = None

    def _compare_pending_uploads(self) -> int:
        with self._store.read() as connection:
            model_id = shadow_results.get_shadow_model_id(connection)
        if model_id is None or model_id == self._registry.active_model.id:
            return 0
        model = self._model
        if model is None or model.id != model_id:
            model = self._model = self._registry.load_model(model_id)
        return compare_recent_uploads(self._store, model, _WORK_SECONDS)
