"""Where coils begin in a camera's rows, so that each is inspected as its product requires.

Only the coil tracker knows a boundary's exact row. A window that may contain one is inspected by
the models of both coils, and the tracker gives each coil the result of its own.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from millsight.core.class_names import normalize_class_name
from millsight.streaming.config import LineConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import CoilAnnouncement, ModelReference, WindowResult
from millsight.streaming.workers.width_step import find_width_step
from millsight.streaming.workers.window_buffer import StripWindow
from millsight.streaming.workers.window_inference import WindowInspector

_MAX_ANNOUNCEMENT_DELAY_SECONDS = 0.05
_MAX_ARRIVAL_COUNT = 4096
_MAX_COIL_COUNT = 16
_SAME_STEP_ROWS = 8

PendingInspector = Future[WindowInspector | None]
"""Its result is None if the model cannot be loaded."""


@dataclass(slots=True)
class _CoilStart:
    inspector: PendingInspector | None
    """None for the line's own model."""
    timestamp: float = -math.inf
    min_row: float = -math.inf
    max_row: float = math.inf
    """Infinite until a frame has arrived after `timestamp`."""
    step_row: int | None = None
    """Where the strip's width changes, once that has been found."""


class CoilSchedule:
    """Rows count from the start of the camera's source. Any thread may call any method."""

    def __init__(
        self,
        config: LineConfig,
        camera: CameraConfig,
        load_model: Callable[[str], PendingInspector],
    ) -> None:
        """For `camera` of the line in `config`. `load_model` takes a bundle's path."""
        self.has_product_models = False
        """Whether any product has had a model."""
        self._load_model, self._lock = load_model, threading.Lock()
        self.is_signalled = config.coils.is_signalled
        first_camera_m = min(other.downstream_m for other in config.camera)
        distance_m = config.coils.signal_ahead_m + camera.downstream_m - first_camera_m
        self._offset_rows = round(distance_m / config.m_per_row)
        # Another camera's frames may place the boundary, and they arrive at other times.
        self._margin_frames = 2 if len(config.camera) > 1 else 0
        self._frame_rows = 0
        self._half_weld_rows = config.coils.weld_length_m / 2 / config.m_per_row
        self._inspectors: dict[str, PendingInspector] = {}
        self._model_ids: dict[str, str] = {}
        self._starts = deque([_CoilStart(None, max_row=-math.inf)], _MAX_COIL_COUNT)
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=_MAX_ARRIVAL_COUNT)
        self._directory_key: tuple[str, str | None] | None = None
        self._has_announcement = False

    @property
    def is_in_use(self) -> bool:
        """Whether a window's inspection can depend on its coil."""
        return self.is_signalled or self.has_product_models

    def set_models(self, models: Mapping[str, ModelReference]) -> list[PendingInspector]:
        """Use `models`, by normalised product name, from the next coil on. Return their loads."""
        with self._lock:
            paths = {model.id: model.path for model in models.values()}
            self._inspectors = {
                model_id: self._inspectors.get(model_id) or self._load_model(path)
                for model_id, path in paths.items()
            }
            self._model_ids = {product: model.id for product, model in models.items()}
            self.has_product_models |= bool(models)
            return list(self._inspectors.values())

    def announce_coil(self, announcement: CoilAnnouncement) -> None:
        """Add the coil that the plant has signalled in `announcement`."""
        with self._lock:
            inspector, latest = self._find_inspector(announcement.product), self._starts[-1]
            if latest.timestamp == announcement.timestamp:
                latest.inspector = inspector
            elif self._has_announcement or self._get_rows_at(announcement.timestamp)[0]:
                self._starts.append(_CoilStart(inspector, announcement.timestamp))
            else:  # It was running before the first frame.
                self._starts.append(
                    _CoilStart(inspector, announcement.timestamp, max_row=-math.inf)
                )
            self._has_announcement = True

    def add_window(self, result: WindowResult) -> None:
        """Record the arrival times, or the directory, of the next window's unfinished `result`."""
        assert result.cursor
        end_row, position = result.cursor.next_unreported_row, result.cursor.position
        with self._lock:
            if self.is_signalled:
                for timestamp, row_offset in result.arrivals:
                    previous_row = self._arrivals[-1][1] if self._arrivals else 0
                    self._frame_rows = end_row + row_offset - previous_row or self._frame_rows
                    self._arrivals.append((timestamp, end_row + row_offset))
                return
            product = position.metadata.metadata.get("product") if position.metadata else None
            if self._directory_key != (position.coil_sort_key, product):
                self._directory_key = position.coil_sort_key, product
                row = end_row - result.row_count
                self._starts.append(_CoilStart(self._find_inspector(product), 0, row, row))

    def select_inspectors(
        self, first_row: int, end_row: int, read_time: float
    ) -> list[WindowInspector | None]:
        """Return the inspectors for `first_row` to `end_row`, with None for the line's own.

        If a coil that begins in these rows could yet be announced, this waits for it until shortly
        after their `read_time`.
        """
        if self.is_signalled and self.has_product_models:
            with self._lock:
                passed_rows = self._get_rows_at(time.time() - _MAX_ANNOUNCEMENT_DELAY_SECONDS)[0]
            if end_row > passed_rows + self._offset_rows - self._margin_rows:
                age = max(time.time() - read_time, 0)
                time.sleep(max(_MAX_ANNOUNCEMENT_DELAY_SECONDS - age, 0))
        with self._lock:
            self._locate_starts()
            end_rows = [*(start.max_row for start in self._starts), math.inf][1:]
            selected = [
                start.inspector
                for start, coil_end_row in zip(self._starts, end_rows, strict=True)
                if start.min_row < end_row and first_row < coil_end_row
            ]
        inspectors = [pending.result() if pending else None for pending in selected]
        return list(dict.fromkeys(inspectors)) or [None]

    def locate_width_step(self, window: StripWindow) -> int | None:
        """Return the row of a line-scan `window` at which a coil of another width begins."""
        assert window.result.cursor
        end_row = window.result.cursor.next_unreported_row
        top_row = end_row - sum(map(len, window.parts))
        # The plant's signal may be a frame early or late.
        slack = self._frame_rows + self._half_weld_rows
        with self._lock:
            self._locate_starts()
            starts = [
                start
                for start in self._starts
                if start.min_row - slack < end_row and top_row < start.max_row + slack
            ]
        if not starts or not (step := find_width_step(np.concatenate(window.parts))):
            return None
        with self._lock:
            for start in starts:
                if start.min_row - slack <= top_row + step <= start.max_row + slack:
                    # A second step is no change of coil: it may be the end of a notch.
                    start.step_row = start.step_row or top_row + step
                    if abs(start.step_row - top_row - step) <= _SAME_STEP_ROWS:
                        return step
        return None

    @property
    def _margin_rows(self) -> int:
        return self._margin_frames * self._frame_rows

    def _locate_starts(self) -> None:
        for start in self._starts:
            if start.max_row == math.inf:
                before, after = self._get_rows_at(start.timestamp)
                start.min_row = before + self._offset_rows - self._margin_rows
                start.max_row = after + self._offset_rows + self._margin_rows

    def _find_inspector(self, product: str | None) -> PendingInspector | None:
        return self._inspectors.get(self._model_ids.get(normalize_class_name(product or ""), ""))

    def _get_rows_at(self, timestamp: float) -> tuple[float, float]:
        """Return the end rows of the last frame up to `timestamp`, and of the next frame."""
        following_row = math.inf
        for arrival_time, row in reversed(self._arrivals):
            if arrival_time <= timestamp:
                return row, following_row
            following_row = row
        return 0, following_row


def inspect_by_coil(
    schedule: CoilSchedule,
    line_inspector: WindowInspector,
    windows: Sequence[StripWindow],
    with_preview: bool,
) -> tuple[WindowResult, WindowInspector]:
    """Inspect `windows` with each model that `schedule` gives, or else with `line_inspector`.

    Return the result, `with_preview` or without, and the inspector of the last coil in it.
    """
    last = windows[-1]
    assert last.result.cursor
    end_row = last.result.cursor.next_unreported_row
    first_row = end_row - sum(window.result.row_count for window in windows)
    inspectors = schedule.select_inspectors(first_row, end_row, last.result.timestamp)
    if line_inspector.is_line_camera and schedule.is_signalled:
        last = last._replace(step_row=schedule.locate_width_step(last))
    # An inspector completes the last window's result in place.
    copies = [last._replace(result=deepcopy(last.result)) for _ in inspectors[1:]]
    results: list[WindowResult] = []
    for inspector, window in zip(inspectors, [last, *copies], strict=True):
        own_windows = [*windows[:-1], window]
        results.append(
            (inspector or line_inspector).inspect(own_windows, with_preview and not results)
        )
        results[-1].is_product_model = inspector is not None
    results[0].alternatives = results[1:]
    return results[0], inspectors[-1] or line_inspector
