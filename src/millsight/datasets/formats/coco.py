"""COCO: one JSON file for many images. A listed image with no annotation is clean."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from millsight.core.boxes import Box
from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    AnnotatedImage,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    parse_class_name,
    read_each_file,
)
from millsight.datasets.formats.run_lengths import RunLengthMask
from millsight.datasets.formats.shapes import (
    LabelledObject,
    Polygon,
    ShapeUnion,
    build_box_object,
    compute_bounding_box,
    parse_points,
)
from millsight.datasets.text import parse_number, parse_size
from millsight.imaging.conversion import validate_image_size
from millsight.imaging.masks import polygons_to_mask


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is JSON with `images` and `annotations`."""
    if file.suffix != ".json" or file.images:  # A file named like an image is LabelMe's.
        return False
    # Without "annotations" it only lists images, which says nothing of their surface.
    return isinstance(file.json, dict) and {"images", "annotations"} <= file.json.keys()


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the COCO `files` for the images in `file_index`."""
    return read_each_file("COCO JSON", files, file_index, _read_file)


def _read_file(
    annotation_set: AnnotationSet, file: LabelFile, file_index: DatasetFileIndex
) -> None:
    content = file.json
    class_names = {
        str(item["id"]): parse_class_name(item["name"]) for item in content["categories"]
    }
    image_entries = {str(entry["id"]): entry for entry in content["images"]}
    entries_by_image = defaultdict(list)
    for entry in content["annotations"]:
        entries_by_image[str(entry["image_id"])].append(entry)
    if len(image_entries) < len(content["images"]):
        raise ValueError("two images have the same id")
    if unlisted_ids := entries_by_image.keys() - image_entries.keys():
        message = f"annotations name images that are not listed, such as id {min(unlisted_ids)}"
        annotation_set.reject([], file.path, message)
    annotation_set.classes += class_names.values()
    split = parse_split_name(file.path.stem)
    for image_id, image_entry in image_entries.items():
        name = str(image_entry["file_name"])
        images = file_index.find_images_by_reference(name, file.path)
        with annotation_set.catch_malformed(file.path, images, f"{name}: "):
            objects = [_parse_entry(entry, class_names) for entry in entries_by_image[image_id]]
            size = parse_size(image_entry.get("width"), image_entry.get("height"))
            annotation_set.add(images, ImageAnnotation(file.path, objects, size, split), name)


def _parse_entry(entry: dict[str, Any], class_names: dict[str, str]) -> LabelledObject:
    label = class_names.get(str(entry["category_id"]))
    if label is None:
        raise ValueError(f"category {entry['category_id']} is not listed")
    box: Box | None = None
    if entry.get("bbox"):
        x, y, width, height = map(parse_number, entry["bbox"])
        box = x, y, x + width, y + height
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, dict) and segmentation.get("counts"):
        mask_height, mask_width = map(int, segmentation["size"])
        validate_image_size(mask_width, mask_height)
        mask = RunLengthMask.from_coco_counts(segmentation["counts"], mask_width, mask_height)
        if len(mask.bounds):
            return LabelledObject(label, box or mask.compute_box(), mask)
    elif isinstance(segmentation, list) and any(segmentation):
        coordinate_lists = segmentation if isinstance(segmentation[0], list) else [segmentation]
        outlines = [parse_points(values) for values in coordinate_lists if values]
        box = box or compute_bounding_box(np.concatenate(outlines))
        if polygons := tuple(Polygon(points) for points in outlines if len(points) > 2):
            return LabelledObject(label, box, ShapeUnion(polygons))
    if box is None:
        raise KeyError("bbox")
    # CVAT writes a rotated box as the upright one with this attribute.
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return build_box_object(label, box, parse_number(rotation or 0))


def encode_coco_json(
    images: Iterable[AnnotatedImage], description: str, class_names: Iterable[str] = ()
) -> bytes:
    """Return `images` as a COCO file with this `description`.

    `class_names` are the first categories; other labels follow in order of appearance.
    """
    image_entries: list[dict[str, Any]] = []
    entries: list[dict[str, Any]] = []
    category_ids = {name: category_id for category_id, name in enumerate(class_names, 1)}
    for image_id, image in enumerate(images, 1):
        size = {"width": image.width, "height": image.height}
        image_entries.append({"id": image_id, "file_name": image.file_name, **size})
        for index, (label, _) in enumerate(image.objects):
            category_id = category_ids.setdefault(label, len(category_ids) + 1)
            ids = {"id": len(entries) + 1, "image_id": image_id, "category_id": category_id}
            entries.append(ids | _encode_object(image, index))
    content = {
        "info": {"description": description},
        "images": image_entries,
        "annotations": entries,
        "categories": [{"id": value, "name": name} for name, value in category_ids.items()],
    }
    return json.dumps(content).encode()


def _encode_object(image: AnnotatedImage, index: int) -> dict[str, Any]:
    _, (x0, y0, x1, y1) = image.objects[index]
    entry: dict[str, Any] = {
        "bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)],
        "area": round((x1 - x0) * (y1 - y0), 1),
        "iscrowd": 0,
    }
    if image.scores:
        entry["score"] = image.scores[index]
    if image.masks and (outlines := image.masks[index]):
        # As run lengths, since COCO's polygons cannot have holes.
        mask = polygons_to_mask([outlines], image.width, image.height)
        counts = RunLengthMask.from_mask(mask).to_coco_counts()
        entry["segmentation"] = {"size": [image.height, image.width], "counts": counts}
        entry["area"] = sum(counts[1::2])
    return entry


def write_annotations(
    images: Iterable[AnnotatedImage], class_names: Sequence[str], directory: Path
) -> None:
    """Write the labels of `images`, with `class_names`, to `directory`/annotations.json."""
    content = encode_coco_json(images, "Model-labelled by Millsight", class_names)
    (directory / "annotations.json").write_bytes(content)
