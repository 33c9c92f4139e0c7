"""The sums behind the shift report. They read one row for each coil, and no defects."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from millsight.core.grading_rules import GRADES
from millsight.store.filters import Condition, JsonRow, match_columns
from millsight.store.overrides import ACTIVE_OVERRIDE, EFFECTIVE_GRADE
from millsight.store.schema.line import alarms, coils
from millsight.store.schema.reports import COUNT_COLUMNS, FACES, class_statistics, coil_statistics
from millsight.store.schema.station import overrides

_IS_GRADED = coils.c.grade.is_not(None)
# `EFFECTIVE_GRADE` runs a subquery for each coil, and few coils have an override.
_GRADE = sa.case(
    (_IS_GRADED & coils.c.id.in_(sa.select(overrides.c.coil_id)), EFFECTIVE_GRADE),
    else_=coils.c.grade,
)
# Only a coil that was never graded has no statistics, so few `details` are parsed.
_IS_SIMULATED = sa.func.coalesce(
    coil_statistics.c.simulated, sa.func.coalesce(coils.c.details["notice"].as_string(), "") != ""
)


@dataclass(frozen=True)
class ReportSelection:
    """The coils that began from `since` and before `until`, and the defects of class `label`."""

    since: datetime
    until: datetime
    line: str | None = None
    product: str | None = None
    label: str | None = None

    def build_conditions(self) -> list[Condition]:
        """Return the conditions for a query on `coils`."""
        in_range = [coils.c.started >= self.since, coils.c.started < self.until]
        return [*in_range, *match_columns(coils, line=self.line, product=self.product)]


def find_start_range(
    connection: sa.Connection, selection: ReportSelection
) -> tuple[datetime, datetime] | None:
    """Return when the first and the last coil of `selection` began, or None if it has no coils."""
    query = sa.select(coils.c.started).where(*selection.build_conditions()).limit(1)
    first = connection.scalar(query.order_by(coils.c.started))
    last = connection.scalar(query.order_by(coils.c.started.desc()))
    return (first, last) if first and last else None


def sum_coils(
    connection: sa.Connection, selection: ReportSelection, period_starts: Sequence[datetime]
) -> list[JsonRow]:
    """Return sums over the coils of `selection`, by `period`, `product`, `metric` and `simulated`.

    `period` is an index into `period_starts`. The sums are `coils`, one for each grade, `length`,
    `inspected`, `inspected_top`, `inspected_bottom`, `COUNT_COLUMNS` and `class_lines`. The rows
    of coils without a grade have `is_graded` false, and only their `coils` is valid.
    """
    source: sa.FromClause = coils.outerjoin(coil_statistics)
    counts = coil_statistics
    class_lines: sa.ColumnElement[str] = coil_statistics.c.class_lines
    if selection.label is not None:
        counts = class_statistics
        is_match = (counts.c.coil_id == coils.c.id) & (counts.c.label == selection.label)
        source = source.outerjoin(counts, is_match)
        class_lines = sa.cast(counts.c.defects, sa.Text) + " " + counts.c.label
    keys = ("period", "product", "metric", "simulated")
    query = sa.select(
        _get_period_index(period_starts).label("period"),
        *coils.c["product", "metric", "length"],
        _IS_SIMULATED.label("simulated"),
        _GRADE.label("grade"),
        class_lines.label("class_lines"),
        (coils.c.length * coils.c.coverage).label("inspected"),
        *(coil_statistics.c[f"has_{face}"] for face in FACES),
        *counts.c[COUNT_COLUMNS],
    )
    # Without the offset, the database evaluates a column's expression again for each use of it.
    rows = query.select_from(source).where(*selection.build_conditions()).offset(0).subquery()
    # Ungraded coils form groups of their own, which is faster than a filter on every sum.
    is_graded = rows.c.grade.is_not(None)
    sums = sa.select(
        *rows.c[keys],
        is_graded.label("is_graded"),
        sa.func.count().label("coils"),
        sa.func.aggregate_strings(rows.c.class_lines, "\n").label("class_lines"),
        *(sa.func.count().filter(rows.c.grade == grade).label(grade) for grade in GRADES),
        *(
            sa.func.sum(rows.c.inspected).filter(rows.c[f"has_{face}"]).label(f"inspected_{face}")
            for face in FACES
        ),
        *(
            sa.func.sum(rows.c[name]).label(name)
            for name in ("length", "inspected", *COUNT_COLUMNS)
        ),
    ).group_by(*rows.c[keys], is_graded)
    result = connection.execute(sums)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def count_classes(rows: Iterable[JsonRow]) -> Counter[str]:
    """Return the number of defects of each class in `rows`, which are from `sum_coils`."""
    line_counts: Counter[str] = Counter()
    for row in rows:
        if row["class_lines"]:
            line_counts.update(row["class_lines"].split("\n"))
    defect_counts: Counter[str] = Counter()
    for line, repeat_count in line_counts.items():
        defect_count, _, label = line.partition(" ")
        defect_counts[label] += int(defect_count) * repeat_count
    return defect_counts


def list_unreleased_coils(
    connection: sa.Connection, selection: ReportSelection, simulated: bool, limit: int
) -> list[JsonRow]:
    """Return the latest `limit` held or rejected coils of `selection`, each with its `reason`.

    `simulated` selects simulated or real coils.
    """
    ids = (
        sa.select(coils.c.id)
        .join_from(coils, coil_statistics)
        .where(_GRADE != "release", coil_statistics.c.simulated == simulated)
        .where(*selection.build_conditions())
        .order_by(coils.c.started.desc())
        .limit(limit)
    )
    override_reason = (
        sa.select("set by " + overrides.c.who + ": " + overrides.c.why)
        .where(overrides.c.coil_id == coils.c.id)
        .order_by(overrides.c.id.desc())
        .limit(1)
        .scalar_subquery()
    )
    rules_reason = coils.c.grading[("reasons", 0, "text")].as_string()
    reason = sa.case((ACTIVE_OVERRIDE.is_(None), rules_reason), else_=override_reason)
    query = sa.select(
        *coils.c["id", "name", "line", "product", "started"],
        EFFECTIVE_GRADE.label("grade"),
        sa.func.coalesce(reason, "").label("reason"),
    ).where(coils.c.id.in_(connection.scalars(ids).all()))
    return [row._asdict() for row in connection.execute(query.order_by(coils.c.started.desc()))]


def count_alarms(connection: sa.Connection, selection: ReportSelection) -> dict[str, int]:
    """Return the number of alarms of each kind in the range and on the line of `selection`."""
    count = sa.func.count()
    query = sa.select(alarms.c.kind, count).where(
        alarms.c.raised >= selection.since,
        alarms.c.raised < selection.until,
        *match_columns(alarms, line=selection.line),
    )
    query = query.group_by(alarms.c.kind).order_by(count.desc(), alarms.c.kind)
    return {kind: total for kind, total in connection.execute(query)}  # noqa: C416


def _get_period_index(starts: Sequence[datetime], offset: int = 0) -> sa.ColumnElement[int]:
    """A binary search for the last of `starts` that is not after `coils.started`."""
    if len(starts) == 1:
        return sa.literal_column(str(offset), sa.Integer)
    middle = len(starts) // 2
    return sa.case(
        (coils.c.started < starts[middle], _get_period_index(starts[:middle], offset)),
        else_=_get_period_index(starts[middle:], offset + middle),
    )
