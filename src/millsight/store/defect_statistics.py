"""Keeping each coil's defect counts by class, face and position up to date."""

from functools import cache
from typing import Any

import sqlalchemy as sa

from millsight.store.schema.line import coils, defects
from millsight.store.schema.reports import (
    BAND_COUNT,
    COUNT_COLUMNS,
    FACES,
    class_statistics,
    coil_statistics,
)

_MAX_COIL_ID = 2**31 - 1


def refresh_defect_statistics(connection: sa.Connection, coil_id: int | None = None) -> None:
    """Count the defects of the coil `coil_id` again, or with None those of all coils."""
    parameters = {"first_id": coil_id or 0, "last_id": coil_id or _MAX_COIL_ID}
    for statement in _build_statements():
        connection.execute(statement, parameters)


@cache
def _build_statements() -> list[sa.Executable]:
    def is_selected(column: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
        return column.between(sa.bindparam("first_id"), sa.bindparam("last_id"))

    correction = defects.c.correction
    rows = (
        sa.select(
            defects.c.coil_id,
            defects.c.face,
            sa.func.coalesce(correction["label"].as_string(), defects.c.label).label("label"),
            _get_band(defects.c.across_from, defects.c.across_to, defects.c.strip_width).label("x"),
            _get_band(defects.c.along_from, defects.c.along_to, coils.c.length).label("y"),
        )
        .join_from(defects, coils)
        .where(
            is_selected(defects.c.coil_id),
            ~sa.func.coalesce(correction["dismissed"].as_boolean(), sa.false()),
            ~sa.func.coalesce(correction["harmless"].as_boolean(), defects.c.harmless),
        )
        .subquery()
    )
    class_query = sa.select(
        rows.c.coil_id,
        rows.c.label,
        sa.func.count(),
        *(sa.func.count().filter(rows.c.face == face) for face in FACES),
        *_count_by_band(rows.c.x),
        *_count_by_band(rows.c.y),
    ).group_by(rows.c.coil_id, rows.c.label)
    class_line = sa.cast(class_statistics.c.defects, sa.Text) + " " + class_statistics.c.label
    coil_query = (
        sa.select(
            coils.c.id,
            sa.func.coalesce(coils.c.details["notice"].as_string(), "") != "",
            *(sa.cast(coils.c.faces, sa.Text).contains(face) for face in FACES),
            sa.func.aggregate_strings(sa.func.replace(class_line, "\n", " "), "\n"),
            *(sa.func.coalesce(sa.func.sum(class_statistics.c[name]), 0) for name in COUNT_COLUMNS),
        )
        .outerjoin_from(coils, class_statistics)
        .where(is_selected(coils.c.id))
        .group_by(coils.c.id)
    )
    statements: list[sa.Executable] = []
    for table, query in ((class_statistics, class_query), (coil_statistics, coil_query)):
        statements.append(table.delete().where(is_selected(table.c.coil_id)))
        statements.append(table.insert().from_select(table.c.keys(), query))
    return statements


def _get_band(start: Any, end: Any, extent: Any) -> sa.ColumnElement[float]:
    """The centre of `start` and `end` in bands of `extent`, not rounded."""
    return sa.case((extent > 0, (start + end) * (BAND_COUNT / 2) / extent), else_=0.0)


def _count_by_band(band: sa.ColumnElement[float]) -> list[sa.ColumnElement[int]]:
    """The outer bands also take what lies beyond them."""
    inner = [(band >= index) & (band < index + 1) for index in range(1, BAND_COUNT - 1)]
    conditions = [band < 1, *inner, band >= BAND_COUNT - 1]
    return [sa.func.count().filter(condition) for condition in conditions]
