"""Storing, searching, counting and deleting parts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from millsight.core.part_records import PartCode, PartResult
from millsight.store.database import upsert_row
from millsight.store.filters import Condition, JsonRow, PageRequest, match_columns
from millsight.store.images import ImageUpload, add_images
from millsight.store.schema.parts import part_images, parts
from millsight.store.schema.station import image_files, images, reviews

_MAX_EXCESS_FILE_COUNT = 10_000


@dataclass(frozen=True)
class PartFilter:
    """Each field that is set restricts the parts. `part` is a whole id, and `text` a substring."""

    id: int | None = None
    part: str | None = None
    text: str | None = None
    cell: str | None = None
    verdict: Literal["pass", "reject"] | None = None
    code: PartCode | None = None
    label: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def build_conditions(self) -> list[Condition]:
        """Return the conditions for a query on `parts`."""
        code = self.code and self.code.value
        conditions = match_columns(
            parts, id=self.id, name=self.part, cell=self.cell, code=code, label=self.label
        )
        if self.text:
            # LIKE folds only ASCII in SQLite, where a regular expression is ten times slower.
            conditions.append(parts.c.name.icontains(self.text.strip(), autoescape=True))
        if self.verdict:
            is_pass = parts.c.code == PartCode.OK.value  # Unlike `passed`, it is in the index.
            conditions.append(is_pass if self.verdict == "pass" else ~is_pass)
        if self.since:
            conditions.append(parts.c.time >= self.since)
        if self.until:
            conditions.append(parts.c.time < self.until)
        return conditions


def insert_part(connection: sa.Connection, result: PartResult) -> None:
    """Store `result` before it is sent. This fails once `save_part` has stored the same id."""
    connection.execute(parts.insert(), _build_row(result))


def save_part(
    connection: sa.Connection, result: PartResult, uploads: Mapping[str, ImageUpload]
) -> None:
    """Store `result` as it was sent, over any earlier row of its id, with `uploads` by view."""
    upsert_row(connection, parts, _build_row(result), "key")
    if not uploads:
        return
    part_id = connection.scalar(sa.select(parts.c.id).filter_by(key=result.id))
    # A retry follows a commit whose confirmation was lost.
    if connection.scalar(sa.select(sa.exists().where(part_images.c.part_id == part_id))):
        return
    records = add_images(connection, list(uploads.values()))
    rows = [
        {"picture_id": record["id"], "part_id": part_id, "view": view}
        for view, record in zip(uploads, records, strict=True)
    ]
    connection.execute(part_images.insert(), rows)


def _build_row(result: PartResult) -> dict[str, Any]:
    return {
        "key": result.id,
        "cell": result.cell,
        "name": result.part,
        "sequence": result.sequence,
        "time": result.time,
        "protocol": result.protocol,
        "passed": result.passed,
        "code": result.code.value,
        "reason": result.reason,
        "label": result.label,
        "latency_ms": result.latency_ms,
        "views": [view.to_dict() for view in result.views],
    }


def list_recent_digests(connection: sa.Connection, cell: str, count: int) -> list[tuple[str, str]]:
    """Return the digest and part id for each frame of the last `count` parts of `cell`."""
    query = sa.select(parts.c.name, parts.c.views).filter_by(cell=cell)
    rows = connection.execute(PageRequest(count).apply_to(query, parts.c.id)).all()
    return [
        (view["digest"], row.name) for row in reversed(rows) for view in row.views if view["digest"]
    ]


def search_parts(
    connection: sa.Connection, page: PageRequest, part_filter: PartFilter
) -> list[JsonRow]:
    """Return a `page` of the parts that match `part_filter`."""
    query = page.apply_to(sa.select(parts).where(*part_filter.build_conditions()), parts.c.id)
    rows = connection.execute(query).all()
    image_query = sa.select(part_images).where(part_images.c.part_id.in_([row.id for row in rows]))
    image_ids = {(row.part_id, row.view): row.picture_id for row in connection.execute(image_query)}
    copied_columns = "id key cell sequence time protocol code reason label latency_ms".split()
    return [
        {name: getattr(row, name) for name in copied_columns}
        | {
            "part": row.name,
            "verdict": "pass" if row.passed else "reject",
            "views": [
                view | {"picture": image_ids.get((row.id, view["name"]))} for view in row.views
            ],
        }
        for row in rows
    ]


def count_parts(connection: sa.Connection, part_filter: PartFilter) -> JsonRow:
    """Return the totals and yield of the matching parts, and their rejects by code and class."""
    query = (
        sa.select(parts.c.code, parts.c.label, sa.func.count())
        .where(*part_filter.build_conditions())
        .group_by(parts.c.code, parts.c.label)
    )
    code_counts: dict[str, int] = defaultdict(int)
    class_counts: dict[str, int] = defaultdict(int)
    for code, label, count in connection.execute(query):
        code_counts[code] += count
        if label:
            class_counts[label] += count
    total = sum(code_counts.values())
    passed = code_counts.pop(PartCode.OK.value, 0)
    return {
        "total": total,
        "passed": passed,
        "rejected": total - passed,
        "yield": passed / total if total else None,
        "codes": dict(code_counts),
        "classes": dict(class_counts),
    }


def list_excess_part_files(connection: sa.Connection, cell: str, max_bytes: float) -> list[int]:
    """Return the ids of the unreviewed images of `cell` whose files exceed `max_bytes` in total.

    Those of passed parts go first, and among each kind the oldest.
    """
    newer_bytes = sa.func.sum(image_files.c.bytes).over(
        order_by=(parts.c.passed, image_files.c.picture_id.desc())
    )
    files = (
        sa.select(image_files.c.picture_id, newer_bytes.label("total_bytes"))
        .join(part_images, part_images.c.picture_id == image_files.c.picture_id)
        .join(parts, parts.c.id == part_images.c.part_id)
        # The concatenation keeps the planner from starting at the far larger table of parts.
        .where(image_files.c.kept == sa.false(), parts.c.cell + "" == cell)
        .subquery()
    )
    query = sa.select(files.c.picture_id).where(files.c.total_bytes > sa.literal(float(max_bytes)))
    query = query.order_by(files.c.total_bytes.desc()).limit(_MAX_EXCESS_FILE_COUNT)
    return list(connection.scalars(query))


def delete_parts_before(
    connection: sa.Connection, time: datetime, limit: int, cell: str | None = None
) -> int:
    """Delete up to `limit` parts from before `time` with their images, and return how many.

    A part that has a reviewed image stays. `cell` restricts the parts to one cell's.
    """
    query = sa.select(parts.c.id).where(*_build_expiry_conditions(time, cell))
    part_ids = connection.scalars(query.order_by(parts.c.time).limit(limit)).all()
    image_ids = sa.select(part_images.c.picture_id).where(part_images.c.part_id.in_(part_ids))
    connection.execute(images.delete().where(images.c.id.in_(image_ids)))
    connection.execute(parts.delete().where(parts.c.id.in_(part_ids)))
    return len(part_ids)


def count_parts_before(connection: sa.Connection, time: datetime, cell: str | None = None) -> int:
    """Return how many parts `delete_parts_before` would delete with `time` and `cell` in all."""
    query = sa.select(sa.func.count()).select_from(parts)
    return connection.scalar(query.where(*_build_expiry_conditions(time, cell))) or 0


def _build_expiry_conditions(time: datetime, cell: str | None) -> list[Condition]:
    has_review = sa.exists().where(
        part_images.c.part_id == parts.c.id, reviews.c.picture_id == part_images.c.picture_id
    )
    return [parts.c.time < time, ~has_review, *match_columns(parts, cell=cell)]
