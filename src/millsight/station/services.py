"""The running station: its services, and their periodic maintenance."""

import logging
import threading
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from millsight.commissioning.loop import CommissioningLoop
from millsight.core.errors import MillsightError
from millsight.station.administration import AdministrationService
from millsight.station.authentication import Authenticator
from millsight.station.batch_executor import BatchExecutor
from millsight.station.commissioning_service import CommissioningService
from millsight.station.metrics import StationMetrics
from millsight.station.model_registry import ModelRegistry
from millsight.station.regrade import regrade_next_pending_coil
from millsight.station.retraining_process import RetrainingProcess
from millsight.station.review_service import ReviewService
from millsight.station.shadow_runner import ShadowRunner
from millsight.store.database import Store
from millsight.store.health import check_writable
from millsight.store.images import delete_image_files, list_excess_files

logger = logging.getLogger(__name__)

_HEALTH_CACHE_SECONDS = 1
_MAINTENANCE_INTERVAL_SECONDS = 1
_MAINTENANCE_CYCLES_PER_PRUNE = 30


class Station:
    """Owns the services and their threads, from construction until `close`."""

    def __init__(
        self,
        store: Store,
        models_directory: Path,
        *,
        model_path: str | Path | None = None,
        replay_paths: Sequence[Path] = (),
        requires_sign_in: bool = False,
        max_upload_bytes: float = 10e9,
        backup_directory: Path | None = None,
        commissioning_loop: CommissioningLoop | None = None,
        device: str = "cpu",
    ) -> None:
        """Load the model, and start the services.

        Args:
            store: Shared with the lines.
            models_directory: Holds a copy of each model's bundle.
            model_path: A bundle to use until the next promotion.
            replay_paths: Data sets that retraining trains on besides the reviews.
            requires_sign_in: Whether anonymous clients are refused.
            max_upload_bytes: The limit on the files of unreviewed uploads.
            backup_directory: Gets a directory for each backup. By default, beside the store.
            commissioning_loop: What the Commission page labels and trains.
            device: What runs the networks.
        """
        self.store = store
        self.administration = AdministrationService(
            store, models_directory, backup_directory or store.get_sibling_directory("backups")
        )
        self.metrics = StationMetrics(self.administration.build_health_report)
        self.authenticator = Authenticator(store, requires_sign_in)
        self.model_registry = ModelRegistry(store, models_directory, model_path, device)
        self.shadow = ShadowRunner(store, self.model_registry)
        self.review_service = ReviewService(store, self.model_registry)
        self.retraining = RetrainingProcess(store, self.model_registry, replay_paths)
        self.executor = BatchExecutor(store, lambda: self.model_registry.active_model, self.metrics)
        self.commissioning: CommissioningService | None = None
        if commissioning_loop:
            self.commissioning = CommissioningService(
                commissioning_loop, store, self.model_registry
            )
        self._max_upload_bytes = max_upload_bytes
        self._health_expiry_time = 0.0
        self._stop_event = threading.Event()
        self._maintenance_thread = threading.Thread(target=self._run_maintenance, daemon=True)
        self._maintenance_thread.start()

    def close(self) -> None:
        """Interrupt any retraining, finish the pending uploads, and end the threads."""
        self._stop_event.set()
        self.administration.close()
        if self.commissioning:
            self.commissioning.close()
        self.retraining.stop(is_shutdown=True)
        self.executor.close()
        self.shadow.close()
        self._maintenance_thread.join()

    def check_health(self) -> None:
        """Raise `StoreError` unless the store is writable. Success is cached to limit writes."""
        if time.monotonic() >= self._health_expiry_time:
            check_writable(self.store)
            self._health_expiry_time = time.monotonic() + _HEALTH_CACHE_SECONDS

    def clear_health_cache(self) -> None:
        """Make the next `check_health` test the store."""
        self._health_expiry_time = 0.0

    def _run_maintenance(self) -> None:
        last_error_message = None
        for cycle in count():
            if self._stop_event.wait(_MAINTENANCE_INTERVAL_SECONDS):
                return
            try:
                self.model_registry.sync_active_model()
                regrade_next_pending_coil(self.store)
                if cycle % _MAINTENANCE_CYCLES_PER_PRUNE == 0:
                    self._prune_upload_files()
            except Exception as error:  # No failure may prevent the next cycle.
                if str(error) != last_error_message:
                    is_unexpected = not isinstance(error, MillsightError)
                    logger.warning("maintenance failed: %s", error, exc_info=is_unexpected)
                last_error_message = str(error)

    def _prune_upload_files(self) -> None:
        with self.store.read() as connection:
            batches = list_excess_files(connection, self._max_upload_bytes)
        for image_ids in batches:
            with self.store.write() as connection:
                delete_image_files(connection, image_ids)
            logger.info("deleted the files of %d unreviewed uploads", len(image_ids))
