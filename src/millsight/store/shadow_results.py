"""The model that runs in shadow, and what it makes of the uploads."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.core.records import Inspection, Verdict
from millsight.store.database import upsert_row
from millsight.store.filters import JsonRow
from millsight.store.schema.line import get_utc_now
from millsight.store.schema.station import (
    image_files,
    images,
    reviews,
    shadow_models,
    shadow_results,
)

RECENT_UPLOAD_COUNT = 200
"""Only so many of the latest uploads wait for a shadow, which therefore never falls behind."""
_MAX_COUNTED_RESULTS = 10_000


class StoredUpload(NamedTuple):
    id: int
    record: JsonRow
    content: bytes


class VerdictPair(NamedTuple):
    """`upload_count` uploads got `original_verdict`, and `verdict` from the other model."""

    original_verdict: Verdict
    verdict: Verdict
    is_same: bool
    """Whether the label is the same too."""
    upload_count: int


def set_shadow_model(connection: sa.Connection, model_id: str | None, username: str) -> None:
    """Record that `username` made `model_id` the shadow model. None ends the shadow."""
    row = {"time": get_utc_now(), "who": username, "model_id": model_id}
    connection.execute(shadow_models.insert(), row)


def get_shadow_model_id(connection: sa.Connection) -> str | None:
    """Return the model that runs in shadow, if any."""
    query = sa.select(shadow_models.c.model_id).order_by(shadow_models.c.id.desc()).limit(1)
    return connection.scalar(query)


def list_uncompared_image_ids(connection: sa.Connection, model_id: str) -> list[int]:
    """Return the recent uploads with a file that `model_id` has not seen, newest first."""
    recent = (
        sa.select(image_files.c.picture_id)
        .order_by(image_files.c.picture_id.desc())
        .limit(RECENT_UPLOAD_COUNT)
        .subquery()
    )
    is_compared = sa.exists().where(
        shadow_results.c.picture_id == recent.c.picture_id, shadow_results.c.model_id == model_id
    )
    query = sa.select(recent.c.picture_id).where(~is_compared)
    return list(connection.scalars(query.order_by(recent.c.picture_id.desc())))


def find_upload(connection: sa.Connection, image_id: int) -> StoredUpload | None:
    """Return the upload `image_id`, unless its file has been deleted."""
    query = sa.select(*images.c["id", "record"], image_files.c.content).join(image_files)
    row = connection.execute(query.where(images.c.id == image_id)).first()
    return None if row is None else StoredUpload._make(row)


def save_shadow_result(connection: sa.Connection, upload: StoredUpload, record: Inspection) -> None:
    """Store `record`, another model's result for `upload`, unless that has been deleted."""
    if connection.scalar(sa.select(images.c.id).filter_by(id=upload.id)) is None:
        return
    original = upload.record
    is_same = (record.verdict, record.label) == (original["verdict"], original.get("label"))
    row = {
        "picture_id": upload.id,
        "model_id": record.model,
        "original_model_id": original["model"],
        "original_verdict": original["verdict"],
        "verdict": record.verdict,
        "record": None if is_same else record.to_dict(),
    }
    upsert_row(connection, shadow_results, row, "picture_id", "model_id")


def count_verdict_pairs(
    connection: sa.Connection, model_id: str, original_model_id: str
) -> list[VerdictPair]:
    """Count the latest results of `model_id` on uploads that `original_model_id` decided."""
    columns = shadow_results.c
    selected = columns.original_verdict, columns.verdict, columns.record.is_(None).label("is_same")
    latest = _select_latest(model_id, original_model_id, *selected).subquery()
    query = sa.select(*latest.c, sa.func.count()).group_by(*latest.c).order_by(*latest.c)
    return [VerdictPair._make(row) for row in connection.execute(query)]


def list_disagreements(
    connection: sa.Connection, model_id: str, original_model_id: str, max_count: int
) -> list[tuple[int, JsonRow]]:
    """Return up to `max_count` uploads' ids, with the record of `model_id` that differs.

    They are the latest that `original_model_id` decided.
    """
    columns = shadow_results.c
    query = _select_latest(model_id, original_model_id, columns.picture_id, columns.record)
    query = query.where(columns.record.is_not(None)).limit(max_count)
    return [(row.picture_id, row.record) for row in connection.execute(query)]


def list_reviewed_verdicts(
    connection: sa.Connection, model_id: str, original_model_id: str
) -> list[tuple[str, str, list[str]]]:
    """Return the verdicts of `original_model_id` and `model_id`, and the reviewer's labels."""
    columns = shadow_results.c
    selected = columns.original_verdict, columns.verdict, reviews.c.objects
    query = _select_latest(model_id, original_model_id, *selected).where(
        reviews.c.picture_id == columns.picture_id, reviews.c.latest, reviews.c.objects.is_not(None)
    )
    return [
        (row.original_verdict, row.verdict, [entry["label"] for entry in row.objects])
        for row in connection.execute(query)
    ]


def _select_latest(model_id: str, original_model_id: str, *selected: Any) -> sa.Select[Any]:
    columns = shadow_results.c
    return (
        sa.select(*selected)
        .where(columns.model_id == model_id, columns.original_model_id == original_model_id)
        .order_by(columns.picture_id.desc())
        .limit(_MAX_COUNTED_RESULTS)
    )
