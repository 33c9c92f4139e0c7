"""Labels that look wrong, because a model disagrees with them."""

from collections.abc import Mapping
from dataclasses import dataclass

from millsight.commissioning.catalogue import map_former_names
from millsight.commissioning.state import CommissioningState, RoundFrame
from millsight.core.boxes import Box, as_boxes, compute_box_areas, compute_pairwise_intersection
from millsight.core.records import Inspection

MIN_AUDIT_SCORE = 0.2
"""Pass it as `min_score`. A labelled defect with no detection above it is suspect."""
_MIN_CONTRADICTING_SCORE = 0.9
# A model memorises a wrong label, so the score from before it was trained on the frame counts too.
_MIN_PRIOR_SCORE = 0.99
# A model that misses more of the labelled frames is itself the likelier cause of a miss.
_MIN_DETECTED_FRACTION = 0.75


@dataclass(frozen=True)
class SuspectLabel:
    """A frame to look at again. `box` is where the model disagrees, if that is known."""

    frame_id: str
    name: str
    message: str
    score: float
    box: Box | None = None


def find_suspect_labels(
    state: CommissioningState, records: Mapping[str, Inspection]
) -> list[SuspectLabel]:
    """Return the frames of `state` that the model's `records`, by frame id, contradict most.

    Test frames are never listed: correcting only where the model disagrees would flatter it.
    """
    frames = [frame for frame in state.iterate_labelled("train", "val") if frame.id in records]
    detections = [bool(records[frame.id].defects) for frame in frames if frame.labels]
    reports_misses = sum(detections) >= _MIN_DETECTED_FRACTION * len(detections)
    suspects = [
        _audit_frame(state, frame, records[frame.id], reports_misses)
        for frame in frames
        if not frame.is_rechecked
    ]
    return sorted(filter(None, suspects), key=lambda suspect: -suspect.score)


def _audit_frame(
    state: CommissioningState, frame: RoundFrame, record: Inspection, reports_misses: bool
) -> SuspectLabel | None:
    current_names = map_former_names(state.classes)
    objects = frame.list_objects()
    object_boxes = as_boxes([region.box for _, region in objects])
    defect_boxes = as_boxes([defect.box for defect in record.defects])
    overlaps = compute_pairwise_intersection(defect_boxes, object_boxes)
    for defect, row in zip(record.defects, overlaps, strict=True):
        name = current_names.get(defect.label)
        if defect.score < _MIN_CONTRADICTING_SCORE or defect.harmless or name is None:
            continue
        labels = [label for (label, _), area in zip(objects, row, strict=True) if area]
        if not labels and name not in frame.labels:
            message = f"The model sees {name} where nothing is labelled."
        elif labels and name not in labels:
            message = f"The model sees {name} where the label is {labels[0]}."
        else:
            continue
        return SuspectLabel(frame.id, frame.name, message, defect.score, defect.box)
    prior_score = frame.prior_score or 0
    if not objects and prior_score >= _MIN_PRIOR_SCORE:
        message = "It is labelled clean, but an earlier model was sure of a defect."
        return SuspectLabel(frame.id, frame.name, message, prior_score)
    if reports_misses and objects and not overlaps.any():
        label, region = objects[int(compute_box_areas(object_boxes).argmax())]
        message = f"The model sees nothing where the label is {label}."
        return SuspectLabel(frame.id, frame.name, message, MIN_AUDIT_SCORE, region.box)
    return None
