"""Changes from outside while a line runs: edited settings, promotions and acknowledgements."""

import logging

from millsight.core.errors import MillsightError
from millsight.core.line_records import PROCESS_ALARM_KINDS, AlarmKind
from millsight.core.progress import Progress
from millsight.store.alarms import list_acknowledged_keys
from millsight.store.database import Store, StoreError
from millsight.store.models import get_latest_promotion
from millsight.streaming.config import LineConfig
from millsight.streaming.config_loader import load_catalog
from millsight.streaming.events import AlarmsAcknowledged, CatalogChanged
from millsight.streaming.resume import compute_fingerprint, dump_settings
from millsight.streaming.run_settings import RunSettings
from millsight.streaming.store_retry import StoreRetrier
from millsight.streaming.tracking.coil_tracker import CoilTracker
from millsight.streaming.workers.supervisor import CameraSupervisor

logger = logging.getLogger(__name__)


class LiveUpdater:
    def __init__(
        self,
        settings: RunSettings,
        store: Store,
        retrier: StoreRetrier,
        supervisor: CameraSupervisor,
        tracker: CoilTracker,
        promotion_id: int | None,
        progress: Progress,
    ) -> None:
        """Create the updater.

        Args:
            settings: Those that the run started with.
            store: Holds the promotions and the acknowledgements.
            retrier: Repeats the application of an edit while `store` is unavailable.
            supervisor: Receives changed models.
            tracker: Receives changed rules, and alarms.
            promotion_id: Of the latest promotion when the run started.
            progress: Receives a message for each edit.
        """
        self._settings, self._config = settings, settings.config
        self._store, self._retrier = store, retrier
        self._supervisor, self._tracker = supervisor, tracker
        self._promotion_id, self._progress = promotion_id, progress

    def reload_edited_settings(self) -> None:
        """Apply an edit of the settings file, or raise an alarm if it is invalid."""
        watcher = self._settings.config_watcher
        try:
            if not (watcher and (edited := watcher.poll_edit())):
                return
            self._retrier.run_operation(lambda: self._apply_settings(edited))
            error = None
        except StoreError:
            raise
        except (MillsightError, OSError) as cause:
            error = str(cause).replace("\n ", ":", 1).replace("\n ", ";")
        self._tracker.set_error_alarm(AlarmKind.SETTINGS, None)
        self._tracker.set_error_alarm(AlarmKind.SETTINGS, error, "an edit is ignored: ")

    def _apply_settings(self, edited: LineConfig) -> None:
        """Use the rules and the products of `edited` from the next coil on."""
        changes = {"grading": edited.grading, "product": edited.product}
        config = self._config.model_copy(update=changes)
        if config == self._config:
            return
        with self._store.read() as connection:
            promotion = get_latest_promotion(connection)
        line_bundle = self._settings.open_line_bundle(promotion and promotion.path)
        catalog = load_catalog(self._store, config, line_bundle)
        self._config, settings_json = config, dump_settings(config)
        self._supervisor.set_product_models(catalog.models)
        self._tracker.apply_event(CatalogChanged(catalog))
        model_ids = self._settings.list_named_model_ids(catalog)
        source_specs = self._settings.source_specs
        self._tracker.set_identity(
            compute_fingerprint(settings_json, model_ids, source_specs), settings_json
        )
        self._progress.say("The edited rules and products apply from the next coil.")

    def follow_acknowledgements(self) -> None:
        """Tell the tracker which of its process alarms a user has acknowledged."""
        alarms = self._tracker.list_active_alarms()
        if keys := [alarm.key for alarm in alarms if alarm.kind in PROCESS_ALARM_KINDS]:
            try:
                with self._store.read() as connection:
                    keys = list_acknowledged_keys(connection, keys)
            except StoreError:  # The next commit reports the outage.
                logger.debug("cannot read the acknowledgements", exc_info=True)
            else:
                self._tracker.apply_event(AlarmsAcknowledged(keys))

    def follow_promotion(self) -> None:
        """Change to a newly promoted model, unless the user named one."""
        if self._settings.named_bundle:
            return
        try:
            with self._store.read() as connection:
                promotion = get_latest_promotion(connection)
        except StoreError:  # The next commit reports the outage.
            logger.debug("cannot read the latest promotion", exc_info=True)
            return
        if promotion and promotion.id != self._promotion_id:
            self._promotion_id = promotion.id
            self._supervisor.change_model(promotion.path)
