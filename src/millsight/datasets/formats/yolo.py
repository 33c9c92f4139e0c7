"""YOLO: one text file for each image, in fractions of its size, and a list of class names."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from millsight.datasets.class_lists import CLASS_LIST_NAMES, find_class_list
from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import (
    AnnotatedImage,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
)
from millsight.datasets.formats.shapes import LabelledObject, build_polygon_object, parse_points
from millsight.datasets.listed_splits import read_listed_splits
from millsight.datasets.text import parse_number, read_lines

# Boxes may reach past the image, but a larger value is in pixels.
_MAX_COORDINATE = 1.5


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is a text file other than a list of class names."""
    return file.suffix == ".txt" and file.path.name.lower() not in CLASS_LIST_NAMES


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the YOLO `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("YOLO")
    files = list(files)
    names_by_directory = {}
    for directory in sorted({file.path.parent for file in files if file.images}):
        class_list = find_class_list(directory, file_index)
        if class_list is None:
            message = "no data.yaml or classes.txt, so classes are named by their numbers"
            annotation_set.add_note(directory, message)
        names_by_directory[directory] = class_list.names if class_list else {}
        annotation_set.classes += [
            name for _, name in sorted(names_by_directory[directory].items())
        ]
    for file in files:
        class_names = names_by_directory.get(file.path.parent)
        if class_names is not None and (file.images or not parse_split_name(file.path.stem)):
            annotation = ImageAnnotation(file.path, partial(_parse_file, file.path, class_names))
            annotation_set.add(file.images, annotation, file.path.stem)
    if 0 < len(annotation_set.annotations) < len(file_index.images):
        _add_background_images(annotation_set, file_index)
    return annotation_set


def _add_background_images(annotation_set: AnnotationSet, file_index: DatasetFileIndex) -> None:
    """In YOLO, an image that a split's list names and that has no text file is clean."""
    for list_file, images in read_listed_splits(file_index).images_by_list.items():
        if annotation_set.annotations.keys().isdisjoint(images):
            continue  # The labels of this split are missing altogether.
        backgrounds = [
            image
            for image in images
            if image not in annotation_set.annotations
            and image not in annotation_set.rejected_images
        ]
        if backgrounds:
            annotation_set.annotations |= dict.fromkeys(backgrounds, ImageAnnotation(list_file))
            message = f"lists {len(backgrounds)} images without a text file, which count as clean"
            annotation_set.add_note(list_file, message)


def _parse_file(
    path: Path, class_names: dict[int, str], width: int, height: int
) -> list[LabelledObject]:
    objects = []
    for line_number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if fields and not fields[0].startswith("#"):
            try:
                objects.append(_parse_line(fields, class_names, width, height))
            except ValueError as error:
                raise ValueError(f"line {line_number}: {error}") from None
    return objects


def _parse_line(
    fields: list[str], class_names: dict[int, str], width: int, height: int
) -> LabelledObject:
    class_id, *values = map(parse_number, fields)
    if not class_id.is_integer() or class_id < 0 or (class_names and class_id not in class_names):
        raise ValueError(f"class {fields[0]} is not in the list of class names")
    if max(values, default=0) > _MAX_COORDINATE:
        raise ValueError(f"coordinates must be fractions of the image's size, not {max(values):g}")
    label = class_names.get(int(class_id), str(int(class_id)))
    if len(values) in (4, 5):  # A fifth value is a prediction's score.
        x, y, box_width, box_height = values[:4]
        x0, x1 = (x - box_width / 2) * width, (x + box_width / 2) * width
        y0, y1 = (y - box_height / 2) * height, (y + box_height / 2) * height
        return LabelledObject(label, (x0, y0, x1, y1))
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"{len(values)} coordinates are neither a box nor a polygon")
    return build_polygon_object(label, parse_points(values) * (width, height))


def write_annotations(
    images: Iterable[AnnotatedImage], class_names: Sequence[str], directory: Path
) -> None:
    """Write `class_names` to `directory`/classes.txt, and `images` to `directory`/labels."""
    (directory / "labels").mkdir()
    (directory / "classes.txt").write_text("".join(f"{name}\n" for name in class_names), "utf-8")
    for image in images:
        lines = []
        for label, (x0, y0, x1, y1) in image.objects:
            centre = (x0 + x1) / 2 / image.width, (y0 + y1) / 2 / image.height
            size = (x1 - x0) / image.width, (y1 - y0) / image.height
            coordinates = " ".join(f"{value:.7f}" for value in (*centre, *size))
            lines.append(f"{class_names.index(label)} {coordinates}\n")
        path = (directory / "labels" / image.file_name).with_suffix(".txt")
        path.write_text("".join(lines), "utf-8")
