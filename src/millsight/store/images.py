"""Uploaded images and their records."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.core.records import Inspection, Verdict
from millsight.store.filters import Condition, JsonRow, PageRequest, match_columns, match_substring
from millsight.store.schema.line import get_utc_now
from millsight.store.schema.station import image_files, images, reviews

_DELETE_BATCH_SIZE = 2000
_MAX_DELETE_BATCHES = 50
_INSERT_IMAGES = images.insert().returning(images.c.id, sort_by_parameter_order=True)


class ReviewState(StrEnum):
    """Whether an image has a review that holds, and of which kind."""

    UNREVIEWED = "unreviewed"
    REVIEWED = "reviewed"
    SET_ASIDE = "set_aside"


class ReviewPriority(NamedTuple):
    """A higher `score` is reviewed earlier. `reason` is shown to the reviewer, and may be empty."""

    score: float
    reason: str


class ImageUpload(NamedTuple):
    """An inspected upload. `content` is its file, or None if that is not to be kept."""

    record: Inspection
    content: bytes | None
    username: str
    priority: ReviewPriority


@dataclass(frozen=True)
class ImageFilter:
    """Each field that is not None restricts the images. `text` is part of the name."""

    ids: Sequence[int] | None = None
    verdict: Verdict | None = None
    text: str | None = None
    review_state: ReviewState | None = None

    def build_conditions(self) -> list[Condition]:
        """Return the conditions for a query on `images`."""
        conditions = match_columns(images, verdict=self.verdict)
        if self.ids:
            conditions.append(images.c.id.in_(self.ids))
        if self.text:
            conditions.append(match_substring(images.c.record["source"].as_string(), self.text))
        has_review = sa.exists().where(reviews.c.picture_id == images.c.id, reviews.c.latest)
        review_conditions = {
            ReviewState.UNREVIEWED: ~has_review,
            ReviewState.REVIEWED: has_review.where(reviews.c.objects.is_not(None)),
            ReviewState.SET_ASIDE: has_review.where(reviews.c.objects.is_(None)),
        }
        if self.review_state:
            conditions.append(review_conditions[self.review_state])
        return conditions


def add_images(connection: sa.Connection, uploads: Sequence[ImageUpload]) -> list[JsonRow]:
    """Store `uploads`, and return their records as `list_images` does."""
    time = get_utc_now()
    rows: list[dict[str, Any]] = [
        {
            "time": time,
            "who": upload.username,
            "verdict": upload.record.verdict,
            "priority": upload.priority.score if upload.content else None,
            "priority_reason": upload.priority.reason,
            "record": upload.record.to_dict(),
        }
        for upload in uploads
    ]
    image_ids = connection.scalars(_INSERT_IMAGES, rows).all()
    file_rows = [
        {"picture_id": image_id, "bytes": len(content), "kept": False, "content": content}
        for image_id, upload in zip(image_ids, uploads, strict=True)
        if (content := upload.content)
    ]
    if file_rows:
        connection.execute(image_files.insert(), file_rows)
    return [
        _build_json_row(image_id, time, row["record"], bool(upload.content))
        for image_id, row, upload in zip(image_ids, rows, uploads, strict=True)
    ]


def list_images(
    connection: sa.Connection, page: PageRequest, image_filter: ImageFilter
) -> list[JsonRow]:
    """Return a `page` of the records that match `image_filter`."""
    has_file = sa.exists().where(image_files.c.picture_id == images.c.id).label("has_file")
    query = sa.select(*images.c["id", "time", "record"], has_file)
    query = page.apply_to(query.where(*image_filter.build_conditions()), images.c.id)
    return [
        _build_json_row(row.id, row.time, row.record, row.has_file)
        for row in connection.execute(query)
    ]


def set_review_priority(connection: sa.Connection, image_id: int, score: float | None) -> None:
    """Give the image `image_id` the rank `score` in the review queue. None dequeues it."""
    connection.execute(images.update().filter_by(id=image_id).values(priority=score))


def list_excess_files(connection: sa.Connection, max_bytes: float) -> list[list[int]]:
    """Return the ids of the oldest unreviewed files beyond `max_bytes`, in batches to delete."""
    is_unreviewed = image_files.c.kept == sa.false()
    total_query = sa.select(sa.func.sum(image_files.c.bytes)).where(is_unreviewed)
    excess_bytes = (connection.scalar(total_query) or 0) - max_bytes
    if excess_bytes <= 0:
        return []
    query = (
        sa.select(*image_files.c["picture_id", "bytes"])
        .where(is_unreviewed)
        .order_by(image_files.c.picture_id)
        .limit(_MAX_DELETE_BATCHES * _DELETE_BATCH_SIZE)
    )
    image_ids = []
    for row in connection.execute(query).all():
        if excess_bytes <= 0:
            break
        image_ids.append(row.picture_id)
        excess_bytes -= row.bytes
    starts = range(0, len(image_ids), _DELETE_BATCH_SIZE)
    return [image_ids[start : start + _DELETE_BATCH_SIZE] for start in starts]


def delete_image_files(connection: sa.Connection, image_ids: Sequence[int]) -> None:
    """Delete the files of `image_ids`, except any reviewed since. The records stay."""
    is_selected = image_files.c.picture_id.in_(image_ids)
    connection.execute(image_files.delete().where(is_selected, ~image_files.c.kept))
    connection.execute(images.update().where(images.c.id.in_(image_ids)).values(priority=None))


def _build_json_row(image_id: int, time: datetime, record: JsonRow, has_file: bool) -> JsonRow:
    return {"id": image_id, "time": time.isoformat(), **record, "has_file": has_file}
