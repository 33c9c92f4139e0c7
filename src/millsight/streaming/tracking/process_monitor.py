"""Alarms on the process while a coil runs: roll marks, defect density and drift."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from millsight.core.coils import CoilDefect
from millsight.core.line_records import AlarmKind, CoilUpdate
from millsight.streaming.alarms import AlarmRegistry
from millsight.streaming.checkpoint import OpenCoil, SurfaceReference
from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SurfaceSample
from millsight.streaming.tracking.defect_density import (
    RECENT_DEFECT_COUNT,
    DensityLimit,
    DensityTrend,
)
from millsight.streaming.tracking.roll_marks import RollMarkMonitor
from millsight.streaming.tracking.surface_drift import DriftDetector

_CLUSTER_ROWS, _CLUSTER_COLUMNS = 1000, 20
_MAX_DENSITY_ROWS = 2_000_000
_MAX_REFERENCE_COUNT = 64
_MAX_PRODUCT_COUNT = 1000
_MAX_OPEN_COIL_COUNT = 64
_DRIFT_KINDS = AlarmKind.IMAGING_DRIFT, AlarmKind.SURFACE_DRIFT


@dataclass
class _CoilSequence:
    """Coils laid end to end: all of a run, or those of one product."""

    latest_coil: OpenCoil | None = None
    head_row: int = 0
    trends: dict[str, DensityTrend] = field(default_factory=dict)

    def append_coil(self, coil: OpenCoil) -> int:
        """Return the row at which `coil` begins."""
        if self.latest_coil:
            self.head_row += self.latest_coil.end_row or self.latest_coil.row_count
        self.latest_coil = coil
        return self.head_row


@dataclass
class _CoilState:
    product: _CoilSequence
    run_position: float
    product_position: float
    rows_by_face: dict[str, int] = field(default_factory=dict)


class ProcessMonitor:
    """It works on each transaction's changes, so it costs nothing for each frame."""

    def __init__(
        self, config: LineConfig, alarms: AlarmRegistry, references: dict[str, SurfaceReference]
    ) -> None:
        """Raise `alarms` for the line in `config`. `references` is a part of its checkpoint."""
        self._config, self._settings = config, config.alarms
        self._alarms, self._references = alarms, references
        self._roll_marks = RollMarkMonitor(alarms, config.describe_rolls(), bool(config.pixel_mm))
        self._run = _CoilSequence()
        self._products: dict[str, _CoilSequence] = {}
        self._coils: dict[str, _CoilState] = {}
        self._limits: dict[str, DensityLimit] = {}
        if max_per_m2 := self._settings.max_defects_per_m2:
            length_m = self._settings.density_length_m
            self._limits = {face: DensityLimit(max_per_m2, length_m) for face in config.faces}
        self._drift_detectors: dict[str, DriftDetector] = {}
        self._acknowledged_keys: set[str] = set()

    def acknowledge_alarms(self, keys: Iterable[str]) -> None:
        """At the next coil, take the density or drift of the alarms with `keys` as normal."""
        self._acknowledged_keys.update(keys)

    def add_update(
        self, coil: OpenCoil, update: CoilUpdate, samples: Sequence[tuple[str, SurfaceSample]]
    ) -> None:
        """Add the `update` of `coil`, and its new `samples`, each with its camera's name."""
        state = self._coils.get(coil.key) or self._begin_coil(coil)
        for record in sorted(update.new_defects, key=lambda record: record.defect.along):
            self._add_defect(coil, state, record.defect)
        for face in self._config.faces:
            names = [camera.name for camera in self._config.camera if camera.face == face]
            row_count = min(coil.rows_by_camera.get(name, 0) for name in names)
            if row_count > state.rows_by_face.get(face, 0):
                state.rows_by_face[face] = row_count
                self._advance(state, face, row_count * self._config.m_per_row, update.summary.width)
        if self._settings.drift:
            for camera_name, sample in samples:
                self._add_sample(coil, camera_name, sample)

    def _begin_coil(self, coil: OpenCoil) -> _CoilState:
        name, m_per_row = coil.metadata.get("product", ""), self._config.m_per_row
        self._reset_acknowledged_references()
        product = self._products[name] = self._products.pop(name, _CoilSequence())
        state = self._coils[coil.key] = _CoilState(
            product, self._run.append_coil(coil) * m_per_row, product.append_coil(coil) * m_per_row
        )
        if len(self._coils) > _MAX_OPEN_COIL_COUNT:
            del self._coils[next(iter(self._coils))]
        if len(self._products) > _MAX_PRODUCT_COUNT:
            del self._products[next(iter(self._products))]
        return state

    def _reset_acknowledged_references(self) -> None:
        if previous := self._run.latest_coil:
            for kind, subject in self._alarms.find_subjects(self._acknowledged_keys):
                if kind in _DRIFT_KINDS:
                    self._references.pop(_get_reference_key(previous, subject), None)
                    self._alarms.set_alarm(kind, subject, None)
                elif kind is AlarmKind.DENSITY and subject in self._config.faces:
                    self._coils[previous.key].product.trends.pop(subject, None)
                    self._alarms.set_alarm(kind, subject, None)
        self._acknowledged_keys.clear()

    def _add_defect(self, coil: OpenCoil, state: _CoilState, defect: CoilDefect) -> None:
        face, position = defect.face, sum(defect.along) / 2
        tail_position = (coil.end_row or float("inf")) * self._config.m_per_row
        if not coil.welds.get("head", 0) <= position <= tail_position - coil.welds.get("tail", 0):
            return
        self._advance(state, face, position, defect.strip_width)
        if self._settings.roll_marks:
            self._roll_marks.add_defect(defect, coil.name, state.run_position)
        if defect.harmless:
            return
        if trend := self._get_trend(state, face):
            was_raised = trend.is_raised
            trend.add_defect(state.product_position + position, sum(defect.across) / 2)
            if trend.is_raised and not was_raised:
                text = (
                    f"the last {RECENT_DEFECT_COUNT} defects on the {face} face are over "
                    f"{self._settings.density_factor:g} times as dense as usual, "
                    f"on coil {coil.name}"
                )
                self._alarms.set_alarm(AlarmKind.DENSITY, face, text)
        if limit := self._limits.get(face):
            limit.add_defect(state.run_position + position, defect.strip_width)
            if limit.is_raised:
                text = (
                    f"more than {self._settings.max_defects_per_m2:g} defects per m² over "
                    f"{self._settings.density_length_m:g} m of the {face} face, on coil {coil.name}"
                )
                self._alarms.set_alarm(AlarmKind.DENSITY, f"{face}/limit", text)

    def _get_trend(self, state: _CoilState, face: str) -> DensityTrend | None:
        trends, m_per_row = state.product.trends, self._config.m_per_row
        if self._settings.density and face not in trends:
            trends[face] = DensityTrend(
                self._settings.density_factor,
                cluster_size=(
                    _CLUSTER_ROWS * m_per_row,
                    _CLUSTER_COLUMNS * self._config.mm_per_column,
                ),
                max_length=_MAX_DENSITY_ROWS * m_per_row,
                start=state.product_position,
            )
        return trends.get(face)

    def _advance(self, state: _CoilState, face: str, position: float, width: float) -> None:
        self._roll_marks.advance(face, state.run_position + position)
        if trend := self._get_trend(state, face):
            trend.advance(state.product_position + position)
            if not trend.is_raised:
                self._alarms.set_alarm(AlarmKind.DENSITY, face, None)
        if limit := self._limits.get(face):
            limit.advance(state.run_position + position, width)
            if not limit.is_raised:
                self._alarms.set_alarm(AlarmKind.DENSITY, f"{face}/limit", None)

    def _add_sample(self, coil: OpenCoil, camera_name: str, sample: SurfaceSample) -> None:
        key, references = _get_reference_key(coil, camera_name), self._references
        reference = references.pop(key, None) or SurfaceReference()
        references[key] = reference
        if len(references) > _MAX_REFERENCE_COUNT:
            del references[next(iter(references))]
        detector = self._drift_detectors.get(camera_name)
        if not detector or detector.reference is not reference:
            detector = DriftDetector(reference, self._settings.drift_tolerance)
            self._drift_detectors[camera_name] = detector
        for kind, drift in detector.add_sample(sample).items():
            text = drift and f"{camera_name}: {drift}, on coil {coil.name}"
            self._alarms.set_alarm(kind, camera_name, text)


def _get_reference_key(coil: OpenCoil, camera_name: str) -> str:
    return f"{camera_name}/{coil.metadata.get('product', '')}"
