"""Inspecting one view's frame: size, region of interest, repetition, and the model."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from cachetools import LRUCache

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import ImageError
from millsight.core.part_records import PartCode, ViewResult
from millsight.core.records import Defect, Inspection, Region
from millsight.imaging.bit_depth import estimate_bit_depth, has_16_bit_pixels
from millsight.imaging.conversion import convert_to_uint8
from millsight.imaging.simulation import generate_clean_strip
from millsight.imaging.stuck_rows import STUCK_REASON, find_stuck_regions
from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.roi import RegionOfInterest
from millsight.part_inspection.roi_checks import RoiChecker
from millsight.part_inspection.sources.base import PartFrame
from millsight.runtime.image_source import decode_source
from millsight.runtime.metal.config import SurfaceLimits
from millsight.runtime.model import ImageModel
from millsight.store.image_priority import compute_image_priority
from millsight.store.images import ImageUpload
from millsight.streaming.workers.repeated_rows import RepeatedRowDetector

_CODE_BY_VERDICT = {"ok": PartCode.OK, "defect": PartCode.DEFECT, "review": PartCode.REVIEW}
_DEFAULT_WARM_UP_SIZE = 256, 256
_WARM_UP_COUNT = 2
_MAX_REPORTED_DEFECTS = 100
_DIGEST_LENGTH = 32
# These limits accept dark areas as the strip's surroundings. A region of interest has none.
_SURROUNDINGS_LIMITS = {"max_dark_side_fraction", "max_dark_end_fraction"}


class InspectedImage(NamedTuple):
    """What `model` saw, and its `record` in that image's pixels."""

    frame: PartFrame
    record: Inspection
    model: ImageModel

    @property
    def byte_count(self) -> int:
        """The memory that the image holds."""
        return self.frame.array.nbytes + len(self.frame.content or b"")

    def build_upload(self, username: str) -> ImageUpload:
        """Return the image as an upload by `username`: its own file, or else a PNG."""
        content, preprocessing = self.frame.content, self.model.pipeline.preprocessing
        if content is None:
            array = self.frame.array
            colour = array.ndim == 3 and array.shape[2] >= 3
            pixels, _ = decode_source(array, colour, preprocessing.bits)
            content = cv2.imencode(".png", pixels[..., ::-1] if colour else pixels)[1].tobytes()
        thresholds = {entry.name: entry.threshold for entry in self.model.classes}
        priority = compute_image_priority(self.record, thresholds)
        return ImageUpload(self.record, content, username, priority)


class ViewOutcome(NamedTuple):
    """`image` is None if the model did not run."""

    result: ViewResult
    image: InspectedImage | None = None


class FrameHistory:
    """The digests and rows of recent frames. Sensor noise makes every real exposure unique."""

    def __init__(self, capacity: int, frames: Iterable[tuple[str, str]]) -> None:
        """Remember up to `capacity` frames, beginning with `frames`: digests and part ids."""
        self._lock = threading.Lock()
        self._part_by_digest: LRUCache[str, str] = LRUCache(capacity)
        self._detector_by_view: dict[str, RepeatedRowDetector] = defaultdict(RepeatedRowDetector)
        for digest, part in frames:
            self.add_frame(digest, part)

    def add_frame(self, digest: str, part: str) -> str | None:
        """Record the frame `digest` of `part`, and return the id of a part that had it before."""
        if not self._part_by_digest.maxsize:
            return None
        with self._lock:
            earlier_part = self._part_by_digest.get(digest)
            self._part_by_digest.setdefault(digest, part)
        return earlier_part

    def add_rows(self, view: str, pixels: Pixels) -> bool:
        """Record the rows of `pixels`, and return whether an earlier frame of `view` had some."""
        if not self._part_by_digest.maxsize:
            return False
        with self._lock:
            runs = self._detector_by_view[view].find_runs(np.ascontiguousarray(pixels))
        return any(reason != STUCK_REASON for _, _, reason in runs)


class ViewInspector:
    """One view with one model, compiled and warm. Several threads may share it."""

    def __init__(self, config: ViewConfig, model: ImageModel) -> None:
        self._config = config
        self._max_estimated_bits = 0
        self._roi = RegionOfInterest(config.roi, config.exclude) if config.roi else None
        metal = model.pipeline.preprocessing.metal
        self._roi_checker: RoiChecker | None = None
        if metal and self._roi:
            limits = SurfaceLimits(**metal.limits.model_dump(exclude=_SURROUNDINGS_LIMITS))
            changes = {"background": "none", "columns": None, "strip_position": None}
            metal = metal.model_copy(update=changes | {"limits": limits})
            if not self._roi.mask.all():
                self._roi_checker = RoiChecker(self._roi, metal)
                metal = self._roi_checker.fill_config
        # Compiling for a frequent shape would take a core away from the parts of that moment.
        model = model.with_options(specialize=False, bits=config.bits or model.options.bits)
        self._whole_frame_model = model
        self.model = model.with_options(metal=metal)
        sizes = [config.size or _DEFAULT_WARM_UP_SIZE, *([self._roi.size] if self._roi else [])]
        for width, height in sizes:
            pixels = generate_clean_strip(np.random.default_rng(0), max(height, 64), max(width, 64))
            for _ in range(_WARM_UP_COUNT):
                self.model.inspect(pixels)

    def inspect_frame(self, frame: PartFrame, part: str, history: FrameHistory) -> ViewOutcome:
        """Inspect the `frame` of the part with the id `part`, and add it to `history`."""
        name = self._config.name
        if frame.array.ndim not in (2, 3):
            shape_error = f"an array of shape {frame.array.shape} is not an image"
            return ViewOutcome(ViewResult(name, PartCode.UNREADABLE, shape_error))
        if size_error := self._check_size(frame.array):
            return ViewOutcome(ViewResult(name, PartCode.WRONG_SIZE, size_error))
        estimated_bits = self._estimate_unstated_depth(frame)
        if 0 < estimated_bits < self._max_estimated_bits:  # It is underexposed.
            frame = frame._replace(bits=self._max_estimated_bits)
        whole_frame = frame
        if self._roi:
            frame = PartFrame(self._roi.extract_pixels(frame.array), frame.bits)
        try:
            frame, record = self._run_model(frame, whole_frame, f"{part}, {name}")
            if self._roi and record.verdict == "ok":
                record = self._add_whole_frame_defects(record, whole_frame, self._roi)
        except ImageError as error:
            return ViewOutcome(ViewResult(name, PartCode.UNREADABLE, str(error)))
        code, reason = _CODE_BY_VERDICT[record.verdict], record.reason
        if code is PartCode.OK:  # A faulty frame can seem to have more bits than the camera.
            self._max_estimated_bits = max(self._max_estimated_bits, estimated_bits)
        if code is PartCode.DEFECT:
            reason = f"{record.label}, with a score of {record.score:.2f}"
        digest = hashlib.sha256(np.ascontiguousarray(frame.array).data).hexdigest()[:_DIGEST_LENGTH]
        earlier_part = history.add_frame(digest, part)
        has_stale_rows = history.add_rows(name, self._crop_raw_pixels(whole_frame))
        # A frame without light or signal repeats too, and its own reason says more.
        if earlier_part is not None and code is not PartCode.REVIEW:
            code = PartCode.REPEATED_FRAME
            reason = f"the frame is identical to one of the part {earlier_part}"
        elif has_stale_rows and code is not PartCode.REVIEW:
            code, reason = PartCode.REPEATED_FRAME, "the frame repeats rows of an earlier one"
        defects = tuple(map(self._translate_defect, record.defects[:_MAX_REPORTED_DEFECTS]))
        result = ViewResult(
            name, code, reason, record.model, record.score, record.label, defects, digest
        )
        return ViewOutcome(result, InspectedImage(frame, record, self.model))

    def _crop_raw_pixels(self, whole_frame: PartFrame) -> Pixels:
        """Return the bounding box of `roi` in `whole_frame`, as 8-bit grey without the fill."""
        array = whole_frame.array
        if roi := self._roi:
            array = array[roi.top : roi.bottom, roi.left : roi.right]
        bits = whole_frame.bits or self.model.pipeline.preprocessing.bits
        return convert_to_uint8(array, False, bits)

    def _estimate_unstated_depth(self, frame: PartFrame) -> int:
        """Return the depth that `frame` uses, or 0 if its source, view or model states one."""
        if frame.bits or self.model.pipeline.preprocessing.bits:
            return 0
        return estimate_bit_depth(frame.array) if has_16_bit_pixels(frame.array) else 0

    def _apply_stated_depth(self, frame: PartFrame) -> PartFrame:
        if not frame.bits:
            return frame
        pixels = convert_to_uint8(frame.array, self.model.pipeline.preprocessing.colour, frame.bits)
        return PartFrame(pixels, content=frame.content)

    def _run_model(
        self, frame: PartFrame, whole_frame: PartFrame, source_name: str
    ) -> tuple[PartFrame, Inspection]:
        frame = self._apply_stated_depth(frame)
        (result,) = self.model.pipeline.run([frame.array])
        if isinstance(result, ImageError):
            raise result
        if self._roi:
            result = self._roi.drop_outside_findings(result)
        if self._roi_checker:
            grey, _ = decode_source(frame.array, False, self.model.pipeline.preprocessing.bits)
            regions = self._roi_checker.find_uninspected(grey)
            regions += self._find_stuck_regions(whole_frame)
            result = replace(result, uninspected=(*result.uninspected, *regions))
        return frame, self.model.build_inspection(source_name, result)

    def _find_stuck_regions(self, whole_frame: PartFrame) -> tuple[Region, ...]:
        """Return the stuck rows of `whole_frame` within `roi`, where the fill would hide them."""
        assert self._roi
        rows = whole_frame.array[self._roi.top : self._roi.bottom]
        return find_stuck_regions(rows, self._roi.size[0])

    def _add_whole_frame_defects(
        self, record: Inspection, frame: PartFrame, roi: RegionOfInterest
    ) -> Inspection:
        """Cropping and filling can lower a defect's score, so a pass needs the whole frame too."""
        whole_record = self._whole_frame_model.inspect(self._apply_stated_depth(frame).array)
        harmful = (defect for defect in whole_record.defects if not defect.harmless)
        if not (inner := roi.select_inner_defects(harmful)):
            return record
        defects = tuple(replace(defect, id=number) for number, defect in enumerate(inner, 1))
        first = defects[0]
        return replace(
            record, verdict="defect", score=first.score, label=first.label, defects=defects
        )

    def _check_size(self, array: Array) -> str | None:
        height, width = array.shape[:2]
        if (size := self._config.size) and size != (width, height):
            return f"the frame has {width} x {height} pixels, but size is {list(size)}"
        if (roi := self._roi) and (roi.right > width or roi.bottom > height):
            return (
                f"the frame has {width} x {height} pixels, but roi needs {roi.right} x {roi.bottom}"
            )
        return None

    def _translate_defect(self, defect: Defect) -> Defect:
        left, top = (self._roi.left, self._roi.top) if self._roi else (0, 0)
        x0, y0, x1, y1 = defect.box
        box = round(x0 + left, 1), round(y0 + top, 1), round(x1 + left, 1), round(y1 + top, 1)
        return replace(defect, box=box, mask=None)
