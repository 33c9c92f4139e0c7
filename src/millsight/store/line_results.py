"""Writing a running line's coils, defects, alarms, status and checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.core.coil_details import CoilDetails
from millsight.core.coil_metadata import build_search_text
from millsight.core.coils import Span, UninspectedSpan
from millsight.core.line_records import AlarmKind, CoilUpdate, DefectRecord, LineAlarm, LineStatus
from millsight.store.database import upsert_row
from millsight.store.schema.line import (
    PendingStep,
    alarms,
    checkpoints,
    coils,
    crops,
    defects,
    get_utc_now,
    lines,
    uninspected_spans,
)

# These run many times a second, and building a statement costs more than executing it.
_UPDATE_CHECKPOINT = checkpoints.update().where(
    checkpoints.c.run == sa.bindparam("run_id"), checkpoints.c.sequence < sa.bindparam("next")
)
_UPDATE_COIL = coils.update().where(coils.c.key == sa.bindparam("coil_key")).returning(coils.c.id)
_UPDATE_SPAN = uninspected_spans.update().where(
    uninspected_spans.c.coil_id == sa.bindparam("span_coil_id"),
    uninspected_spans.c.number == sa.bindparam("span_number"),
)
_UPDATE_LINE = lines.update().where(lines.c.name == sa.bindparam("line_name"))
_SELECT_COIL_ID = sa.select(coils.c.id).where(coils.c.key == sa.bindparam("coil_key"))
_INSERT_SPANS = uninspected_spans.insert()
_INSERT_DEFECTS = defects.insert().returning(defects.c.number, defects.c.id)
_INSERT_CROPS = crops.insert()


class StoredCheckpoint(NamedTuple):
    sequence: int
    """The number of transactions that the run has committed."""
    state_json: str


class RunColumns(NamedTuple):
    """The columns of `coils` that the attempt determines."""

    line: str
    run: str
    """From `get_attempt_key`."""
    metric: bool
    faces: Sequence[str]
    rules_id: str


def get_attempt_key(run_id: str, attempt_id: str) -> str:
    """Return `coils.run` for the attempt `attempt_id` of the run `run_id`."""
    return f"{run_id}/{attempt_id}"


def load_checkpoint(connection: sa.Connection, run_id: str) -> StoredCheckpoint | None:
    """Return the checkpoint of the run `run_id`, if it has one."""
    row = connection.execute(sa.select(checkpoints).filter_by(run=run_id)).first()
    return StoredCheckpoint(row.sequence, row.state) if row else None


def save_checkpoint(connection: sa.Connection, run_id: str, checkpoint: StoredCheckpoint) -> bool:
    """Store `checkpoint` for `run_id`. Return False if its sequence number is already stored."""
    values = {"sequence": checkpoint.sequence, "state": checkpoint.state_json}
    parameters = {"run_id": run_id, "next": checkpoint.sequence, **values}
    if connection.execute(_UPDATE_CHECKPOINT, parameters).rowcount:
        return True
    if load_checkpoint(connection, run_id):
        return False
    connection.execute(checkpoints.insert(), {"run": run_id, **values})
    return True


def list_attempt_coil_ids(connection: sa.Connection, attempt_key: str, limit: int) -> list[int]:
    """Return the ids of the latest `limit` coils of `attempt_key`, oldest first."""
    query = sa.select(coils.c.id).filter_by(run=attempt_key).order_by(coils.c.id.desc())
    return sorted(connection.scalars(query.limit(limit)))


def load_attempt_details(connection: sa.Connection, attempt_key: str) -> dict[str, Any] | None:
    """Return the `details` of any coil of `attempt_key`."""
    return connection.scalar(sa.select(coils.c.details).filter_by(run=attempt_key).limit(1))


def save_coil_update(
    connection: sa.Connection,
    update: CoilUpdate,
    run_columns: RunColumns,
    details: CoilDetails,
) -> None:
    """Store `update` with `run_columns` and the coil's whole `details`, and clear its grade."""
    summary = update.summary
    row = {
        **run_columns._asdict(),
        "name": summary.name,
        "state": summary.state,
        "started": summary.started,
        "ended": summary.ended,
        "length": summary.length,
        "width": summary.width,
        "coverage": summary.coverage,
        "defect_count": summary.defect_count,
        "details": details,
        "metadata": summary.metadata or None,
        "product": summary.metadata.get("product"),
        "search_text": build_search_text(summary.metadata),
        "rules_id": summary.rules_id or run_columns.rules_id,
        "pending": None if summary.state == "running" else PendingStep.GRADE.value,
        "grade": None,
        "first_grade": None,
        "grading": None,
    }
    # PostgreSQL takes a sequence value for every INSERT, even one that ends as an update.
    coil_id = connection.scalar(_UPDATE_COIL, {"coil_key": summary.key, **row})
    if coil_id is None:
        insert = coils.insert().returning(coils.c.id)
        coil_id = connection.execute(insert, {"key": summary.key, **row}).scalar_one()
    _save_spans(connection, coil_id, update.spans)
    if update.derived_spans is not None:
        is_derived = (uninspected_spans.c.coil_id == coil_id) & (uninspected_spans.c.number < 0)
        connection.execute(uninspected_spans.delete().where(is_derived))
        add_derived_spans(connection, coil_id, update.derived_spans)
    if update.new_defects:
        _insert_defects(connection, coil_id, update.new_defects)


def add_derived_spans(
    connection: sa.Connection, coil_id: int, spans: Sequence[UninspectedSpan]
) -> None:
    """Add `spans` to the ended coil `coil_id`. They are deleted if the coil is reopened."""
    if not spans:
        return
    query = sa.select(sa.func.min(uninspected_spans.c.number)).filter_by(coil_id=coil_id)
    first_number = min(connection.scalar(query) or 0, 0) - 1
    _save_spans(connection, coil_id, {first_number - i: span for i, span in enumerate(spans)})


def save_alarms(connection: sa.Connection, line: str, changes: Sequence[LineAlarm]) -> None:
    """Store the raised or cleared alarms in `changes`, for the line named `line`."""
    for alarm in changes:
        row = {
            "key": alarm.key,
            "line": line,
            "kind": alarm.kind.value,
            "message": alarm.message,
            "raised": alarm.raised_at,
            "cleared": alarm.cleared_at,
            "details": alarm.details,
        }
        upsert_row(connection, alarms, row, "key")


def load_active_alarms(connection: sa.Connection, line: str) -> list[LineAlarm]:
    """Return the alarms of the line named `line` that have not been cleared."""
    rows = connection.execute(sa.select(alarms).filter_by(line=line, cleared=None))
    return [
        LineAlarm(AlarmKind(row.kind), row.message, row.key, row.raised, details=row.details)
        for row in rows
    ]


def save_line_status(connection: sa.Connection, line: str, status: LineStatus) -> None:
    """Store `status` for the line named `line`."""
    coil = status.coil
    row = {
        "name": line,
        "state": status.state.value,
        "model_id": status.model_id,
        "updated": get_utc_now(),
        "coil_id": coil and connection.scalar(_SELECT_COIL_ID, {"coil_key": coil.key}),
        "rate": status.megapixels_per_second,
        "coverage": coil.coverage if coil else 0.0,
        "position": coil.length if coil else 0.0,
        "cameras": [camera._asdict() for camera in status.cameras],
        "picture": status.preview,
        "speed": status.speed,
    }
    if not connection.execute(_UPDATE_LINE, {"line_name": line, **row}).rowcount:
        upsert_row(connection, lines, row, "name")


def _save_spans(
    connection: sa.Connection, coil_id: int, spans: Mapping[int, UninspectedSpan]
) -> None:
    for number, span in spans.items():
        row = {
            "face": span.face,
            "camera": span.camera,
            "reason": span.reason,
            "code": span.code.value,
        }
        row |= _get_position_columns(span.along, span.across)
        parameters = {"span_coil_id": coil_id, "span_number": number, **row}
        if not connection.execute(_UPDATE_SPAN, parameters).rowcount:
            connection.execute(_INSERT_SPANS, {"coil_id": coil_id, "number": number, **row})


def _insert_defects(
    connection: sa.Connection, coil_id: int, records: Sequence[DefectRecord]
) -> None:
    now = get_utc_now()
    day = now.astimezone().date()
    defect_rows = [
        {
            "coil_id": coil_id,
            "number": defect.id,
            "label": defect.label,
            "face": defect.face,
            "camera": defect.camera,
            "model_id": defect.model,
            "score": defect.score,
            "strip_width": defect.strip_width,
            "harmless": defect.harmless,
            "area": defect.area,
            "found": now,
            "day": day,
            **_get_box_columns(defect.box),
            **_get_position_columns(defect.along, defect.across),
        }
        for defect, *_ in records
    ]
    row_ids = {row.number: row.id for row in connection.execute(_INSERT_DEFECTS, defect_rows)}
    crop_rows = [
        {
            "defect_id": row_ids[defect.id],
            "stored": now,
            "kept": False,
            "picture": crop,
            "bytes": len(crop),
            "mask": mask,
            **_get_box_columns(crop_box),
        }
        for defect, crop, crop_box, mask in records
        if crop and crop_box
    ]
    if crop_rows:
        connection.execute(_INSERT_CROPS, crop_rows)


def _get_box_columns(box: Sequence[float]) -> dict[str, float]:
    return {"x0": box[0], "y0": box[1], "x1": box[2], "y1": box[3]}


def _get_position_columns(along: Span, across: Span | None) -> dict[str, Any]:
    across_from, across_to = across or (None, None)
    return {
        "along_from": along[0],
        "along_to": along[1],
        "across_from": across_from,
        "across_to": across_to,
    }
