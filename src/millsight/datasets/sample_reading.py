"""Reading one image, and checking its annotations against it."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.boxes import as_boxes, clip_boxes, compute_pairwise_intersection
from millsight.core.errors import ImageError
from millsight.datasets.class_lists import BACKGROUND_LABELS, IGNORE_LABEL
from millsight.datasets.decoded_images import DecodedImageCache
from millsight.datasets.formats.base import (
    MALFORMED_CONTENT_ERRORS,
    ImageAnnotation,
    describe_error,
)
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import (
    LabelledObject,
    Rectangle,
    Shape,
    draw_class_masks,
    draw_mask,
)
from millsight.datasets.groups import ImageFeatures
from millsight.datasets.near_duplicates import compute_texture_signature
from millsight.datasets.parts import compute_appearance_features
from millsight.datasets.types import DatasetIssue, IssueKind, Sample
from millsight.imaging.bit_depth import estimate_bit_depth, has_16_bit_pixels
from millsight.imaging.conversion import convert_to_uint8, has_colour
from millsight.imaging.io import read_raw_image

# How far a box may reach past its image, as a fraction of the image, before that is reported.
_MAX_OVERHANG_FRACTION = 0.02
_MAX_BLACK_LEVEL = 12
# In pixels. Past these, a box vanishes or overflows in float32.
_MIN_BOX_SIDE, _MAX_BOX_SIDE = 0.01, 1e9


class SampleReading(NamedTuple):
    issues: list[DatasetIssue]
    sample: Sample | None = None
    """None if the image is excluded."""
    features: ImageFeatures | None = None


def read_sample(
    image: Path, annotations: Sequence[ImageAnnotation], cache: DecodedImageCache | None
) -> SampleReading:
    """Decode `image` into any `cache`, and check its `annotations`, one for each label format.

    The first annotation decides. Later ones add the defects that it lacks, so that nothing that
    any label file marks is learnt as clean surface.
    """
    try:
        stored, stated_bits = read_raw_image(image)
        pixels = _convert_to_fewest_channels(stored, stated_bits)
    except ImageError as error:
        return SampleReading([DatasetIssue(image, "picture", str(error), left_out=True)])
    grey = convert_to_uint8(pixels, False)
    height, width = grey.shape
    labels = _ImageLabels(image, width, height)
    if not labels.read(annotations):
        return SampleReading(labels.issues)
    objects = labels.objects
    if objects and grey.max() <= _MAX_BLACK_LEVEL:
        message = f"is black, but is labelled {objects[0].label}; replace it or delete its label"
        labels.issues.append(DatasetIssue(image, "weak data", message))

    shapes = labels.list_shapes()
    digest = hashlib.sha256(grey.data)
    digest.update(str(grey.shape).encode())
    has_unstated_depth = has_16_bit_pixels(stored) and not stated_bits
    sample = Sample(
        image,
        width,
        height,
        boxes=clip_boxes(as_boxes([item.box for item in objects]), (0, 0, width, height)),
        labels=tuple(item.label for item in objects),
        digest=digest.hexdigest()[:16],
        has_colour=pixels.ndim == 3 and has_colour(pixels),
        split=annotations[0].split,
        mask=partial(draw_mask, [shape for _, shape in shapes], width, height) if shapes else None,
        is_image_level=labels.is_image_level,
        bit_depth=estimate_bit_depth(stored) if has_unstated_depth else None,
        class_masks=partial(draw_class_masks, shapes, width, height) if shapes else None,
        # An unstated depth is known only once the whole set has been read.
        cached_pixels=cache.store_image(pixels) if cache and not has_unstated_depth else None,
    )
    features = ImageFeatures(compute_appearance_features(grey), compute_texture_signature(grey))
    return SampleReading(labels.issues, sample, features)


def _convert_to_fewest_channels(stored: Array, bits: int | None) -> Pixels:
    """The 8-bit pixels of a decoded image: grey if its channels are equal, and otherwise RGB."""
    if stored.ndim == 2:
        return convert_to_uint8(stored, False, bits)
    rgb = convert_to_uint8(stored, True, bits)
    green = cv2.extractChannel(rgb, 1)
    # Grey cameras often save three equal channels, which need no conversion or colour test.
    if cv2.norm(cv2.cvtColor(green, cv2.COLOR_GRAY2RGB), rgb, cv2.NORM_INF) == 0:
        return np.asarray(green)
    return rgb


class _ImageLabels:
    """Collects the checked objects of one image, and the issues with them."""

    def __init__(self, image: Path, width: int, height: int) -> None:
        self._image, self._width, self._height = image, width, height
        self._shaped_objects: list[LabelledObject] = []
        self.objects: list[LabelledObject] = []
        self.issues: list[DatasetIssue] = []
        self.is_image_level = False

    def read(self, annotations: Sequence[ImageAnnotation]) -> bool:
        """Return whether `annotations` leave the image usable."""
        ignoring_source = None
        for annotation in annotations:
            try:
                objects = self._parse_objects(annotation)
                defects = [item for item in objects if item.label != IGNORE_LABEL]
                self._add_objects(defects, annotation.source, annotations[0].source)
            except MALFORMED_CONTENT_ERRORS as error:
                is_unparsed_extra = annotation is not annotations[0] and callable(
                    annotation.objects
                )
                if self.objects or is_unparsed_extra:
                    continue  # Such as a text file of camera settings beside the real labels.
                message = describe_error(error, annotation.source)
                self._report(annotation.source, "broken label", message, left_out=True)
                return False
            if len(defects) < len(objects) or IGNORE_LABEL in annotation.tags:
                ignoring_source = annotation.source
        if ignoring_source and not self.objects:
            message = f"it has {IGNORE_LABEL} and no defect, so it is not known to be clean"
            self._report(ignoring_source, "unlabelled", message, left_out=True)
            return False
        if not self.objects:
            tags = dict.fromkeys(tag for item in annotations for tag in item.tags if tag.strip())
            self.objects = [LabelledObject(tag, (0, 0, self._width, self._height)) for tag in tags]
            self.is_image_level = bool(tags)
        return True

    def list_shapes(self) -> list[tuple[str, Shape]]:
        """Each class with each of its distinct shapes; empty if there are only boxes."""
        if not any(item.shape for item in self._shaped_objects):
            return []
        shapes = [(item.label, item.shape or Rectangle(item.box)) for item in self._shaped_objects]
        return list({(label, id(shape)): (label, shape) for label, shape in shapes}.values())

    def _parse_objects(self, annotation: ImageAnnotation) -> list[LabelledObject]:
        size = self._width, self._height
        if annotation.size and annotation.size != size:
            raise ValueError(
                f"labelled at {annotation.size[0]:g} x {annotation.size[1]:g}, "
                f"but the image is {self._width} x {self._height}"
            )
        objects = annotation.objects(*size) if callable(annotation.objects) else annotation.objects
        return [item for item in objects if item.label not in BACKGROUND_LABELS]

    def _add_objects(self, objects: list[LabelledObject], source: Path, first_source: Path) -> None:
        if self.objects and objects:
            existing_boxes = as_boxes([item.box for item in self.objects])
            overlaps = compute_pairwise_intersection(
                as_boxes([o.box for o in objects]), existing_boxes
            )
            objects = [item for item, row in zip(objects, overlaps, strict=True) if not row.any()]
        if not objects:
            return
        overhang = max(map(self._measure_overhang, objects))
        distinct = list({(item.label, item.box): item for item in objects}.values())
        if len(distinct) < len(objects):
            self._report(source, "duplicate label", "a box is listed twice; one is kept")
        if overhang > 1 + _MAX_OVERHANG_FRACTION * max(self._width, self._height):
            self._report(source, "note", "a box was cut off at the image's edge")
        if source != first_source and not any(item.shape for item in objects):
            self._report(source, "note", f"it marks defects that {first_source.name} lacks")
        self.objects += distinct
        self._shaped_objects += objects

    def _measure_overhang(self, item: LabelledObject) -> float:
        """How many pixels the box reaches past the image. Raises if the object is unusable."""
        x0, y0, x1, y1 = item.box
        if not item.label.strip():
            raise ValueError("a box has no class name")
        if not (0 < x1 - x0 < _MAX_BOX_SIDE and 0 < y1 - y0 < _MAX_BOX_SIDE):
            raise ValueError(
                f"the box {x0:g}, {y0:g}, {x1:g}, {y1:g} has no area, or no finite one"
            )
        inside_width = min(x1, self._width) - max(x0, 0)
        inside_height = min(y1, self._height) - max(y0, 0)
        if min(inside_width, inside_height) < _MIN_BOX_SIDE:
            raise ValueError(f"the box {x0:g}, {y0:g}, {x1:g}, {y1:g} has no area inside the image")
        shape = item.shape
        if isinstance(shape, RunLengthMask) and (shape.width, shape.height) != (
            self._width,
            self._height,
        ):
            raise ValueError(
                f"a mask is {shape.width} x {shape.height}, "
                f"but the image is {self._width} x {self._height}"
            )
        return max(-x0, -y0, x1 - self._width, y1 - self._height)

    def _report(self, source: Path, kind: IssueKind, message: str, left_out: bool = False) -> None:
        if self._image.stem not in source.stem:
            message = f"{self._image.name}: {message}"
        self.issues.append(DatasetIssue(source, kind, message, left_out))
