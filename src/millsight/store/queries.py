"""Searching coils and defects, trends, and the lines' state. No query reads all the defects."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Any

import sqlalchemy as sa

from millsight.core.coils import get_units
from millsight.core.line_records import LineState
from millsight.store.filters import Condition, JsonRow, PageRequest, match_columns, match_substring
from millsight.store.overrides import ACTIVE_OVERRIDE, EFFECTIVE_GRADE
from millsight.store.schema.line import (
    alarms,
    class_counts,
    coils,
    crops,
    defects,
    get_utc_now,
    lines,
)
from millsight.store.schema.station import overrides

_EXPORT_BATCH_SIZE = 5000
_LINE_STATUS_TIMEOUT = timedelta(seconds=5)
_SECONDS_PER_DAY = 86400
_MAX_PRODUCT_COUNT = 1000
_SUMMARY_COLUMNS = (
    "id key name line state started ended metric length width coverage product metadata".split()
)


@dataclass(frozen=True)
class LineSummary:
    """A line's latest status. `rate` is in megapixels a second."""

    name: str
    state: LineState
    is_silent: bool
    """Whether it is stored as running, but its status is outdated."""
    updated: datetime
    model: str
    coil_id: int | None
    rate: float
    coverage: float
    position: float
    cameras: list[dict[str, Any]]
    has_picture: bool
    speed: float | None = None
    """In metres a minute, if the PLC gives it."""

    @property
    def is_inspecting(self) -> bool:
        return self.state is LineState.RUNNING and not self.is_silent


@dataclass(frozen=True)
class CoilFilter:
    """Each field that is set restricts the coils.

    `text` is a key, or part of a name or of a metadata value. Other texts must match exactly.
    """

    text: str | None = None
    grade: str | None = None
    label: str | None = None
    line: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    id: int | None = None
    only_graded: bool = False
    product: str | None = None
    customer: str | None = None
    order: str | None = None
    heat: str | None = None

    def build_conditions(self) -> list[Condition]:
        """Return the conditions for a query on `coils`."""
        conditions = match_columns(
            coils, id=self.id, line=self.line or None, product=self.product or None
        )
        for key, value in (("customer", self.customer), ("order", self.order), ("heat", self.heat)):
            if value:
                conditions.append(coils.c.metadata[key].as_string() == value)
        if self.text:
            has_key = coils.c.key == self.text.strip()
            has_value = match_substring(coils.c.search_text, self.text)
            conditions.append(match_substring(coils.c.name, self.text) | has_key | has_value)
        if self.grade:
            conditions.append(EFFECTIVE_GRADE.in_([self.grade]))
        if self.label:
            coil_ids = sa.select(class_counts.c.coil_id).filter_by(label=self.label)
            conditions.append(coils.c.id.in_(coil_ids.correlate(None)))
        if self.since:
            conditions.append(coils.c.started >= self.since)
        if self.until:
            conditions.append(coils.c.started < self.until)
        if self.only_graded:
            conditions.append(coils.c.grade.is_not(None))
        return conditions


def build_stalled_condition() -> Condition:
    """For a query on `coils`: the coil is stored as running, but no line is inspecting it."""
    is_line_running = sa.exists().where(
        lines.c.name == coils.c.line,
        lines.c.state == LineState.RUNNING.value,
        lines.c.updated > get_utc_now() - _LINE_STATUS_TIMEOUT,
    )
    later = coils.alias()
    has_later_run = sa.exists().where(
        later.c.line == coils.c.line, later.c.id > coils.c.id, later.c.run != coils.c.run
    )
    return sa.case((coils.c.state == "running", ~is_line_running | has_later_run), else_=sa.false())


def search_coils(
    connection: sa.Connection, page: PageRequest, coil_filter: CoilFilter
) -> list[JsonRow]:
    """Return a `page` of summaries of the coils that match `coil_filter`."""
    query = sa.select(
        *(coils.c[name] for name in _SUMMARY_COLUMNS),
        coils.c.defect_count.label("defects"),
        coils.c.grade.label("by_rules"),
        ACTIVE_OVERRIDE.label("override"),
        build_stalled_condition().label("stalled"),
    ).where(*coil_filter.build_conditions())
    return [
        row._asdict()
        | {
            "grade": row.override or row.by_rules,
            "units": get_units(row.metric),
            "metadata": row.metadata or {},
        }
        for row in connection.execute(page.apply_to(query, coils.c.id))
    ]


def iterate_coil_table(
    connection: sa.Connection, coil_filter: CoilFilter
) -> Iterator[Sequence[Any]]:
    """Yield a row for each coil that matches `coil_filter`, newest first, in the fastest form.

    It has the name, line, start, end, length, width, coverage, defect count, the rules' grade, the
    override, whether it is metric, and the metadata as JSON. That and the times are text.
    """
    has_override = coils.c.id.in_(sa.select(overrides.c.coil_id))
    query = sa.select(
        *coils.c["name", "line"],
        *(sa.cast(column, sa.Text) + "+00:00" for column in coils.c["started", "ended"]),
        *coils.c["length", "width", "coverage", "defect_count", "grade"],
        sa.case((has_override, ACTIVE_OVERRIDE)),
        coils.c.metric,
        sa.cast(coils.c.metadata, sa.Text),
    ).where(*coil_filter.build_conditions())
    options = {"yield_per": _EXPORT_BATCH_SIZE}
    result = connection.execute(query.order_by(coils.c.id.desc()), execution_options=options)
    return chain.from_iterable(result.partitions())


def list_coil_ids(connection: sa.Connection, coil_filter: CoilFilter) -> list[int]:
    """Return the ids of the coils that match `coil_filter`, oldest first."""
    query = sa.select(coils.c.id).where(*coil_filter.build_conditions())
    return list(connection.scalars(query.order_by(coils.c.id)))


def list_coil_labels(connection: sa.Connection, coil_filter: CoilFilter) -> list[str]:
    """Return the classes of the defects on the graded coils that match `coil_filter`."""
    coil_ids = sa.select(coils.c.id).where(*coil_filter.build_conditions())
    query = sa.select(class_counts.c.label).where(class_counts.c.coil_id.in_(coil_ids))
    return list(connection.scalars(query.distinct()))


def list_products(connection: sa.Connection) -> list[str]:
    """Return the products that coils have had, in order, up to 1,000."""
    query = sa.select(coils.c.product).where(coils.c.product.is_not(None)).distinct()
    return list(connection.scalars(query.order_by(coils.c.product).limit(_MAX_PRODUCT_COUNT)))


def compute_trends(
    connection: sa.Connection, utc_offset_minutes: int, coil_filter: CoilFilter
) -> list[JsonRow]:
    """Count the grades and defects of the coils in `coil_filter`, by the day on which they began.

    Days are those of the zone `utc_offset_minutes` east of UTC.
    """
    epoch_seconds = sa.cast(sa.extract("epoch", coils.c.started), sa.BigInteger)
    day_index: sa.ColumnElement[Any] = (epoch_seconds + 60 * utc_offset_minutes) // _SECONDS_PER_DAY
    if connection.dialect.name == "postgresql":  # Its EXTRACT uses slow decimal arithmetic.
        offset = sa.literal(timedelta(minutes=utc_offset_minutes), sa.Interval)
        local_date = sa.cast(sa.type_coerce(coils.c.started, sa.DateTime) + offset, sa.Date)
        day_index = sa.type_coerce(local_date - date(1970, 1, 1), sa.Integer)
    selected = (
        sa.select(coils.c.id, day_index.label("day"), EFFECTIVE_GRADE.label("grade"))
        .where(coils.c.grade.is_not(None), *coil_filter.build_conditions())
        .subquery()
    )
    grade_query = sa.select(
        selected.c.day, selected.c.grade.label("name"), sa.func.count().label("total")
    )
    class_query = sa.select(
        selected.c.day,
        class_counts.c.label.label("name"),
        sa.func.sum(class_counts.c.defects).label("total"),
    ).join_from(selected, class_counts, class_counts.c.coil_id == selected.c.id)
    days: dict[int, JsonRow] = {}
    for field, query in (("grades", grade_query), ("classes", class_query)):
        for index, name, total in connection.execute(query.group_by("day", "name")).all():
            if index not in days:
                days[index] = {
                    "day": date(1970, 1, 1) + timedelta(index),
                    "grades": {},
                    "classes": {},
                }
            days[index][field][name] = total
    return [days[index] for index in sorted(days)]


def build_subsample_filter(
    connection: sa.Connection,
    coil_id: int,
    span: tuple[float, float],
    max_count: int,
    preferred_numbers: Collection[int],
) -> tuple[Condition, int]:
    """Return a condition that keeps about `max_count` defects, and its stride.

    The defects are those of the coil `coil_id` within `span` along it. If some are left out, those
    of `preferred_numbers` are added.
    """
    is_in_span = (defects.c.along_to >= span[0]) & (defects.c.along_from <= span[1])
    count_query = sa.select(sa.func.count()).where(defects.c.coil_id == coil_id, is_in_span)
    stride = math.ceil((connection.scalar(count_query) or 0) / max_count)
    if stride <= 1:
        return is_in_span, 1
    is_sampled = is_in_span & (defects.c.number % stride == 0)
    return is_sampled | defects.c.number.in_(preferred_numbers), stride


def list_defects(connection: sa.Connection, page: PageRequest, **values: object) -> list[JsonRow]:
    """Return a `page` of defects as the model reported them, each with its correction.

    Each of `values` that is not None must equal the column of its name.
    """
    id_query = sa.select(defects.c.id).where(*match_columns(defects, **values))
    # For a large coil, PostgreSQL would walk the primary key through all the other coils' defects.
    order_column = defects.c.id + 0 if values.get("coil_id") else defects.c.id
    return _load_defects(connection, page.apply_to(id_query, order_column))


def list_latest_defects(connection: sa.Connection, coil_id: int, limit: int) -> list[JsonRow]:
    """Return the last `limit` defects that the line found on the coil `coil_id`."""
    id_query = sa.select(defects.c.id).filter_by(coil_id=coil_id)
    return _load_defects(connection, id_query.order_by(defects.c.number.desc()).limit(limit))


def list_line_states(connection: sa.Connection) -> list[LineSummary]:
    """Return every line's status, ordered by name."""
    query = sa.select(
        *lines.c["name", "state", "updated", "coil_id", "rate", "coverage", "position", "cameras"],
        lines.c.speed,
        lines.c.model_id.label("model"),
        lines.c.picture.is_not(None).label("has_picture"),
    )
    summaries = []
    for row in connection.execute(query.order_by(lines.c.name)):
        state = LineState(row.state)
        is_outdated = get_utc_now() - row.updated > _LINE_STATUS_TIMEOUT
        is_silent = state is LineState.RUNNING and is_outdated
        fields: dict[str, Any] = {**row._asdict(), "state": state, "is_silent": is_silent}
        if is_silent:
            fields.update(rate=0.0, coverage=0.0, speed=None)
        summaries.append(LineSummary(**fields))
    return summaries


def read_line_image(connection: sa.Connection, line: str | None) -> bytes | None:
    """Return a JPEG of the latest strip of `line`, if it has stored one."""
    return connection.scalar(sa.select(lines.c.picture).filter_by(name=line))


def list_alarms(
    connection: sa.Connection, page: PageRequest, line: str | None, only_active: bool = False
) -> list[JsonRow]:
    """Return a `page` of the alarms of `line`, or of all; uncleared ones if `only_active`."""
    query = sa.select(alarms).where(*match_columns(alarms, line=line))
    if only_active:
        query = query.where(alarms.c.cleared.is_(None))
    return [row._asdict() for row in connection.execute(page.apply_to(query, alarms.c.id))]


def _load_defects(connection: sa.Connection, id_query: Any) -> list[JsonRow]:
    """The ids are selected first, since sorting them alone needs only an index."""
    has_crop = sa.exists().where(crops.c.defect_id == defects.c.id).label("has_crop")
    query = sa.select(defects, has_crop).where(defects.c.id.in_(id_query.correlate(None)))
    return [
        {
            "id": row.id,
            "coil": row.coil_id,
            "number": row.number,
            "time": row.found,
            "label": row.label,
            "score": row.score,
            "harmless": row.harmless,
            "box": [row.x0, row.y0, row.x1, row.y1],
            "along": [row.along_from, row.along_to],
            "across": [row.across_from, row.across_to],
            "face": row.face,
            "camera": row.camera,
            "model": row.model_id,
            "correction": row.correction,
            "has_crop": row.has_crop,
        }
        for row in connection.execute(query.order_by(defects.c.id.desc()))
    ]
