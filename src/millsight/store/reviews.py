"""Reviews of uploads and of the line's defects. What the model reported is never altered."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from millsight.core.errors import MillsightError
from millsight.store.coils import correct_defect
from millsight.store.defect_corrections import DefectChange, correct_coil, set_defect_aside
from millsight.store.filters import PageRequest
from millsight.store.images import set_review_priority
from millsight.store.request_errors import ConflictError, NotFoundError
from millsight.store.review_targets import (
    ReviewObject,
    ReviewTarget,
    TargetKey,
    TargetKind,
    clip_to_crop,
    has_area,
    load_review_target,
    read_target_file,
)
from millsight.store.schema.line import coils, defects, get_utc_now
from millsight.store.schema.station import image_files, reviews

_REVIEW_LOCK_ID = 0x52657677
_IS_TRAINING_EXAMPLE = reviews.c.latest & reviews.c.objects.is_not(None)
_IS_GRADED = coils.c.grade.is_not(None) & (coils.c.state != "running")
_IS_UNDONE = reviews.c.undo_time.is_not(None)


@dataclass(frozen=True)
class StoredReview:
    """A row of `reviews`. `objects` is None if the image was set aside."""

    id: int
    time: datetime
    who: str
    picture_id: int | None
    defect_id: int | None
    latest: bool
    objects: list[ReviewObject] | None
    note: str
    changes: list[DefectChange]
    undo_time: datetime | None
    undo_username: str | None

    @classmethod
    def from_row(cls, row: Any) -> "StoredReview":
        """Read `row`, which has the columns of `reviews`."""
        values = {name: getattr(row, name) for name in cls.__dataclass_fields__}
        values["changes"] = [DefectChange.model_validate(change) for change in row.changes or ()]
        return cls(**values)

    @property
    def target_key(self) -> TargetKey:
        if self.picture_id:
            return TargetKey(TargetKind.IMAGE, self.picture_id)
        assert self.defect_id
        return TargetKey(TargetKind.DEFECT, self.defect_id)

    @property
    def can_undo(self) -> bool:
        """A defect's review from a release that stored no `changes` cannot be undone."""
        return self.latest and bool(self.picture_id or self.changes)


class ReviewedImage(NamedTuple):
    """A training example. `objects` include later corrections to a crop's neighbours."""

    key: TargetKey
    target: ReviewTarget
    objects: list[ReviewObject]
    content: bytes


class PendingRegrade(NamedTuple):
    """A coil whose grade lacks some reviews. The dictionary says by id whether each is undone."""

    coil_id: int
    is_undone_by_review_id: dict[int, bool]


def lock_reviews(connection: sa.Connection) -> None:
    """Serialise this transaction with other reviews, so that each grading sees the others."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway.
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_REVIEW_LOCK_ID)))


def save_review(
    connection: sa.Connection,
    key: TargetKey,
    target: ReviewTarget,
    objects: Sequence[ReviewObject] | None,
    *,
    username: str,
    note: str,
    harmless_keys: Collection[str],
) -> StoredReview:
    """Store a review, and apply it to the coil if the image is a crop.

    Args:
        connection: In a write transaction that has called `lock_reviews`.
        key: The reviewed image.
        target: That image before the review.
        objects: All that it shows; any other detection was a false alarm. None sets the image
            aside: it leaves the queue, changes no coil, and is not trained on.
        username: The reviewer.
        note: The reviewer's comment.
        harmless_keys: The normalised names of the harmless classes.
    """
    if objects is not None:
        objects = [_clip_object(entry, target) for entry in objects]
    changes = []
    if key.kind is TargetKind.IMAGE:
        set_review_priority(connection, key.id, None)
        connection.execute(image_files.update().filter_by(picture_id=key.id).values(kept=True))
    elif objects is None:
        changes = [set_defect_aside(connection, key.id)]
    else:
        changes = correct_coil(connection, key.id, target, objects, harmless_keys)
    connection.execute(reviews.update().where(key.review_condition).values(latest=False))
    values = {
        f"{key.kind}_id": key.id,
        "time": get_utc_now(),
        "who": username,
        "latest": True,
        "width": target.width,
        "height": target.height,
        "objects": objects,
        "note": note,
        "changes": [change.model_dump(mode="json") for change in changes] or None,
    }
    insert = reviews.insert().values(values).returning(reviews)
    return StoredReview.from_row(connection.execute(insert).one())


def undo_review(connection: sa.Connection, review: StoredReview, username: str) -> None:
    """Revert `review` in the name of `username`. The image's previous review then holds."""
    if review.undo_time:
        raise ConflictError(f"review {review.id} is already undone, by {review.undo_username}")
    if not review.latest:
        raise ConflictError(f"a later review has replaced review {review.id}; undo that first")
    if not review.can_undo:
        raise ConflictError(f"review {review.id} has no stored changes; review the defect again")
    _require_no_later_change(connection, review)
    for change in review.changes:
        correct_defect(connection, change.defect_id, change.previous_correction)
    undo_values = {"latest": False, "undo_time": get_utc_now(), "undo_username": username}
    connection.execute(reviews.update().filter_by(id=review.id).values(undo_values))
    previous_id = connection.scalar(
        sa.select(sa.func.max(reviews.c.id)).where(review.target_key.review_condition, ~_IS_UNDONE)
    )
    connection.execute(reviews.update().filter_by(id=previous_id).values(latest=True))


def load_review(connection: sa.Connection, review_id: int) -> StoredReview:
    """Return the review `review_id`, or raise `NotFoundError`."""
    row = connection.execute(sa.select(reviews).filter_by(id=review_id)).first()
    if row is None:
        raise NotFoundError(f"there is no review {review_id}")
    return StoredReview.from_row(row)


def list_reviews(
    connection: sa.Connection, page: PageRequest, key: TargetKey | None = None
) -> list[StoredReview]:
    """Return a `page` of the reviews of the target `key`, or of all targets."""
    query = sa.select(reviews).where(key.review_condition if key else sa.true())
    rows = connection.execute(page.apply_to(query, reviews.c.id))
    return [StoredReview.from_row(row) for row in rows]


def get_latest_image_reviews(
    connection: sa.Connection, image_ids: Sequence[int]
) -> dict[int, StoredReview]:
    """Return the review that holds for each of `image_ids` that has one."""
    query = sa.select(reviews).where(reviews.c.picture_id.in_(image_ids), reviews.c.latest)
    return {row.picture_id: StoredReview.from_row(row) for row in connection.execute(query)}


def count_reviewed(connection: sa.Connection) -> int:
    """Return the number of reviewed images that are not set aside."""
    return connection.scalar(sa.select(sa.func.count()).where(_IS_TRAINING_EXAMPLE)) or 0


def iterate_reviewed_images(
    connection: sa.Connection, newest_first: bool = False
) -> Iterator[ReviewedImage]:
    """Yield each reviewed image that is not set aside, in the order of review or `newest_first`."""
    order = reviews.c.id.desc() if newest_first else reviews.c.id.asc()
    query = sa.select(reviews).where(_IS_TRAINING_EXAMPLE).order_by(order)
    for row in connection.execute(query).all():
        key = StoredReview.from_row(row).target_key
        target = load_review_target(connection, key)
        objects = row.objects
        if key.kind is TargetKind.DEFECT:
            objects = _merge_coil_corrections(connection, target, objects)
        yield ReviewedImage(key, target, objects, read_target_file(connection, key))


def get_graded_defect_count(connection: sa.Connection, coil_id: int) -> int | None:
    """Return the number of defects of the coil `coil_id`, or None if it is not graded yet."""
    query = sa.select(coils.c.defect_count).where(coils.c.id == coil_id, _IS_GRADED)
    return connection.scalar(query)


def defer_regrade(connection: sa.Connection, review_id: int) -> None:
    """Record that the coil's grade does not include the review `review_id` yet."""
    connection.execute(reviews.update().filter_by(id=review_id).values(grade_due=True))


def find_pending_regrade(connection: sa.Connection) -> PendingRegrade | None:
    """Return a graded coil with reviews that `defer_regrade` has marked."""
    rows = connection.execute(
        sa.select(reviews.c.id, reviews.c.undo_time, defects.c.coil_id)
        .select_from(reviews.join(defects).join(coils))
        .where(reviews.c.grade_due == sa.true(), _IS_GRADED)
    ).all()
    if not rows:
        return None
    coil_id = rows[0].coil_id
    return PendingRegrade(
        coil_id, {row.id: bool(row.undo_time) for row in rows if row.coil_id == coil_id}
    )


def complete_regrade(connection: sa.Connection, pending: PendingRegrade) -> None:
    """Unmark the reviews of `pending`, except any that has been undone since it was read."""
    for review_id, is_undone in pending.is_undone_by_review_id.items():
        update = reviews.update().filter_by(id=review_id).values(grade_due=False)
        connection.execute(update.where(_IS_UNDONE if is_undone else ~_IS_UNDONE))


def _clip_object(entry: ReviewObject, target: ReviewTarget) -> ReviewObject:
    image_box = 0, 0, target.width, target.height
    clipped = entry.copy()
    clipped["box"] = clip_to_crop(image_box, entry["box"])
    if not has_area(clipped["box"]):
        raise MillsightError(
            f"the box {entry['box']} has no area within the image of {target.width} x "
            f"{target.height} pixels; a box is x0, y0, x1, y1"
        )
    if "mask" in entry:
        clipped["mask"] = [clip_to_crop(image_box, outline) for outline in entry["mask"]]
    return clipped


def _require_no_later_change(connection: sa.Connection, review: StoredReview) -> None:
    defect_ids = {change.defect_id for change in review.changes}
    coil_id = sa.select(defects.c.coil_id).filter_by(id=review.defect_id).correlate(None)
    query = (
        sa.select(reviews)
        .join(defects)
        .where(defects.c.coil_id == coil_id.scalar_subquery())
        .where(reviews.c.id > review.id, ~_IS_UNDONE)
    )
    for row in connection.execute(query).all():
        for change in StoredReview.from_row(row).changes:
            if change.defect_id in defect_ids:
                raise ConflictError(
                    f"a later review by {row.who} covers defect {change.number}; undo that first"
                )


def _merge_coil_corrections(
    connection: sa.Connection, target: ReviewTarget, reviewed_objects: Sequence[ReviewObject]
) -> list[ReviewObject]:
    """A defect that a reviewer has decided on, in any crop, is as it stands on the coil."""
    objects_by_number = {entry["defect"]: entry for entry in target.objects}
    query = sa.select(defects.c.number, defects.c.correction).where(
        defects.c.coil_id == target.coil_id, defects.c.number.in_(objects_by_number)
    )
    decided_numbers = {row.number for row in connection.execute(query) if row.correction}
    undecided_numbers = objects_by_number.keys() - decided_numbers
    return [
        *(entry for entry in target.objects if entry["defect"] in decided_numbers),
        *(entry for entry in reviewed_objects if entry.get("defect") in undecided_numbers),
    ]
