"""Applying the review of a crop to its coil's defects."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from millsight.core.boxes import Box
from millsight.core.class_names import normalize_class_name
from millsight.core.coil_details import CoilDetails
from millsight.core.coils import CoilDefect
from millsight.core.errors import MillsightError
from millsight.store.coils import Correction, apply_box_correction, correct_defect
from millsight.store.review_targets import (
    REVIEW_MODEL_ID,
    ReviewObject,
    ReviewTarget,
    clip_to_crop,
    get_row_box,
)
from millsight.store.schema.line import coils, crops, defects

_TOLERANCE_PIXELS = 0.25
_DISMISSAL: Correction = {"dismissed": True}
_POSITION_COLUMNS = "x0 y0 x1 y1 along_from along_to across_from across_to".split()


class DefectAction(StrEnum):
    """What a review did to a defect. The values are stored."""

    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"
    RESTORED = "restored"
    RELABELLED = "relabelled"
    RESIZED = "resized"
    ADDED = "added"
    SET_ASIDE = "set_aside"


class DefectChange(BaseModel, frozen=True):
    """What a review did to one defect of a coil. `number` is its `id` in `coil.json`."""

    defect_id: int
    number: int
    action: DefectAction
    label: str
    previous_label: str
    previous_correction: Correction | None = None


def set_defect_aside(connection: sa.Connection, defect_id: int) -> DefectChange:
    """Take the defect `defect_id` out of the review queue, and leave its coil as it is."""
    row = connection.execute(sa.select(defects).filter_by(id=defect_id)).one()
    correction: Correction = row.correction or Correction()
    correct_defect(connection, defect_id, correction)
    change = _describe_change(row, correction)
    return change.model_copy(update={"action": DefectAction.SET_ASIDE})


def correct_coil(
    connection: sa.Connection,
    defect_id: int,
    target: ReviewTarget,
    objects: Sequence[ReviewObject],
    harmless_keys: Collection[str],
) -> list[DefectChange]:
    """Make the defects in a crop those of `objects`, and return the changes.

    Args:
        connection: In a write transaction.
        defect_id: The defect whose crop was reviewed.
        target: The crop before the review.
        objects: All that the crop shows. Each that lacks `defect` is added, and is given it.
        harmless_keys: The normalised names of the harmless classes.
    """
    shown_numbers = {entry["defect"] for entry in (*target.detections, *target.objects)}
    numbers = [entry["defect"] for entry in objects if "defect" in entry]
    if not shown_numbers.issuperset(numbers) or len(set(numbers)) < len(numbers):
        raise MillsightError(
            f"each `defect` must be one of {sorted(shown_numbers)}, which this crop shows, "
            f"and be given once; got {numbers}"
        )
    objects_by_number = {entry["defect"]: entry for entry in objects if "defect" in entry}
    query = sa.select(defects).where(
        defects.c.coil_id == target.coil_id,
        defects.c.number.in_(shown_numbers) | (defects.c.id == defect_id),
    )
    changes = []
    for row in connection.execute(query.order_by(defects.c.number)).all():
        box = _get_corrected_box(row, row.correction)
        visible_box = _to_coil_pixels(target.crop_box, clip_to_crop(target.crop_box, box))
        if row.id != defect_id and not _is_same_box(visible_box, box):
            continue  # A neighbour cannot be judged by a part of it.
        correction = _DISMISSAL
        if entry := objects_by_number.get(row.number):
            # A side that was left on the crop's border still lies beyond it.
            sides = zip(
                _to_coil_pixels(target.crop_box, entry["box"]), visible_box, box, strict=True
            )
            new_box = [
                drawn if abs(drawn - visible) > _TOLERANCE_PIXELS else original
                for drawn, visible, original in sides
            ]
            correction = _build_label_correction(entry, harmless_keys) | {"box": new_box}
        if row.id == defect_id or correction != row.correction:
            correct_defect(connection, row.id, correction)
            changes.append(_describe_change(row, correction))
    for entry in objects:
        if "defect" not in entry:
            change = _add_defect(
                connection,
                defect_id,
                _to_coil_pixels(target.crop_box, entry["box"]),
                _build_label_correction(entry, harmless_keys),
            )
            entry["defect"] = change.number
            changes.append(change)
    return changes


def _describe_change(row: Any, correction: Correction) -> DefectChange:
    previous_correction: Correction = row.correction or Correction()
    previous_label = previous_correction.get("label", row.label)
    label = correction.get("label", previous_label)
    boxes = _get_corrected_box(row, previous_correction), _get_corrected_box(row, correction)
    if correction.get("dismissed"):
        action = DefectAction.DISMISSED
    elif previous_correction.get("dismissed"):
        action = DefectAction.RESTORED
    elif normalize_class_name(label) != normalize_class_name(previous_label):
        action = DefectAction.RELABELLED
    elif _is_same_box(*boxes):
        action = DefectAction.CONFIRMED
    else:
        action = DefectAction.RESIZED
    return DefectChange(
        defect_id=row.id,
        number=row.number,
        action=action,
        label=label,
        previous_label=previous_label,
        previous_correction=row.correction,
    )


def _get_corrected_box(row: Any, correction: Correction | None) -> Sequence[float]:
    return (correction or {}).get("box") or get_row_box(row)


def _is_same_box(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(a - b) <= _TOLERANCE_PIXELS for a, b in zip(first, second, strict=True))


def _to_coil_pixels(crop_box: Box, box: Sequence[float]) -> Box:
    left, top = crop_box[:2]
    return box[0] + left, box[1] + top, box[2] + left, box[3] + top


def _build_label_correction(entry: ReviewObject, harmless_keys: Collection[str]) -> Correction:
    is_harmless = normalize_class_name(entry["label"]) in harmless_keys
    return {"label": entry["label"], "harmless": is_harmless}


def _add_defect(
    connection: sa.Connection, neighbour_id: int, box: Box, correction: Correction
) -> DefectChange:
    """Its number counts down from -1, since the line may still be counting up."""
    row = connection.execute(sa.select(defects).filter_by(id=neighbour_id)).one()
    details: CoilDetails = (
        connection.scalar(sa.select(coils.c.details).filter_by(id=row.coil_id)) or CoilDetails()
    )
    neighbour = CoilDefect(
        id=row.number,
        label=row.label,
        score=row.score,
        box=get_row_box(row),
        harmless=row.harmless,
        face=row.face,
        camera=row.camera,
        along=(row.along_from, row.along_to),
        across=(row.across_from, row.across_to),
        strip_width=row.strip_width,
        model=row.model_id,
    )
    defect = apply_box_correction(neighbour, box, details)
    min_number = connection.scalar(
        sa.select(sa.func.min(defects.c.number)).filter_by(coil_id=row.coil_id)
    )
    number = min(min_number or 0, 0) - 1
    values = {
        **row._asdict(),
        **dict(zip(_POSITION_COLUMNS, (*box, *defect.along, *defect.across), strict=True)),
        **correction,
        "number": number,
        "score": 1,
        "area": None,
        "model_id": REVIEW_MODEL_ID,
        "correction": correction,
    }
    del values["id"]
    insert = defects.insert().values(values).returning(defects.c.id)
    defect_id = connection.execute(insert).scalar_one()
    crop = connection.execute(sa.select(crops).filter_by(defect_id=neighbour_id)).one()
    crop_values = crop._asdict() | {"defect_id": defect_id, "kept": True, "mask": None}
    connection.execute(crops.insert().values(crop_values))
    return DefectChange(
        defect_id=defect_id,
        number=number,
        action=DefectAction.ADDED,
        label=correction["label"],
        previous_label=correction["label"],
        previous_correction=_DISMISSAL,
    )
