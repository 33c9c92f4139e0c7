"""The state machine that assigns each camera's rows to coils, and opens and closes coils."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import assert_never

from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.coils import CoilHold, CoilState, HoldCode
from millsight.core.line_records import AlarmKind, CoilSummary, LineAlarm, PendingWrites
from millsight.core.text import escape_surrogates
from millsight.streaming.alarms import AlarmRegistry
from millsight.streaming.checkpoint import CameraState, LineCheckpoint, OpenCoil
from millsight.streaming.config import LineConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.events import (
    AlarmChanged,
    AlarmsAcknowledged,
    AllResultsReceived,
    CatalogChanged,
    CoilIdReceived,
    CoilIdSourceChanged,
    EdgesObserved,
    HoldRequested,
    LineEvent,
    ResultReceived,
    SourceEnded,
)
from millsight.streaming.messages import CameraStart, WindowResult
from millsight.streaming.products import ProductCatalog
from millsight.streaming.tracking.boundary_locator import BoundaryLocator, CoilBoundary
from millsight.streaming.tracking.coil_accumulator import CameraContext, CoilAccumulator
from millsight.streaming.tracking.coil_products import (
    apply_metadata,
    select_result,
    update_metadata_alarm,
)
from millsight.streaming.tracking.geometry import LineGeometry
from millsight.streaming.tracking.process_monitor import ProcessMonitor

_LONG_DEFECT_ROWS = 20_000
_MISSING_ID_TEXT = "no coil id arrived before its weld"


class CoilTracker:
    """Events go in through `apply_event`, and changes come out of `drain_writes`. No I/O."""

    def __init__(
        self, config: LineConfig, checkpoint: LineCheckpoint, source_name: str, live: bool
    ) -> None:
        """Continue from a copy of `checkpoint`, for the line that `config` describes.

        `source_name` is for the coils' names. A `live` source cannot be read again.
        """
        self._config, self._source_name, self._is_live = config, source_name, live
        self._geometry = LineGeometry(config)
        self._state = checkpoint.model_copy(deep=True)
        for name, row in self._geometry.start_rows.items():
            self._state.cameras.setdefault(name, CameraState(row=row))
        self._accumulators = {
            coil.key: CoilAccumulator(coil, self._geometry) for coil in self._state.coils
        }
        """By key: the open coils, and closed ones whose changes have not been drained."""
        self._alarms = AlarmRegistry(config.screen.alarm_misses)
        self._monitor = ProcessMonitor(config, self._alarms, self._state.surface_references)
        self._catalog = ProductCatalog()
        self._is_signalled = config.coils.is_signalled
        self._locator = BoundaryLocator(config, live)
        self._is_stopped = False
        self._ended_cameras: set[str] = set()
        self._interrupted_cameras: set[str] = set()
        self._is_next_head_seen = not self._is_signalled
        if self._state.coil_id_error:  # An id may have been sent before the previous run ended.
            self._add_hold(CoilHold(HoldCode.COIL_ID_LOST, self._state.coil_id_error))
            self._state.coil_id_error = None

    @property
    def attempt_id(self) -> str:
        return self._state.attempt_id

    @property
    def has_urgent_writes(self) -> bool:
        """Whether the pending writes cause a message to the plant."""
        return self._alarms.has_changes or any(
            accumulator.has_urgent_changes for accumulator in self._accumulators.values()
        )

    def get_camera_starts(self) -> dict[str, CameraStart]:
        """Return where each camera's source is to be read from, by camera name."""
        return {
            name: CameraStart(
                state.cursor,
                state.row + self._count_preceding_rows(state),
                self._geometry.start_rows[name],
            )
            for name, state in self._state.cameras.items()
        }

    def get_current_coil(self) -> CoilSummary | None:
        """Return the latest coil that has rows."""
        for coil in reversed(self._state.coils):
            if coil.row_count:
                return self._accumulators[coil.key].get_summary()
        return None

    def list_active_alarms(self) -> list[LineAlarm]:
        return self._alarms.list_active()

    def set_identity(self, fingerprint: str, settings_json: str) -> None:
        """Replace the checkpoint's `fingerprint` and `settings_json`, after an edit."""
        self._state.fingerprint, self._state.settings_json = fingerprint, settings_json

    def set_error_alarm(
        self, kind: AlarmKind, error: str | None, prefix: str = "", subject: str = ""
    ) -> None:
        """Raise the alarm of `kind` and `subject` with `prefix` and `error`. None clears it."""
        self._alarms.set_alarm(kind, subject, error and escape_surrogates(prefix + error))

    def apply_event(self, event: LineEvent) -> None:
        """Update the coils and the alarms for `event`."""
        match event:
            case ResultReceived(camera_name, result):
                if self._is_signalled:
                    self._add_boundaries(self._locator.add_result(camera_name, result))
                self._add_result(self._geometry.cameras[camera_name], result)
            case EdgesObserved(camera_name, result):
                if not self._state.cameras[camera_name].edges:
                    self._update_strip_edges(camera_name, result)
            case SourceEnded(camera_name, interrupted):
                self._ended_cameras.add(camera_name)
                if interrupted:
                    self._interrupted_cameras.add(camera_name)
                self._finalize_passed_rows()
            case AllResultsReceived():
                self._add_boundaries(self._locator.flush())
            case CoilIdReceived():
                self._add_boundaries(self._locator.add_coil_id(event))
            case HoldRequested(hold):
                self._add_hold(hold)
            case CoilIdSourceChanged(error):
                self._state.coil_id_error = error
                self._alarms.set_alarm(AlarmKind.COIL_ID, "source", error)
            case CatalogChanged(catalog):
                self._catalog = catalog
            case AlarmsAcknowledged(keys):
                self._monitor.acknowledge_alarms(keys)
            case AlarmChanged(kind, subject, message):
                self._alarms.set_alarm(kind, subject, message)
            case _:
                assert_never(event)

    def drain_writes(self) -> PendingWrites:
        """Return the changes since the previous call, with the checkpoint that includes them."""
        updates = []
        for accumulator in self._accumulators.values():
            if accumulator.is_modified and (coil := accumulator.coil).row_count:
                updates.append(accumulator.drain_update(self._get_temporary_holds(coil)))
                self._monitor.add_update(coil, updates[-1], accumulator.drain_samples())
        if self._is_stopped:
            self._alarms.clear_all()
        self._accumulators = {coil.key: self._accumulators[coil.key] for coil in self._state.coils}
        alarms = self._alarms.drain_changes()
        return PendingWrites(updates, alarms, self.attempt_id, self._state.model_dump_json())

    def stop(self, resumable: bool) -> None:
        """Close the open coils. If the source is `resumable`, a later run may reopen them."""
        for coil in self._state.coils:
            is_complete = not resumable and self._has_passed(coil, self._state.cameras)
            state: CoilState = "finished" if is_complete else "interrupted"
            self._accumulators[coil.key].close(state, finalize_tracks=not resumable)
        self._is_stopped = True

    def abandon_coils(self) -> None:
        """Close the checkpoint's coils for good, since the strip that followed is unknown."""
        for coil in self._state.coils:
            if coil.state == "running" and self._is_live:
                self._is_next_head_seen = False
            self._accumulators[coil.key].close("interrupted", finalize_tracks=True)
        self._state.coils.clear()
        for name, row in self._geometry.start_rows.items():
            self._state.cameras[name] = CameraState(row=row)

    def _add_result(self, camera: CameraConfig, result: WindowResult) -> None:
        state = self._state.cameras[camera.name]
        known_metadata = state.cursor.position.metadata
        state.cursor = result.cursor or state.cursor
        self._update_strip_edges(camera.name, result)
        if not result.edges and result.model_id and self._is_beside_strip(camera):
            state.edges, state.bounded = None, (False, False)
            for variant in (result, *result.alternatives):
                variant.gaps = []
        self._alarms.add_result(camera.name, result)
        position = state.cursor.position
        if self._config.coils.begin == "folder" and position.coil_sort_key != state.coil_sort_key:
            state.coil_sort_key, state.overlap_rows = position.coil_sort_key, 0
            state.row, known_metadata = self._geometry.start_rows[camera.name], None
        neighbour_edges = [
            edges
            for other in self._geometry.cameras_by_face[camera.face]
            if other is not camera and (edges := self._state.cameras[other.name].edges)
        ]
        while True:
            coil = self._get_or_open_coil(state.coil_sort_key, position.coil)
            if position.metadata and position.metadata != known_metadata:
                if name := position.metadata.coil_id:
                    coil.name = self._format_coil_name(name)
                self._apply_metadata(coil, position.metadata)
            if result.row_count:
                context = CameraContext(
                    camera, state.row, state.overlap_rows, state.edges, neighbour_edges
                )
                own_result = result
                if coil.product_model_id or result.is_product_model:
                    own_result = select_result(result, coil)
                self._accumulators[coil.key].add_result(own_result, context)
            if coil.end_row is None or state.row + result.row_count <= coil.end_row:
                break
            state.coil_sort_key = _get_next_sort_key(coil.sort_key)
            state.row -= coil.end_row
        state.row += result.row_count
        state.overlap_rows = result.overlap_rows
        self._finalize_passed_rows()

    def _update_strip_edges(self, camera_name: str, result: WindowResult) -> None:
        if result.edges:
            state = self._state.cameras[camera_name]
            offset = self._geometry.column_offsets[camera_name]
            state.edges = result.edges[0] + offset, result.edges[1] + offset
            state.bounded = result.bounded

    def _is_beside_strip(self, camera: CameraConfig) -> bool:
        """Whether a neighbour sees the strip end before the view of `camera` begins."""
        return any(
            self._state.cameras[other.name].bounded[camera.across_mm > other.across_mm]
            for other in self._geometry.cameras_by_face[camera.face]
            if other is not camera
        )

    def _add_hold(self, hold: CoilHold) -> None:
        if self._locator.has_pending_ids:
            self._locator.add_hold(hold)
        elif self._state.coils:
            self._state.coils[-1].holds[hold.code] = hold.text

    def _get_temporary_holds(self, coil: OpenCoil) -> list[CoilHold]:
        """While no ids can be received, the coil of the latest id may be two coils."""
        state = self._state
        is_latest = state.coils and coil is state.coils[-1] and not self._locator.has_pending_ids
        if state.coil_id_error and is_latest:
            return [CoilHold(HoldCode.COIL_ID_LOST, state.coil_id_error)]
        return []

    def _apply_metadata(self, coil: OpenCoil, metadata: ParsedMetadata) -> None:
        apply_metadata(coil, metadata, self._catalog)
        self._accumulators[coil.key].is_modified = True
        update_metadata_alarm(self._alarms, coil)

    def _add_boundaries(self, boundaries: Iterable[CoilBoundary]) -> None:
        coils = self._state.coils
        for boundary in boundaries:
            coil_id = boundary.coil_id
            if not coils:  # An id whose position is exact came after the first frame.
                is_running = boundary.is_uncertain and not coil_id.is_weld
                self._open_coil("", coil_id.name if is_running else "")
            if coil_id.names_running_coil:
                coils[-1].name = coil_id.name
                coils[-1].holds.pop(HoldCode.COIL_ID_MISSING, None)
            elif coil_id.is_weld or coil_id.name != coils[-1].name:
                self._split_last_coil(boundary)
            if coil_id.metadata:
                self._apply_metadata(coils[-1], coil_id.metadata)
            else:
                update_metadata_alarm(self._alarms, coils[-1])
            coils[-1].holds.update(boundary.holds)

    def _split_last_coil(self, boundary: CoilBoundary) -> None:
        previous = self._state.coils[-1]
        state = self._state.cameras[boundary.camera_name]
        rows_before_previous = sum(
            coil.end_row or 0 for coil in self._state.coils if coil.sort_key >= state.coil_sort_key
        )
        first_camera_row = state.row - self._geometry.start_rows[boundary.camera_name]
        row = first_camera_row - rows_before_previous + boundary.row_offset
        previous.end_row = max(row, previous.row_count, 1)
        following = self._open_coil(_get_next_sort_key(previous.sort_key), boundary.coil_id.name)
        if boundary.coil_id.is_weld:
            previous.welds["tail"] = following.welds["head"] = self._config.coils.weld_length_m / 2
            if self._config.coils.has_id_source and not boundary.coil_id.name:
                following.holds[HoldCode.COIL_ID_MISSING] = _MISSING_ID_TEXT
        if boundary.is_uncertain or row < 1 or (boundary.is_late and row < previous.row_count):
            previous.extent_known = following.extent_known = False
            previous.uncertain_ends.append("tail")
            following.uncertain_ends.append("head")

    def _get_or_open_coil(self, sort_key: str, given_name: str) -> OpenCoil:
        for coil in self._state.coils:
            if coil.sort_key == sort_key:
                return coil
        return self._open_coil(sort_key, given_name)

    def _open_coil(self, sort_key: str, given_name: str) -> OpenCoil:
        self._state.coil_count += 1
        coil = OpenCoil(name=self._format_coil_name(given_name), sort_key=sort_key)
        coil.rules_id = self._catalog.default.rules_id
        if not self._is_signalled:
            update_metadata_alarm(self._alarms, coil)
        if length_m := self._config.coils.length_m:
            coil.end_row = max(round(length_m / self._geometry.m_per_row), 1)
        coil.extent_known, self._is_next_head_seen = self._is_next_head_seen, True
        self._state.coils.append(coil)
        self._accumulators[coil.key] = CoilAccumulator(coil, self._geometry)
        return coil

    def _format_coil_name(self, given_name: str) -> str:
        """`given_name` is the plant's id or the directory's name, or empty."""
        settings = self._config.coils
        if given_name and self._is_signalled:
            return given_name
        default_template = "{source}"
        if not given_name:
            if self._is_live or self._is_signalled:
                default_template += "-{time}"
            if settings.begin in ("length", "weld"):
                default_template += "-{number}"
        return (settings.name or default_template).format(
            source=given_name or self._source_name,
            number=self._state.coil_count,
            time=f"{datetime.now():%Y%m%d-%H%M%S}",
        )

    def _count_preceding_rows(self, state: CameraState) -> int:
        """Return the rows of the open coils that the camera with this `state` has left."""
        return sum(
            coil.end_row or 0 for coil in self._state.coils if coil.sort_key < state.coil_sort_key
        )

    def _has_passed(self, coil: OpenCoil, camera_names: Iterable[str]) -> bool:
        """Whether all of `camera_names` have reached the tail of `coil`."""
        tail = coil.sort_key, coil.end_row or math.inf
        states = [self._state.cameras[name] for name in camera_names]
        return all((state.coil_sort_key, state.row) >= tail for state in states)

    def _finalize_passed_rows(self) -> None:
        """Finalize the defects, and close the coils, that no camera will add to."""
        long_defect_message = None
        for coil in self._state.coils:
            accumulator = self._accumulators[coil.key]
            min_future_rows = {
                face: self._get_min_future_row(coil, cameras)
                for face, cameras in self._geometry.cameras_by_face.items()
            }
            if min(min_future_rows.values()) == math.inf:
                is_complete = self._has_passed(coil, self._interrupted_cameras)
                accumulator.close(
                    "finished" if is_complete else "interrupted", finalize_tracks=True
                )
                continue
            for face, row in min_future_rows.items():
                accumulator.finalize_defects(face, row)
            long_defect_message = long_defect_message or _describe_long_defect(coil)
        min_sort_key = min(state.coil_sort_key for state in self._state.cameras.values())
        self._state.coils[:] = [coil for coil in self._state.coils if coil.sort_key >= min_sort_key]
        self._alarms.set_alarm(AlarmKind.LONG_DEFECT, "", long_defect_message)

    def _get_min_future_row(self, coil: OpenCoil, cameras: Iterable[CameraConfig]) -> float:
        """Return the first row of `coil` that one of `cameras` may still show."""
        min_row = math.inf
        for camera in cameras:
            state = self._state.cameras[camera.name]
            if camera.name in self._ended_cameras:
                continue
            if state.coil_sort_key < coil.sort_key:
                return -math.inf
            if state.coil_sort_key == coil.sort_key:
                min_row = min(min_row, state.row - state.overlap_rows)
        return min_row


def _describe_long_defect(coil: OpenCoil) -> str | None:
    for tracks in coil.tracks_by_face.values():
        for track in tracks:
            fragment = track.best_fragment
            if track.box[3] - track.box[1] > _LONG_DEFECT_ROWS and fragment.score_ratio >= 1:
                return f"{track.camera_name}: a defect runs on: {fragment.label}"
    return None


def _get_next_sort_key(sort_key: str) -> str:
    return f"{int(sort_key or 0) + 1:012}"
