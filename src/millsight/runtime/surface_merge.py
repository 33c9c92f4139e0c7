"""Restricting a model's result to the metal, and adding the findings of the model-free checks."""

from dataclasses import replace

from millsight.core.arrays import Array
from millsight.core.boxes import Detections, as_boxes, compute_pairwise_iou
from millsight.core.records import Region
from millsight.runtime.metal.findings import BuiltInDefect, SurfaceFindings
from millsight.runtime.metal.region import MetalRegion
from millsight.runtime.results import PipelineResult

_DUPLICATE_IOU = 0.5


def merge_surface_findings(
    result: PipelineResult,
    region: MetalRegion | None,
    surface: SurfaceFindings,
    verdict_thresholds: Array,
) -> PipelineResult:
    """Return `result` without what lies outside `region`, and with `surface`.

    `verdict_thresholds` has, for each class, the score from which it makes an image defective.
    """
    assert region
    if region.outer_columns != (0, result.width):
        result = _clip_to_metal(result, region)
    has_findings = surface.defects or surface.uninspected or surface.strip_ends
    if result.metal_region and not has_findings:
        return result
    new_regions = [
        area
        for area in surface.uninspected
        if not any(_contains_region(other, area) for other in result.uninspected)
    ]
    return replace(
        result,
        uninspected=(*result.uninspected, *new_regions),
        built_in_defects=_drop_duplicates(surface.defects, result.detections, verdict_thresholds),
        metal_region=region,
        strip_ends=surface.strip_ends,
    )


def _contains_region(outer: Region, inner: Region) -> bool:
    """Whether `outer` already reports all of `inner`, for the same reason."""
    x0, y0, x1, y1 = inner.box
    left, top, right, bottom = outer.box
    return outer.code is inner.code and left <= x0 and top <= y0 and x1 <= right and y1 <= bottom


def _clip_to_metal(result: PipelineResult, region: MetalRegion) -> PipelineResult:
    left, right = region.outer_columns
    detections = result.detections
    if not (len(detections) or result.uninspected):
        return result
    detections = detections[(detections.boxes[:, 2] > left) & (detections.boxes[:, 0] < right)]
    uninspected = []
    for area in result.uninspected:
        x0, y0, x1, y1 = area.box
        if x1 > left and x0 < right:
            uninspected.append(replace(area, box=(max(x0, left), y0, min(x1, right), y1)))
    return replace(result, detections=detections, uninspected=tuple(uninspected))


def _drop_duplicates(
    defects: tuple[BuiltInDefect, ...], detections: Detections, verdict_thresholds: Array
) -> tuple[BuiltInDefect, ...]:
    """A hole that the model reports too, at a similar size, keeps the model's class."""
    if not defects:
        return ()
    reported_boxes = detections.boxes[detections.scores >= verdict_thresholds[detections.classes]]
    defect_boxes = as_boxes([defect.box for defect in defects])
    overlaps = compute_pairwise_iou(defect_boxes, reported_boxes).max(axis=1, initial=0)
    return tuple(
        defect
        for defect, overlap in zip(defects, overlaps, strict=True)
        if overlap < _DUPLICATE_IOU
    )
