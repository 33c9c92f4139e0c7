"""LabelMe: one JSON file of drawn shapes and image flags for each image."""

import base64
import json
import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from millsight.core.arrays import Array
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    AnnotatedImage,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    parse_class_name,
    remove_clean_tags,
)
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import (
    LabelledObject,
    build_polygon_object,
    build_stroke_object,
    compute_bounding_box,
    parse_points,
)
from millsight.datasets.text import parse_number, parse_size
from millsight.imaging.io import read_image


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is JSON that is named like an image or has `shapes`."""
    if file.suffix != ".json":
        return False
    return bool(file.images) or (isinstance(file.json, dict) and "shapes" in file.json)


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the LabelMe `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("LabelMe")
    for file in files:
        images = file.images
        if not images:
            named = file_index.find_images_by_reference(str(file.json.get("imagePath")), file.path)
            images = [path for path in named if not file_index.has_sidecar_file(path, ".json")]
        with annotation_set.catch_malformed(file.path, images):
            content = file.json
            entries = content["shapes"]
            annotation = ImageAnnotation(
                file.path,
                partial(_parse_shapes, entries),
                size=parse_size(content.get("imageWidth"), content.get("imageHeight")),
                tags=_parse_flags(content.get("flags") or {}, has_shapes=bool(entries)),
            )
            annotation_set.add(images, annotation, file.path.stem)
    return annotation_set


def _parse_flags(flags: dict[str, bool], has_shapes: bool) -> list[str]:
    """The names of the set `flags`, which is how LabelMe classifies a whole image."""
    selected = [name for name, is_set in flags.items() if is_set]
    has_clean_flag = len(remove_clean_tags(flags)) < len(flags)
    if has_clean_flag and not selected and not has_shapes:
        raise ValueError(f"there is no shape, and none of the flags {', '.join(flags)} is set")
    return remove_clean_tags(selected)


def _parse_shapes(entries: list[dict[str, Any]], width: int, height: int) -> list[LabelledObject]:
    if not isinstance(entries, list):
        raise ValueError("'shapes' is not a list")
    objects = []
    for entry in entries:
        label = parse_class_name(entry["label"])
        points = parse_points([list(map(parse_number, point)) for point in entry["points"]])
        shape_type = entry.get("shape_type")
        if shape_type == "rectangle":
            objects.append(LabelledObject(label, compute_bounding_box(points)))
        elif shape_type == "circle":
            objects.append(build_stroke_object(label, points[:1], math.dist(*points)))
        elif shape_type in ("point", "points"):
            objects += [build_stroke_object(label, point[None]) for point in points]
        elif shape_type in ("line", "linestrip"):
            objects.append(build_stroke_object(label, points))
        elif shape_type == "mask":
            mask = _parse_mask(entry["mask"], points, width, height)
            objects.append(LabelledObject(label, mask.compute_box(), mask))
        else:
            objects.append(build_polygon_object(label, points))
    return objects


def _parse_mask(encoded_png: str, points: Array, width: int, height: int) -> RunLengthMask:
    """A mask shape holds a PNG whose top left corner is at the first of `points`."""
    left, top = points[0].clip(0, (width, height)).astype(int)
    patch = read_image(base64.b64decode(encoded_png))[: height - top, : width - left]
    canvas = np.zeros((height, width), bool)
    canvas[top : top + patch.shape[0], left : left + patch.shape[1]] = patch > 0
    return RunLengthMask.from_mask(canvas)


def write_annotations(
    images: Iterable[AnnotatedImage], class_names: Sequence[str], directory: Path
) -> None:
    """Write a JSON file beside each of `images`, in `directory`/images; `class_names` is unused."""
    for image in images:
        shapes: list[dict[str, Any]] = [
            {
                "label": label,
                "points": [box[:2], box[2:]],
                "group_id": None,
                "description": f"model-labelled, score {image.scores[i]}" if image.scores else "",
                "shape_type": "rectangle",
                "flags": {},
            }
            for i, (label, box) in enumerate(image.objects)
        ]
        content: dict[str, Any] = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": image.file_name,
            "imageData": None,
            "imageHeight": image.height,
            "imageWidth": image.width,
        }
        path = (directory / "images" / image.file_name).with_suffix(".json")
        path.write_text(json.dumps(content, ensure_ascii=False), "utf-8", "backslashreplace")
