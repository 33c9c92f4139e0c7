"""Class-free candidates: the parts of a frame that may be defects."""

from dataclasses import replace

from millsight.core.boxes import Box, as_boxes, compute_box_areas, compute_pairwise_intersection
from millsight.core.records import Defect, Inspection
from millsight.runtime.bundle import Bundle
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.model import ImageModel

MIN_CANDIDATE_SCORE = 0.3
_MAX_CANDIDATE_COUNT = 6
# Of the smaller box. The same mark is often detected under several classes.
_MAX_OVERLAP_FRACTION = 0.5
_MIN_CROP_SIDE = 96
_CROP_MARGIN_FACTOR = 1.4


def load_proposal_model(bundle: Bundle, metal: MetalConfig, bits: int | None) -> ImageModel:
    """Return the detector `bundle` for frames of `bits`, with the view `metal`.

    Its quality limits are removed, since they discard detections on a surface that is new to it.
    """
    manifest = bundle.manifest
    assert manifest.preprocessing
    covered = metal.model_copy(update={"cover_background": True})
    preprocessing = manifest.preprocessing.model_copy(update={"metal": covered, "bits": bits})
    changes = {"preprocessing": preprocessing, "quality_limits": None}
    return ImageModel(replace(bundle, manifest=manifest.model_copy(update=changes)), screen=False)


def extract_candidates(record: Inspection) -> list[Defect]:
    """Return the strongest defects of `record` that do not overlap, whatever their classes."""
    boxes = as_boxes([defect.box for defect in record.defects])
    areas = compute_box_areas(boxes)
    kept_indices: list[int] = []
    for index in range(len(boxes)):
        overlaps = compute_pairwise_intersection(boxes[[index]], boxes[kept_indices])[0]
        if (overlaps <= _MAX_OVERLAP_FRACTION * areas[kept_indices].clip(max=areas[index])).all():
            kept_indices.append(index)
    return [record.defects[index] for index in kept_indices[:_MAX_CANDIDATE_COUNT]]


def compute_crop_window(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """Return a window around `box`, as square as a frame of `width` x `height` allows."""
    side = max(_CROP_MARGIN_FACTOR * max(box[2] - box[0], box[3] - box[1]), _MIN_CROP_SIDE)
    crop_width, crop_height = min(round(side), width), min(round(side), height)
    x0 = min(max(round((box[0] + box[2] - crop_width) / 2), 0), width - crop_width)
    y0 = min(max(round((box[1] + box[3] - crop_height) / 2), 0), height - crop_height)
    return x0, y0, x0 + crop_width, y0 + crop_height
