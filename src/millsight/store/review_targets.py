"""The images that can be reviewed: uploads, and the crops around a line's defects."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, NotRequired, TypedDict

import sqlalchemy as sa

from millsight.core.boxes import Box
from millsight.core.class_names import normalize_class_name
from millsight.core.records import Mask, translate_mask
from millsight.store.coils import load_coil
from millsight.store.filters import Condition
from millsight.store.request_errors import NotFoundError, compute_version
from millsight.store.schema.line import coils, crops, defects
from millsight.store.schema.station import image_files, images, reviews

REVIEW_MODEL_ID = "review"
"""The `model_id` of a defect that a reviewer drew."""


class TargetKind(StrEnum):
    """The values are part of the API's paths, and of the columns of `reviews`."""

    IMAGE = "picture"
    DEFECT = "defect"


class TargetKey(NamedTuple):
    """An upload or a line's defect, by its id in the store."""

    kind: TargetKind
    id: int

    @property
    def review_condition(self) -> Condition:
        """For a query on `reviews`: those of this target."""
        return reviews.c[f"{self.kind}_id"] == self.id


class ReviewObject(TypedDict):
    """A defect in an image's pixels. In a crop, `defect` is its number in the coil."""

    label: str
    box: list[float]
    score: NotRequired[float]
    defect: NotRequired[int]
    mask: NotRequired[Mask]


@dataclass(frozen=True)
class ReviewTarget:
    """An image to review."""

    name: str
    width: int
    height: int
    model_id: str
    detections: list[ReviewObject]
    """What the model reported."""
    objects: list[ReviewObject]
    """The detections with every review applied."""
    latest_review_id: int | None
    reason: str | None = None
    coil_id: int | None = None
    crop_box: Box = (0, 0, 0, 0)
    """What a crop shows, in the coil's pixels."""

    @property
    def version(self) -> str:
        """Changes with each review of this image, and with a neighbour's that alters it."""
        objects = [
            (normalize_class_name(entry["label"]), [*map(float, entry["box"])], entry.get("defect"))
            for entry in self.objects
        ]
        return compute_version(self.latest_review_id, objects)


def load_review_target(connection: sa.Connection, key: TargetKey) -> ReviewTarget:
    """Return the target `key`. Raises `NotFoundError` if it or its file is missing."""
    review_query = sa.select(reviews.c.id, reviews.c.objects)
    review = connection.execute(review_query.where(key.review_condition, reviews.c.latest)).first()
    load_target = _load_upload if key.kind is TargetKind.IMAGE else _load_crop
    if target := load_target(connection, key.id, review):
        return target
    raise _make_not_found_error(key)


def read_target_file(connection: sa.Connection, key: TargetKey) -> bytes:
    """Return the encoded image of the target `key`."""
    if key.kind is TargetKind.IMAGE:
        query = sa.select(image_files.c.content).filter_by(picture_id=key.id)
    else:
        query = sa.select(crops.c.picture).filter_by(defect_id=key.id)
    content: bytes | None = connection.scalar(query)
    if content is None:
        raise _make_not_found_error(key)
    return content


def clip_to_crop(crop_box: Sequence[float], coordinates: Sequence[float]) -> list[float]:
    """Clip `coordinates` (x, y, x, y...) to `crop_box`, and make them relative to its corner."""
    clipped = []
    for index, value in enumerate(coordinates):
        lower, upper = crop_box[index % 2], crop_box[index % 2 + 2]
        clipped.append(round(min(max(value, lower), upper) - lower, 1))
    return clipped


def has_area(box: Sequence[float]) -> bool:
    """Return whether `box` (x0, y0, x1, y1) has a positive width and height."""
    return box[0] < box[2] and box[1] < box[3]


def get_row_box(row: Any) -> Box:
    """Return the columns x0, y0, x1 and y1 of `row`."""
    return row.x0, row.y0, row.x1, row.y1


def _make_not_found_error(key: TargetKey) -> NotFoundError:
    return NotFoundError(f"there is no {key.kind} {key.id}, or its file is not kept")


def _load_upload(connection: sa.Connection, image_id: int, review: Any) -> ReviewTarget | None:
    query = sa.select(images.c.record).join(image_files).where(images.c.id == image_id)
    if (record := connection.scalar(query)) is None:
        return None
    detections = []
    for defect in record["defects"]:
        detection = ReviewObject(label=defect["label"], box=defect["box"], score=defect["score"])
        if defect.get("mask"):
            detection["mask"] = defect["mask"]
        detections.append(detection)
    has_reviewed_objects = review and review.objects is not None
    return ReviewTarget(
        name=record["source"],
        width=record["width"],
        height=record["height"],
        model_id=record["model"],
        detections=detections,
        objects=review.objects if has_reviewed_objects else detections,
        latest_review_id=review.id if review else None,
        reason=record["reason"],
    )


def _build_detection(row: Any, crop_box: Box) -> ReviewObject:
    """Return the defect `row`, with the mask from its own crop, in the pixels of `crop_box`."""
    box = clip_to_crop(crop_box, get_row_box(row))
    detection = ReviewObject(label=row.label, box=box, score=row.score, defect=row.number)
    if row.mask:
        outlines = translate_mask(row.mask, row.crop_x0, row.crop_y0)
        detection["mask"] = [clip_to_crop(crop_box, outline) for outline in outlines]
    return detection


def _load_crop(connection: sa.Connection, defect_id: int, review: Any) -> ReviewTarget | None:
    """A crop shows its defect's neighbours too, and they must not be learnt as clean metal."""
    crop = connection.execute(
        sa.select(*crops.c["x0", "y0", "x1", "y1"], coils.c.name)
        .add_columns(*defects.c["coil_id", "number", "camera", "model_id"])
        .select_from(crops.join(defects).join(coils))
        .where(crops.c.defect_id == defect_id)
    ).first()
    if crop is None:
        return None
    crop_box = get_row_box(crop)
    overlapping_rows = connection.execute(
        sa.select(*defects.c["x0", "y0", "x1", "y1", "label", "score", "number", "model_id"])
        .add_columns(crops.c.mask, crops.c.x0.label("crop_x0"), crops.c.y0.label("crop_y0"))
        .select_from(defects.outerjoin(crops))
        .where(defects.c.coil_id == crop.coil_id, defects.c.camera == crop.camera)
        .where(defects.c.y1 > crop.y0, defects.c.y0 < crop.y1)
        .where(defects.c.x1 > crop.x0, defects.c.x0 < crop.x1)
    ).all()
    detections = [
        _build_detection(row, crop_box)
        for row in overlapping_rows
        if row.model_id != REVIEW_MODEL_ID
    ]
    numbers = [row.number for row in overlapping_rows]
    coil = load_coil(connection, crop.coil_id, defects.c.number.in_(numbers))
    # A mask applies while its box is unchanged. One that was drawn in this crop has precedence.
    reviewed_objects = (review.objects if review else None) or ()
    masks = {
        (entry.get("defect"), *entry["box"]): entry.get("mask")
        for entry in (*detections, *reviewed_objects)
    }
    objects = []
    for defect in sorted(coil.defects, key=lambda defect: defect.id != crop.number):
        box = clip_to_crop(crop_box, defect.box)
        entry = ReviewObject(label=defect.label, box=box, defect=defect.id)
        if mask := masks.get((defect.id, *box)):
            entry["mask"] = mask
        if has_area(box):
            objects.append(entry)
    return ReviewTarget(
        name=f"{crop.name}, defect {crop.number}",
        width=round(crop.x1 - crop.x0),
        height=round(crop.y1 - crop.y0),
        model_id=crop.model_id,
        detections=detections,
        objects=objects,
        latest_review_id=review.id if review else None,
        coil_id=crop.coil_id,
        crop_box=crop_box,
    )
