"""Storing the tracker's changes, their messages to the plant and the checkpoint, atomically."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from millsight.core.coil_details import CoilDetails
from millsight.core.coils import CoilHold, HoldCode, get_units
from millsight.core.line_records import CoilUpdate, LineAlarm, LineStatus, PendingWrites
from millsight.core.plant_messages import PlantMessage, build_alarm_message, build_message
from millsight.store import line_results
from millsight.store.coils import save_rules
from millsight.store.database import Store, StoreConnection, StoreError
from millsight.store.outbox import enqueue_messages
from millsight.streaming.checkpoint import CHECKPOINT_FORMAT, LineCheckpoint
from millsight.streaming.config import LineConfig

_STARTER_HOLD = CoilHold(
    HoldCode.STARTER_MODEL,
    "inspected by the starter model, which was not trained on this line: "
    "give your own model with --model, or accept the starter with --model starter",
)


class SourceDescription(NamedTuple):
    name: str
    notice: str | None
    """Shown in each coil's report. Only simulated strip has one."""


class ResultWriter:
    def __init__(
        self,
        store: Store,
        run_id: str,
        config: LineConfig,
        source: SourceDescription,
        unnamed_starter_id: str | None = None,
    ) -> None:
        """Write to `store` for the run `run_id` of the line that `config` describes.

        `source` is stored with every coil. A coil is held if the model that has
        `unnamed_starter_id` inspected any of it, unless its product names that model.
        """
        self._store, self._run_id, self._config = store, run_id, config
        self._unnamed_starter_id = unnamed_starter_id
        self._is_simulated = bool(source.notice)
        self._common_details = _build_common_details(config, source)
        self._receivers_by_kind = {
            kind: [name for name, table in config.publisher_configs.items() if kind in table.send]
            for kind in ("alarm", "defect")
        }
        with store.write() as connection:
            self._rules_id = save_rules(connection, config.grading)
            stored = line_results.load_checkpoint(connection, run_id)
        self._sequence = stored.sequence if stored else 0

    def clear_stale_alarms(self) -> None:
        """Clear the alarms that were active at a crash, and signal that."""
        with self._store.write() as connection:
            alarms = line_results.load_active_alarms(connection, self._config.name)
            now = datetime.now(UTC)
            self._write_alarms(connection, [replace(alarm, cleared_at=now) for alarm in alarms])

    def commit_writes(self, writes: PendingWrites, status: LineStatus | None = None) -> None:
        """Store `writes`, and the line's `status`, in one transaction.

        It may be repeated after a `StoreError`, even one that came after the commit.
        """
        checkpoint = line_results.StoredCheckpoint(self._sequence + 1, writes.checkpoint_json)
        with self._store.write() as connection:
            if line_results.save_checkpoint(connection, self._run_id, checkpoint):
                self._write_alarms(connection, writes.alarms)
                for update in writes.coils:
                    self._write_coil(connection, update, writes.attempt_id)
                if status:
                    line_results.save_line_status(connection, self._config.name, status)
        self._sequence += 1

    def _write_coil(self, connection: StoreConnection, update: CoilUpdate, attempt_id: str) -> None:
        config = self._config
        details = self._common_details | update.summary.details
        is_named = update.summary.product_model_id == self._unnamed_starter_id
        if self._unnamed_starter_id in details["models"] and not is_named:
            details["holds"] = [*details.get("holds", ()), _STARTER_HOLD.to_dict()]
        run_columns = line_results.RunColumns(
            line=config.name,
            run=line_results.get_attempt_key(self._run_id, attempt_id),
            metric=bool(config.pixel_mm),
            faces=config.faces,
            rules_id=self._rules_id,
        )
        line_results.save_coil_update(connection, update, run_columns, details)
        if receivers := self._receivers_by_kind["defect"]:
            messages = list(self._build_defect_messages(update))
            enqueue_messages(connection, config.name, receivers, messages, self._run_id)

    def _write_alarms(self, connection: StoreConnection, alarms: Sequence[LineAlarm]) -> None:
        line_name, receivers = self._config.name, self._receivers_by_kind["alarm"]
        line_results.save_alarms(connection, line_name, alarms)
        messages = [build_alarm_message(alarm, line_name, self._is_simulated) for alarm in alarms]
        enqueue_messages(connection, line_name, receivers, messages, self._run_id)

    def _build_defect_messages(self, update: CoilUpdate) -> Iterator[PlantMessage]:
        coil, units = update.summary, get_units(bool(self._config.pixel_mm))
        for record in update.new_defects:
            yield build_message(
                "defect",
                f"{coil.key}-defect-{record.defect.id}",
                self._config.name,
                self._is_simulated,
                coil=coil.name,
                coil_key=coil.key,
                defect=record.defect.to_dict(),
                units=units,
            )


def load_line_checkpoint(store: Store, run_id: str) -> LineCheckpoint | None:
    """Return the checkpoint of the run `run_id` in `store`, if it has one."""
    with store.read() as connection:
        stored = line_results.load_checkpoint(connection, run_id)
    if not stored:
        return None
    checkpoint = LineCheckpoint.model_validate_json(stored.state_json)
    if checkpoint.format > CHECKPOINT_FORMAT:
        raise StoreError(f"the store {store.name} holds a run of a newer Millsight")
    return checkpoint


def _build_common_details(config: LineConfig, source: SourceDescription) -> CoilDetails:
    mirrored_faces = {camera.face for camera in config.camera if camera.mirrored}
    return {
        "source": source.name,
        "notice": source.notice,
        "scale": [config.mm_per_column, config.m_per_row],
        "mirrored": [face for face in config.faces if face in mirrored_faces],
        "receivers": list(config.publisher_configs),
        "rolls": config.describe_rolls(),
    }
