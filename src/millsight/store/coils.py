"""Queries on coils: loading them, and storing their grades, corrections and rules."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from typing_extensions import TypedDict

from millsight.core.boxes import Box
from millsight.core.coil_details import CoilDetails
from millsight.core.coil_grading import CoilGrading
from millsight.core.coils import Coil, CoilDefect, UninspectedSpan
from millsight.core.errors import MillsightError
from millsight.core.grading_rules import GradingRules
from millsight.core.reasons import ReasonCode, infer_reason_code
from millsight.store.database import upsert_row
from millsight.store.defect_statistics import refresh_defect_statistics
from millsight.store.grade_changes import log_grade_change
from millsight.store.overrides import suspend_outdated_override
from millsight.store.schema.line import (
    class_counts,
    coils,
    crops,
    defects,
    models,
    rules,
    uninspected_spans,
)

# The timestamps are slow to parse, and a `CoilDefect` has none.
_DEFECT_COLUMNS = [column for column in defects.c if column.name not in ("found", "day")]


class UnknownCoilError(MillsightError):
    """The store has no such coil."""


class Correction(TypedDict, total=False):
    """The column `defects.correction`: what a reviewer decided."""

    label: str
    harmless: bool
    box: list[float]
    dismissed: bool


def find_coil_id(connection: sa.Connection, name: str) -> int:
    """Return the id of the latest coil whose name or key is `name`."""
    condition = (coils.c.name == name) | (coils.c.key == name)
    coil_id: int | None = connection.scalar(sa.select(sa.func.max(coils.c.id)).where(condition))
    if coil_id is None:
        raise UnknownCoilError(f"the store has no coil called {name!r}")
    return coil_id


def load_coil(
    connection: sa.Connection, coil_id: int, defect_filter: sa.ColumnElement[bool] | None = None
) -> Coil:
    """Load coil `coil_id`, with the defects that pass `defect_filter` and their corrections."""
    row = connection.execute(sa.select(coils).filter_by(id=coil_id)).first()
    if row is None:
        raise UnknownCoilError(f"the store has no coil with the id {coil_id}")
    return Coil(
        name=row.name,
        length=row.length,
        width=row.width,
        metric=row.metric,
        faces=row.faces,
        defects=_load_defects(connection, coil_id, defect_filter, row.details),
        uninspected=_load_uninspected_spans(connection, coil_id),
        state=row.state,
        id=row.id,
        key=row.key,
        line=row.line,
        started=row.started,
        ended=row.ended,
        grading=_parse_grading(row.grading),
        details=row.details,
        metadata=row.metadata or {},
    )


def load_grading(
    connection: sa.Connection, coil_id: int, for_update: bool = False
) -> CoilGrading | None:
    """Load the grading of coil `coil_id`, if it has one. `for_update` locks the coil's row."""
    query = sa.select(coils.c.grading).filter_by(id=coil_id)
    return _parse_grading(connection.scalar(query.with_for_update() if for_update else query))


def _parse_grading(content: Mapping[str, Any] | None) -> CoilGrading | None:
    return CoilGrading.model_validate(content) if content else None


def _load_uninspected_spans(connection: sa.Connection, coil_id: int) -> list[UninspectedSpan]:
    query = sa.select(uninspected_spans).filter_by(coil_id=coil_id).order_by("along_from", "number")
    return [
        UninspectedSpan(
            face=row.face,
            camera=row.camera,
            along=(row.along_from, row.along_to),
            across=None if row.across_from is None else (row.across_from, row.across_to),
            reason=row.reason,
            code=ReasonCode(row.code) if row.code else infer_reason_code(row.reason),
        )
        for row in connection.execute(query)
    ]


def _load_defects(
    connection: sa.Connection,
    coil_id: int,
    defect_filter: sa.ColumnElement[bool] | None,
    details: CoilDetails,
) -> list[CoilDefect]:
    loaded = []
    for defect, correction in iterate_reported_defects(connection, coil_id, defect_filter):
        if correction is None:
            loaded.append(defect)
        elif not correction.get("dismissed"):
            loaded.append(_apply_correction(defect, correction, details))
    return loaded


def iterate_reported_defects(
    connection: sa.Connection, coil_id: int, defect_filter: sa.ColumnElement[bool] | None = None
) -> Iterator[tuple[CoilDefect, Correction | None]]:
    """Yield each defect of coil `coil_id` that passes `defect_filter`, and its correction."""
    query = sa.select(*_DEFECT_COLUMNS).filter_by(coil_id=coil_id).order_by(defects.c.number)
    if defect_filter is not None:
        query = query.where(defect_filter)
    for row in connection.execute(query).mappings():
        defect = CoilDefect(
            id=row["number"],
            label=row["label"],
            score=row["score"],
            box=(row["x0"], row["y0"], row["x1"], row["y1"]),
            harmless=row["harmless"],
            face=row["face"],
            camera=row["camera"],
            along=(row["along_from"], row["along_to"]),
            across=(row["across_from"], row["across_to"]),
            strip_width=row["strip_width"],
            model=row["model_id"],
            area=row["area"],
        )
        yield defect, row["correction"]


def _apply_correction(
    defect: CoilDefect, correction: Correction, details: CoilDetails
) -> CoilDefect:
    if box := correction.get("box"):
        defect = apply_box_correction(defect, (box[0], box[1], box[2], box[3]), details)
    return replace(
        defect,
        label=correction.get("label", defect.label),
        harmless=correction.get("harmless", defect.harmless),
        model_label=defect.label,
    )


def apply_box_correction(defect: CoilDefect, box: Box, details: CoilDetails) -> CoilDefect:
    """Return `defect` moved to `box`, in pixels. The coil's `details` give the scale."""
    mm_per_column, m_per_row = details.get("scale") or (1, 1)
    left, top, right, bottom = (new - old for new, old in zip(box, defect.box, strict=True))
    if defect.face in details.get("mirrored", ()):
        left, right = -right, -left
    along = defect.along[0] + top * m_per_row, defect.along[1] + bottom * m_per_row
    across = defect.across[0] + left * mm_per_column, defect.across[1] + right * mm_per_column
    return replace(defect, box=box, along=along, across=across, area=None)


def correct_defect(
    connection: sa.Connection, defect_id: int, correction: Correction | None
) -> None:
    """Store the `correction` of defect row `defect_id`, or with None remove it.

    The crop of a corrected defect is never pruned.
    """
    connection.execute(defects.update().filter_by(id=defect_id).values(correction=correction))
    is_kept = correction is not None
    connection.execute(crops.update().filter_by(defect_id=defect_id).values(kept=is_kept))


def save_rules(connection: sa.Connection, grading_rules: GradingRules) -> str:
    """Store `grading_rules` and return their id, which is a hash of their content."""
    content = grading_rules.model_dump(mode="json")
    rules_id = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
    row = {"id": rules_id, "name": content["name"], "content": content}
    upsert_row(connection, rules, row, "id")
    return rules_id


def get_coil_rules(connection: sa.Connection, coil_id: int) -> GradingRules:
    """Return the rules that coil `coil_id` was last graded by, or will be graded by."""
    query = sa.select(rules.c.content).join(coils).where(coils.c.id == coil_id)
    return GradingRules.model_validate(connection.scalar(query) or {})


def list_model_class_names(connection: sa.Connection) -> list[str]:
    """Return the class names of all models that the store has recorded."""
    class_lists = connection.scalars(sa.select(models.c.classes))
    return [entry["name"] for classes in class_lists for entry in classes]


def save_grading(connection: sa.Connection, coil: Coil) -> bool:
    """Store the grading of `coil`. Return whether its new evidence suspended an override."""
    assert coil.grading
    is_suspended = suspend_outdated_override(connection, coil)
    log_grade_change(connection, coil.id, coil.grading)
    values = {
        "grade": coil.grade,
        "first_grade": sa.func.coalesce(coils.c.first_grade, coil.grade),
        "grading": coil.grading.to_dict(),
        "rules_id": save_rules(connection, coil.grading.rules),
        "coverage": coil.coverage,
        "defect_count": len(coil.defects),
    }
    connection.execute(coils.update().filter_by(id=coil.id).values(values))
    connection.execute(class_counts.delete().filter_by(coil_id=coil.id))
    counts = Counter(defect.label for defect in coil.defects)
    rows = [{"coil_id": coil.id, "label": label, "defects": counts[label]} for label in counts]
    if rows:
        connection.execute(class_counts.insert(), rows)
    refresh_defect_statistics(connection, coil.id)
    return is_suspended


def iterate_coil_crops(
    connection: sa.Connection, coil_id: int, max_bytes: int
) -> Iterator[tuple[int, Box, bytes]]:
    """Yield the defect id, crop box and JPEG of the crops of coil `coil_id`, up to `max_bytes`.

    Classes alternate, each in order of descending score.
    """
    rank = sa.func.row_number().over(partition_by=defects.c.label, order_by=defects.c.score.desc())
    index_query = (
        sa.select(defects.c.id, defects.c.number, defects.c.correction, crops.c.bytes)
        .join(crops)
        .where(defects.c.coil_id == coil_id)
        .order_by(rank)
    )
    crop_query = sa.select(crops).where(crops.c.defect_id == sa.bindparam("row_id"))
    total_bytes = 0
    for row in connection.execute(index_query).all():
        if row.correction and row.correction.get("dismissed"):
            continue
        total_bytes += row.bytes
        if total_bytes > max_bytes:
            return
        if crop := connection.execute(crop_query, {"row_id": row.id}).first():
            yield row.number, (crop.x0, crop.y0, crop.x1, crop.y1), crop.picture
