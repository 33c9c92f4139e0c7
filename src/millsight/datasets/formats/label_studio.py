"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with coordinates in per cent.

Predictions are not labels, so a task counts only if it has a submitted annotation.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    UNNAMED_CLASS,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    parse_class_name,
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
from millsight.imaging.files import is_image_file

_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")
_GEOMETRY_KEYS = {"x", "points", "rle"}
_METADATA_KEYS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}
_CHOICE_KEYS = ("choice", "label", "class")
_CHANNEL_COUNT = 4

_Region = dict[str, Any]


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is JSON with one or more Label Studio tasks."""
    if file.suffix != ".json":
        return False
    return any(
        isinstance(task, dict)
        and (
            "annotation_id" in task
            or ("data" in task and ("annotations" in task or "completions" in task))
        )
        for task in _list_tasks(file)
    )


def _list_tasks(file: LabelFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the Label Studio `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("Label Studio JSON")
    for file in files:
        # JSON-MIN repeats a task for each of its annotations.
        tasks_by_url = defaultdict(list)
        for task_number, task in enumerate(_list_tasks(file), 1):
            with annotation_set.catch_malformed(file.path, [], f"task {task_number}: "):
                tasks_by_url[_get_image_url(task.get("data", task))].append(task)
        for url, tasks in tasks_by_url.items():
            images = _find_images(url, file.path, file_index)
            name = PureWindowsPath(url).name
            with annotation_set.catch_malformed(file.path, images, f"{name}: "):
                if annotation := _parse_tasks(tasks, file.path):
                    annotation_set.add(images, annotation, name)
    return annotation_set


def _get_image_url(data: dict[str, Any]) -> str:
    """The path of a task's image, under whichever key the labelling configuration chose."""
    for value in data.values():
        if isinstance(value, str):
            parts = urlsplit(value)
            local_paths = parse_qs(parts.query).get("d", [])  # /data/local-files/?d=PATH
            for path in (*local_paths, unquote(parts.path), value):
                if is_image_file(path):
                    return path
    raise ValueError("its data names no image file")


def _find_images(url: str, source: Path, file_index: DatasetFileIndex) -> list[Path]:
    """An upload gets a random prefix, and underscores for spaces; the user's file has neither."""
    path = PureWindowsPath(url)
    original_name = _UPLOAD_PREFIX_PATTERN.sub("", path.name)
    for name in (path.name, original_name, original_name.replace("_", " ")):
        if images := file_index.find_images_by_reference(str(path.parent / name), source):
            return images
    return []


def _parse_tasks(tasks: list[dict[str, Any]], source: Path) -> ImageAnnotation | None:
    """The annotation of one image that is marked as ground truth, or else the latest."""
    submissions: list[dict[str, Any]] = []
    for task in tasks:
        if "data" in task:
            submissions += task.get("annotations") or task.get("completions") or []
        elif task.get("annotation_id"):
            submissions.append(_expand_minimal_task(task))
    submissions = [item for item in submissions if not item.get("was_cancelled")]
    if not submissions:
        return None
    submission = max(
        reversed(submissions),
        key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""),
    )
    # A shape and its class or choices can be separate results that share an id.
    regions: dict[object, _Region] = defaultdict(dict)
    size = None
    for index, result in enumerate(submission["result"]):
        if result.get("type") != "relation":
            regions[result.get("id", index)].update(result["value"])
            size = size or parse_size(result.get("original_width"), result.get("original_height"))
    shapes, tags = [], []
    for region in regions.values():
        if _GEOMETRY_KEYS & region.keys():
            shapes.append(region)
        elif region.keys() & {"choices", "taxonomy"}:
            tags += _get_labels(region)
        elif _get_labels(region):
            raise ValueError(f"a region with {', '.join(region)} is not a supported shape")
    split = parse_split_name(source.stem)
    objects = partial(_parse_regions, shapes)
    return ImageAnnotation(source, objects, size, split, remove_clean_tags(tags))


def _expand_minimal_task(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has each control's values under that control's name, beside the task's data."""
    results = []
    texts = {}
    for key, value in task.items():
        if key in _METADATA_KEYS:
            continue
        if isinstance(value, list):
            results += [{**item, "value": item} for item in value if isinstance(item, dict)]
        elif isinstance(value, dict):
            results.append({"value": value})
        elif (
            isinstance(value, str)
            and not is_image_file(value.partition("?")[0])
            and "?d=" not in value
        ):
            texts[key] = value
    # A single choice is plain text, as is any other data of the task. Controls usually come last.
    choice_keys = [key for key in texts if key in _CHOICE_KEYS] or list(texts)[-1:]
    results += [{"value": {"choices": [texts[key]]}} for key in choice_keys]
    return {"result": results, "updated_at": task.get("updated_at")}


def _get_labels(region: _Region) -> list[str]:
    labels = [label for key in region if key.endswith("labels") for label in region[key]]
    labels = labels or region.get("choices") or [path[-1] for path in region.get("taxonomy", [])]
    return [parse_class_name(label) for label in labels]


def _parse_regions(regions: list[_Region], width: int, height: int) -> list[LabelledObject]:
    return [
        _parse_region(region, label, width, height)
        for region in regions
        for label in _get_labels(region) or [UNNAMED_CLASS]
    ]


def _parse_region(region: _Region, label: str, width: int, height: int) -> LabelledObject:
    def parse_pair(x_key: str, y_key: str) -> tuple[float, float]:
        return parse_number(region[x_key]) * width / 100, parse_number(region[y_key]) * height / 100

    if "rle" in region:
        mask = _decode_brush(bytes(list(region["rle"])), width, height)
        return LabelledObject(label, mask.compute_box(), mask)
    if "points" in region:
        return build_polygon_object(label, parse_points(region["points"]) * (width, height) / 100)
    x, y = parse_pair("x", "y")
    degrees = parse_number(region.get("rotation") or 0)
    if "radiusX" in region:
        return build_ellipse_object(label, (x, y), parse_pair("radiusX", "radiusY"), degrees)
    if "keypointlabels" in region or not region.keys() & {"height", "rectanglelabels", "rotation"}:
        return build_stroke_object(label, parse_points([x, y]))
    box_width, box_height = parse_pair("width", "height")
    return build_box_object(label, (x, y, x + box_width, y + box_height), degrees, pivot=(x, y))


def _decode_brush(packed: bytes, width: int, height: int) -> RunLengthMask:
    """Decode the alpha channel of a brush's RGBA pixels, which are packed as a bit stream.

    The header holds the value count, the bits of a value, and four widths of a length field. Each
    block then holds a repeat flag, the index of its width, its length, and one value or all.
    """
    bits = (np.unpackbits(np.frombuffer(packed, np.uint8)) + ord("0")).tobytes()
    position = 0

    def read_bits(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush's rle is cut short")
        return int(bits[position - count : position], 2)

    value_count = read_bits(32)
    if value_count != _CHANNEL_COUNT * width * height:
        raise ValueError(f"a brush's rle does not cover the {width} x {height} image")
    value_bits = read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    is_set = np.zeros(value_count, bool)
    start = 0
    while start < value_count:
        is_repeated = read_bits(1)
        end = min(start + 1 + read_bits(length_bits[read_bits(2)]), value_count)
        if is_repeated:
            is_set[start:end] = read_bits(value_bits) > 0
        else:
            is_set[start:end] = [read_bits(value_bits) > 0 for _ in range(start, end)]
        start = end
    return RunLengthMask.from_mask(is_set.reshape(height, width, _CHANNEL_COUNT)[..., -1])
