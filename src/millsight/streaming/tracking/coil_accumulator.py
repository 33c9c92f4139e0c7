"""Accumulating one coil's defects, gaps and widths from the cameras' results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from millsight.core.boxes import Box, compute_box_sizes
from millsight.core.coil_details import CoilDetails, FaceEdges
from millsight.core.coils import CoilDefect, CoilHold, CoilState, HoldCode, Span, UninspectedSpan
from millsight.core.line_records import AlarmKind, CoilSummary, CoilUpdate, DefectRecord
from millsight.core.reasons import ReasonCode
from millsight.streaming.checkpoint import DefectTrack, OpenCoil, WidthRun
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import (
    DefectFragment,
    InspectionGap,
    SurfaceSample,
    WindowResult,
    translate_box,
)
from millsight.streaming.tracking.defect_merger import merge_tracks, split_finished_tracks
from millsight.streaming.tracking.derived_spans import (
    NARROW_REASON,
    compute_coil_width,
    find_derived_spans,
    find_uncertain_end_spans,
)
from millsight.streaming.tracking.geometry import LineGeometry
from millsight.streaming.tracking.strip_width import add_edges, compute_nominal_edges

_WIDTH_RUN_TOLERANCE = 0.01


class CameraContext(NamedTuple):
    """A camera's situation when one of its results arrives. Columns count across its face."""

    camera: CameraConfig
    first_row: int
    """The coil's row at which the result begins."""
    overlap_rows: int
    """How many rows before `first_row` were left for this result to report defects in."""
    edges: Span | None
    """The strip that this camera sees."""
    neighbour_edges: Sequence[Span]
    """The strip that each other camera of the face sees."""

    def get_strip_edges(self, own_edges: Span | None) -> Span:
        """Return the edges of the whole strip, where this camera sees `own_edges`."""
        if not self.neighbour_edges:
            return own_edges or (0, 0)
        spans = [*self.neighbour_edges, own_edges] if own_edges else self.neighbour_edges
        return min(span[0] for span in spans), max(span[1] for span in spans)


class CoilAccumulator:
    """Updates `coil`, and keeps the changes until `drain_update` returns them."""

    def __init__(self, coil: OpenCoil, geometry: LineGeometry) -> None:
        self.coil = coil
        self.is_modified = False
        self._geometry = geometry
        self._new_defects: list[DefectRecord] = []
        self._samples: list[tuple[str, SurfaceSample]] = []
        self._spans: dict[int, UninspectedSpan] = {}
        self._derived_spans: list[UninspectedSpan] | None = None

    @property
    def has_urgent_changes(self) -> bool:
        """Whether its changes cause a message to the plant."""
        return self.is_modified and (bool(self._new_defects) or self.coil.state != "running")

    def add_result(self, result: WindowResult, context: CameraContext) -> None:
        """Add the part of `result` that lies within the coil, from the camera in `context`."""
        coil, camera, row_offset = self.coil, context.camera, context.first_row
        self.is_modified = True
        if coil.state != "running":
            coil.state, coil.ended, self._derived_spans = "running", None, []
        if coil.end_row is None or row_offset < coil.end_row:
            coil.extent_known &= all(gap.length_known for gap in result.gaps)
        first_row, end_row = max(row_offset, 0), row_offset + result.row_count
        end_row = min(end_row, coil.end_row or end_row)
        if end_row <= first_row:
            return
        coil.rows_by_camera[camera.name] = end_row
        if result.model_id and result.model_id not in coil.model_ids:
            coil.model_ids.append(result.model_id)
        if result.speed_error:
            coil.holds[HoldCode.PLC] = f"its positions are not known: {result.speed_error}"
        if row_offset >= 0:
            if result.surface and end_row == row_offset + result.row_count:
                self._samples.append((camera.name, result.surface))
            for name, count in result.screening.items():
                coil.screening[name] = coil.screening.get(name, 0) + count
        column_offset = self._geometry.column_offsets[camera.name]
        if result.view_columns:
            left, right = _translate_span(result.view_columns, column_offset)
            known_left, known_right = coil.views.get(camera.face, (left, right))
            coil.views[camera.face] = min(left, known_left), max(right, known_right)
        for gap in sorted(result.gaps, key=lambda gap: gap.rows):
            rows = max(gap.rows[0] + row_offset, first_row), min(gap.rows[1] + row_offset, end_row)
            if rows[1] > rows[0]:
                columns = gap.columns and _translate_span(gap.columns, column_offset)
                self._add_gap(replace(gap, rows=rows, columns=columns), context)
        if result.exposures:
            self._add_exposures(result, context, first_row, end_row)
        elif result.edges:
            if not context.edges:  # Only the coil's own model has found strip.
                context = context._replace(edges=_translate_span(result.edges, column_offset))
            self._add_window(result, context, first_row, end_row)

    def finalize_defects(self, face: str, min_future_row: float) -> None:
        """Turn the tracks of `face` into defects, if they end before `min_future_row`."""
        coil = self.coil
        if not (tracks := coil.tracks_by_face.get(face)):
            return
        coil.tracks_by_face[face], finished = split_finished_tracks(tracks, min_future_row)
        for track in finished:
            coil.defect_count += 1
            defect, fragment = self._create_defect(track, face), track.best_fragment
            mask = fragment.mask if _has_same_size(track.box, fragment.box) else None
            self._new_defects.append(DefectRecord(defect, fragment.crop, fragment.crop_box, mask))
            self.is_modified = True

    def close(self, state: CoilState, finalize_tracks: bool) -> None:
        """End the coil in `state`. Without `finalize_tracks`, a resumed run can extend them."""
        coil = self.coil
        previous = coil.state, coil.defect_count
        if finalize_tracks:
            for face in self._geometry.cameras_by_face:
                self.finalize_defects(face, math.inf)
        if not coil.extent_known:
            state = "interrupted"
        if not coil.row_count or coil.state == "finished" or previous == (state, coil.defect_count):
            return
        coil.state, coil.ended = state, datetime.now(UTC)
        self.is_modified = True
        for span in find_uncertain_end_spans(coil, self._geometry):
            coil.span_count += 1
            self._spans[coil.span_count] = span
        coil.uncertain_ends = []
        self._derived_spans = list(find_derived_spans(coil, self._geometry))

    def get_summary(self, extra_holds: Sequence[CoilHold] = ()) -> CoilSummary:
        """Return the coil's current values, with `extra_holds` besides its own holds."""
        coil, geometry = self.coil, self._geometry
        details: CoilDetails = {
            "models": list(coil.model_ids),
            "screening": dict(coil.screening) or None,
        }
        if holds := dict(extra_holds) | coil.holds:
            details["holds"] = [CoilHold(*hold).to_dict() for hold in holds.items()]
        if coil.welds:
            details["welds"] = dict(coil.welds)
        if nominal_width := coil.metadata.get("width_mm") or coil.nominal_width_mm:
            details["nominal_width_mm"] = nominal_width
        if coil.state != "running" and coil.views:
            details["edges"] = {
                face: self._describe_edges(face) for face in coil.edge_sums if face in coil.views
            }
        uninspected_rows = max(coil.uninspected_rows.values(), default=0)
        return CoilSummary(
            key=coil.key,
            name=coil.name,
            state=coil.state,
            started=coil.started,
            ended=coil.ended,
            length=geometry.convert_rows(0, coil.row_count)[1],
            width=round(compute_coil_width(coil) * geometry.mm_per_column, 1),
            coverage=round(1 - min(uninspected_rows / max(coil.row_count, 1), 1.0), 4),
            defect_count=coil.defect_count,
            details=details,
            metadata=coil.metadata,
            rules_id=coil.rules_id,
            product_model_id=coil.product_model_id,
        )

    def drain_update(self, extra_holds: Sequence[CoilHold] = ()) -> CoilUpdate:
        """Return the changes since the previous call. `extra_holds` is as for `get_summary`."""
        summary = self.get_summary(extra_holds)
        update = CoilUpdate(summary, self._new_defects, self._spans, self._derived_spans)
        self._new_defects, self._spans, self._derived_spans = [], {}, None
        self.is_modified = False
        return update

    def drain_samples(self) -> list[tuple[str, SurfaceSample]]:
        """Return the surface samples since the previous call, each with its camera's name."""
        samples, self._samples = self._samples, []
        return samples

    def _describe_edges(self, face: str) -> FaceEdges:
        cameras = sorted(self._geometry.cameras_by_face[face], key=lambda camera: camera.across_mm)
        return {
            "strip": compute_nominal_edges(self.coil.edge_sums[face]),
            "view": self.coil.views[face],
            "cameras": [cameras[0].name, cameras[-1].name],
        }

    def _add_window(
        self, result: WindowResult, context: CameraContext, first_row: int, end_row: int
    ) -> None:
        assert context.edges
        coil, face = self.coil, context.camera.face
        self._add_gap_between_cameras(context, first_row, end_row)
        is_only_window = face not in coil.width_runs and end_row == coil.end_row
        if not result.has_width_step or is_only_window:
            self._add_width(context, first_row, end_row)
        top = max(context.first_row + result.window_top, 0)
        window = context.edges[0], top, context.edges[1], end_row
        new_tracks = list(self._create_tracks(result.fragments, result.model_id, context, window))
        coil.tracks_by_face[face] = merge_tracks(coil.tracks_by_face.get(face, []), new_tracks)

    def _add_width(self, context: CameraContext, first_row: int, end_row: int) -> None:
        coil, face = self.coil, context.camera.face
        left, right = strip_edges = context.get_strip_edges(context.edges)
        add_edges(coil.edge_sums.setdefault(face, {}), strip_edges, end_row - first_row)
        runs = coil.width_runs.setdefault(face, [])
        if runs and abs(right - left - runs[-1].width) <= _WIDTH_RUN_TOLERANCE * runs[-1].width:
            runs[-1] = runs[-1]._replace(end_row=max(end_row, runs[-1].end_row))
        else:
            runs.append(WidthRun(first_row, end_row, right - left))

    def _add_exposures(
        self, result: WindowResult, context: CameraContext, first_row: int, end_row: int
    ) -> None:
        """Each frame has its own edges, so its width is not compared with that of other frames."""
        coil, face = self.coil, context.camera.face
        column_offset = self._geometry.column_offsets[context.camera.name]
        self._add_gap_between_cameras(context, first_row, end_row)
        rows_by_width = coil.rows_by_width.setdefault(face, {})
        fragment_end = 0
        for exposure in result.exposures:
            fragment_start, fragment_end = fragment_end, fragment_end + exposure.fragment_count
            top = max(context.first_row + exposure.top, first_row)
            bottom = min(context.first_row + exposure.bottom, end_row)
            if bottom <= top:
                continue
            own_edges = _translate_span(exposure.edges, column_offset)
            left, right = strip_edges = context.get_strip_edges(own_edges)
            add_edges(coil.edge_sums.setdefault(face, {}), strip_edges, bottom - top)
            width = round(right - left)
            rows_by_width[width] = rows_by_width.get(width, 0) + bottom - top
            if width < self._geometry.min_width_columns:
                gap = InspectionGap(
                    AlarmKind.IMAGE_QUALITY, NARROW_REASON, (top, bottom), ReasonCode.NARROW_STRIP
                )
                self._add_gap(gap, context)
            if exposure.fragment_count:
                fragments = result.fragments[fragment_start:fragment_end]
                frame = own_edges[0], top, own_edges[1], bottom
                new_tracks = list(self._create_tracks(fragments, result.model_id, context, frame))
                tracks = coil.tracks_by_face.get(face, [])
                coil.tracks_by_face[face] = merge_tracks(tracks, new_tracks, exposure)

    def _create_tracks(
        self, fragments: list[DefectFragment], model_id: str, context: CameraContext, window: Box
    ) -> Iterator[DefectTrack]:
        camera_name, row_offset, end_row = context.camera.name, context.first_row, window[3]
        column_offset = self._geometry.column_offsets[camera_name]
        # A short window reaches back over rows whose defects are already recorded.
        recorded_rows = max(row_offset - context.overlap_rows, 0)
        for fragment in fragments:
            x0, y0, x1, y1 = translate_box(fragment.box, column_offset, row_offset)
            if y1 <= recorded_rows or y0 >= end_row:
                continue
            box = x0, max(y0, 0), x1, min(y1, end_row)
            edges = context.get_strip_edges(_translate_span(fragment.edges, column_offset))
            crop_box = fragment.crop_box and translate_box(
                fragment.crop_box, column_offset, row_offset
            )
            yield DefectTrack(
                best_fragment=replace(fragment, edges=edges, crop_box=crop_box),
                camera_name=camera_name,
                model_id=model_id,
                box=box,
                open_ends=[(box, window)],
                area=(fragment.area or 0) - fragment.repeated_area,
            )

    def _create_defect(self, track: DefectTrack, face: str) -> CoilDefect:
        fragment, geometry = track.best_fragment, self._geometry
        x0, y0, x1, y1 = map(float, track.box)
        left_edge, right_edge = fragment.edges
        return CoilDefect(
            id=self.coil.defect_count,
            label=fragment.label,
            score=fragment.score,
            box=(round(x0, 1), round(y0, 1), round(x1, 1), round(y1, 1)),
            harmless=fragment.harmless,
            face=face,
            camera=track.camera_name,
            along=geometry.convert_rows(y0, y1),
            across=geometry.convert_columns(face, (x0, x1), fragment.edges),
            strip_width=round((right_edge - left_edge) * geometry.mm_per_column, 2),
            model=track.model_id,
            area=fragment.area and round(max(track.area, fragment.area), 1),
        )

    def _add_gap_between_cameras(
        self, context: CameraContext, first_row: int, end_row: int
    ) -> None:
        """Record the columns between this camera's strip and that of its left neighbour."""
        if not context.edges:
            return
        preceding_edges = [edges for edges in context.neighbour_edges if edges < context.edges]
        if preceding_edges and context.edges[0] > max(preceding_edges)[1] + 1:
            rows = first_row, end_row
            gap = InspectionGap.from_code(AlarmKind.CAMERA, ReasonCode.BETWEEN_CAMERAS, rows)
            gap.columns = max(preceding_edges)[1], context.edges[0]
            self._add_gap(gap, context)

    def _add_gap(self, gap: InspectionGap, context: CameraContext) -> None:
        coil, camera = self.coil, context.camera
        key_prefix = f"{camera.name}/"
        counted_rows = [
            previous.rows[1]
            for key, (_, previous) in coil.last_gaps.items()
            if key.startswith(key_prefix)
        ]
        added_rows = max(gap.rows[1] - max([gap.rows[0], *counted_rows]), 0)
        coil.uninspected_rows[camera.name] = coil.uninspected_rows.get(camera.name, 0) + added_rows
        # Other faults' reasons may name a file, which would add a key for every gap.
        key = key_prefix + (gap.reason if gap.fault is AlarmKind.IMAGE_QUALITY else gap.fault)
        number, last = coil.last_gaps.get(key, (0, None))
        if last and last.reason == gap.reason and gap.rows[0] <= last.rows[1]:
            gap.rows = last.rows[0], max(last.rows[1], gap.rows[1])
            if last.columns and gap.columns:
                all_columns = *last.columns, *gap.columns
                gap.columns = min(all_columns), max(all_columns)
            else:
                gap.columns = None
        else:
            coil.span_count = number = coil.span_count + 1
        coil.last_gaps[key] = number, gap
        along, across = self._geometry.convert_rows(*gap.rows), None
        if gap.columns:
            strip_edges = context.get_strip_edges(context.edges)
            across = self._geometry.convert_columns(camera.face, gap.columns, strip_edges)
        self._spans[number] = UninspectedSpan(
            camera.face, camera.name, along, across, gap.reason, gap.code
        )


def _has_same_size(first: Box, second: Box) -> bool:
    return bool(abs(compute_box_sizes(np.subtract(first, second))).max() < 1)


def _translate_span(span: Span, offset: float) -> Span:
    return span[0] + offset, span[1] + offset
