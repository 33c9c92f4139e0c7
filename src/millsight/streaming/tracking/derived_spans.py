"""The uninspected spans that are known only once a coil has ended."""

from collections.abc import Iterator

from millsight.core.coils import Span, UninspectedSpan
from millsight.core.reasons import REASON_TEXTS, ReasonCode
from millsight.streaming.checkpoint import OpenCoil
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.tracking.geometry import LineGeometry
from millsight.streaming.tracking.strip_width import MIN_WIDTH_RATIO, compute_nominal_width

NARROW_REASON = "the strip looks narrower than it should: a lamp may be out"
_UNCERTAIN_REASON = "the position of the coil's {} is uncertain: a coil id was late or lost"


def find_derived_spans(coil: OpenCoil, geometry: LineGeometry) -> Iterator[UninspectedSpan]:
    """Yield the missing tails, narrow strip and other models' rows of `coil`, by `geometry`."""
    for camera in geometry.cameras.values():
        camera_rows = coil.rows_by_camera.get(camera.name, 0)
        if camera_rows < coil.row_count:
            rows = camera_rows, coil.row_count
            yield _create_span(geometry, rows, "no frames came", ReasonCode.FRAMES_MISSING, camera)
    min_width = max(MIN_WIDTH_RATIO * compute_coil_width(coil), geometry.min_width_columns)
    for face, runs in coil.width_runs.items():
        camera = geometry.cameras_by_face[face][0]
        for run in runs:
            if run.width < min_width:
                rows = run.first_row, run.end_row
                yield _create_span(geometry, rows, NARROW_REASON, ReasonCode.NARROW_STRIP, camera)
    if coil.other_model_rows:
        code = ReasonCode.OTHER_MODEL
        yield _create_span(geometry, (0, coil.other_model_rows), REASON_TEXTS[code], code)


def find_uncertain_end_spans(coil: OpenCoil, geometry: LineGeometry) -> Iterator[UninspectedSpan]:
    """Yield a span of one row of `geometry` for each of the `uncertain_ends` of `coil`."""
    for end in coil.uncertain_ends:
        row, reason = 0 if end == "head" else coil.row_count - 1, _UNCERTAIN_REASON.format(end)
        yield _create_span(geometry, (row, row + 1), reason, ReasonCode.UNCERTAIN_BOUNDARY)


def compute_coil_width(coil: OpenCoil) -> float:
    """Return the greatest nominal width of any face of `coil`, in columns."""
    widths = [
        compute_nominal_width((run.width, run.end_row - run.first_row) for run in runs)
        for runs in coil.width_runs.values()
    ]
    for histogram in coil.rows_by_width.values():
        widths.append(compute_nominal_width(histogram.items()))
    return max(widths, default=0.0)


def _create_span(
    geometry: LineGeometry,
    rows: Span,
    reason: str,
    code: ReasonCode,
    camera: CameraConfig | None = None,
) -> UninspectedSpan:
    camera = camera or next(iter(geometry.cameras.values()))
    along = geometry.convert_rows(*rows)
    return UninspectedSpan(camera.face, camera.name, along, None, reason, code)
