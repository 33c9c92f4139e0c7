"""CVAT's XML, version 1.1: one file with the shapes of many images, or the tracks of a video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    remove_clean_tags,
)
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import (
    LabelledObject,
    build_box_object,
    build_ellipse_object,
    build_polygon_object,
    build_stroke_object,
    parse_points,
)
from millsight.datasets.text import parse_number, parse_size

_FRAME_NAME_PATTERN = re.compile(r"frame_(\d{1,12})")

_LabelledElements = list[tuple[str, Element]]


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is XML with the root `<annotations>`."""
    return file.suffix == ".xml" and not file.images and file.xml.tag == "annotations"


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the CVAT `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("CVAT XML")
    for file in files:
        annotation_set.classes += [
            name.text for name in file.xml.iterfind("meta//labels/label/name") if name.text
        ]
        for element in file.xml.iterfind("image"):
            _read_image(annotation_set, element, file.path, file_index)
        if file.xml.find("image") is None:
            with annotation_set.catch_malformed(file.path, []):
                _read_tracks(annotation_set, file, file_index)
    return annotation_set


def _read_image(
    annotation_set: AnnotationSet, element: Element, source: Path, file_index: DatasetFileIndex
) -> None:
    name, subset = element.get("name", ""), element.get("subset", "")
    # A project's export keeps each subset's images in a directory of that name.
    images = file_index.find_images_by_reference(f"{subset or '.'}/{name}", source)
    with annotation_set.catch_malformed(source, images, f"{name}: "):
        shapes = [(child.attrib["label"], child) for child in element if child.tag != "tag"]
        annotation = ImageAnnotation(
            source,
            partial(_parse_shapes, shapes),
            size=parse_size(element.get("width"), element.get("height")),
            split=parse_split_name(subset) or parse_split_name(source.stem),
            tags=remove_clean_tags(tag.attrib["label"] for tag in element.iterfind("tag")),
        )
        annotation_set.add(images, annotation, name)


def _read_tracks(
    annotation_set: AnnotationSet, file: LabelFile, file_index: DatasetFileIndex
) -> None:
    """A video's export has a shape for every frame of a track, and images `frame_000000`."""
    shapes_by_frame: dict[int, _LabelledElements] = defaultdict(list)
    for track in file.xml.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            if shape.get("outside") != "1":
                shapes_by_frame[int(shape.attrib["frame"])].append((track.attrib["label"], shape))
    first_frame = int(file.xml.findtext("meta//start_frame") or 0)
    last_frame = int(file.xml.findtext("meta//stop_frame") or max(shapes_by_frame, default=-1))
    frame_count = 0
    for image in file_index.images:
        match = _FRAME_NAME_PATTERN.fullmatch(image.stem)
        if match and image.is_relative_to(file.path.parent):
            frame_count += 1
            if first_frame <= int(match[1]) <= last_frame:
                objects = partial(_parse_shapes, shapes_by_frame[int(match[1])])
                annotation_set.add([image], ImageAnnotation(file.path, objects), image.name)
    if not frame_count:
        raise ValueError(
            "it has no <image>, and there are no images named like frame_000000 for its tracks; "
            'export as "CVAT for images" with the images'
        )


def _parse_shapes(shapes: _LabelledElements, width: int, height: int) -> list[LabelledObject]:
    objects = []
    for label, element in shapes:
        degrees = parse_number(element.get("rotation") or 0)
        if element.tag == "box":
            x0, y0, x1, y1 = _parse_attributes(element, "xtl", "ytl", "xbr", "ybr")
            objects.append(build_box_object(label, (x0, y0, x1, y1), degrees))
        elif element.tag == "ellipse":
            x, y, radius_x, radius_y = _parse_attributes(element, "cx", "cy", "rx", "ry")
            objects.append(build_ellipse_object(label, (x, y), (radius_x, radius_y), degrees))
        elif element.tag == "mask":
            mask = _parse_mask(element, width, height)
            objects.append(LabelledObject(label, mask.compute_box(), mask))
        elif element.tag in ("polygon", "polyline", "points"):
            values = re.split("[,;]", element.attrib["points"])
            points = parse_points([parse_number(value) for value in values])
            if element.tag == "polygon":
                objects.append(build_polygon_object(label, points))
            elif element.tag == "polyline":
                objects.append(build_stroke_object(label, points))
            else:
                objects += [build_stroke_object(label, point[None]) for point in points]
        else:
            raise ValueError(f"<{element.tag}> is not supported; use a box, polygon or mask")
    return objects


def _parse_attributes(element: Element, *names: str) -> list[float]:
    return [parse_number(element.attrib[name]) for name in names]


def _parse_mask(element: Element, image_width: int, image_height: int) -> RunLengthMask:
    """`rle` counts background and mask in turn, along the rows of the mask's own box."""
    left, top, width, height = map(
        int, _parse_attributes(element, "left", "top", "width", "height")
    )
    if (
        min(left, top, width, height) < 0
        or left + width > image_width
        or top + height > image_height
    ):
        raise ValueError(f"a mask lies outside the {image_width} x {image_height} image")
    counts = [int(count) for count in element.attrib["rle"].split(",")]
    if min(counts) < 0 or sum(counts) != width * height:
        raise ValueError(f"a mask's rle does not cover its {width} x {height} box")
    values = (np.arange(len(counts)) % 2 == 1).repeat(counts)
    canvas = np.zeros((image_height, image_width), bool)
    canvas[top : top + height, left : left + width] = values.reshape(height, width)
    return RunLengthMask.from_mask(canvas)
