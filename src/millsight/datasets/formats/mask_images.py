"""A mask image for each image: MVTec, CVAT's and LabelMe's segmentation exports, and the like.

A class is named by the image's directory, by a class list or label map, or by the mask's value.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial, reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

from millsight.core.boxes import Box
from millsight.core.parallel import ordered_map
from millsight.datasets.class_lists import MaskLegend, find_mask_legend
from millsight.datasets.directory_labels import DirectoryLabel
from millsight.datasets.directory_names import (
    MASK_DIRECTORIES,
    is_descriptive_name,
    normalize_file_name,
)
from millsight.datasets.file_index import MASK_SUFFIX_PATTERN, DatasetFileIndex
from millsight.datasets.formats.base import (
    MALFORMED_CONTENT_ERRORS,
    UNNAMED_CLASS,
    AnnotationSet,
    ImageAnnotation,
    LabelFile,
    describe_error,
)
from millsight.datasets.formats.mask_decoding import (
    BLENDED_LAYER,
    MAX_LAYER_COUNT,
    MaskFileShape,
    read_mask_layers,
)
from millsight.datasets.formats.masks import extract_mask_boxes
from millsight.datasets.formats.shapes import LabelledObject
from millsight.imaging.files import is_image_file


class _MaskFile(NamedTuple):
    path: Path
    image: Path
    legend: MaskLegend | None
    directory_class: str | None


class _MaskContent(NamedTuple):
    size: tuple[int, int]
    boxes_by_key: dict[int | str, list[Box]]
    union_boxes: list[Box]


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is an image; the only images among the label files are masks."""
    return is_image_file(file.path.name)


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the mask images `files` for the images in `file_index`."""
    paths = [file.path for file in files]
    directories = {normalize_file_name(n) for p in paths for n in file_index.get_directory_names(p)}
    format_name = "MVTec" if "ground_truth" in directories else "class folders with masks"
    annotation_set = AnnotationSet(format_name)
    mask_files = _match_images(annotation_set, paths, file_index)
    contents: list[tuple[_MaskFile, _MaskContent]] = []
    for mask_file, content in zip(mask_files, ordered_map(_scan_mask, mask_files), strict=True):
        if isinstance(content, str):
            annotation_set.reject([mask_file.image], mask_file.path, content)
        else:
            contents.append((mask_file, content))

    class_directories = {file_index.get_directory_label(image).name for image in file_index.images}
    has_class_directories = len(class_directories | {m.directory_class for m in mask_files}) > 1
    are_values_classes = not has_class_directories and _has_class_values(contents)
    if are_values_classes:
        annotation_set.add_note(
            paths[0].parent,
            "the masks have several values that no class list names, so each value is a class. "
            "Name indices in a classes.txt and colours in a labelmap.txt; "
            "a classes.txt with one name makes them all that class",
        )
    elif unnamed := [
        item.path for item, content in contents if _has_unlisted_values(item, content)
    ]:
        annotation_set.add_note(
            unnamed[0],
            f"this mask and {len(unnamed) - 1} others have values that the class list does not "
            "name, so their classes are lost; save class indices as PNG, without interpolation",
        )
    contents_by_image = defaultdict(list)
    for mask_file, content in contents:
        contents_by_image[mask_file.image].append((mask_file, content))
    for image, image_contents in contents_by_image.items():
        first_file, _ = image_contents[0]
        source = first_file.path
        with annotation_set.catch_malformed(source, [image]):
            objects = [
                item
                for mask_file, content in image_contents
                for item in _build_objects(mask_file, content, are_values_classes)
            ]
            _validate_objects(
                objects, file_index.get_directory_label(image), bool(first_file.legend)
            )
            if len(sizes := {content.size for _, content in image_contents}) > 1:
                raise ValueError(f"the masks of {image.name} differ in size")
            annotation_set.annotations[image] = ImageAnnotation(source, objects, sizes.pop())
    return annotation_set


def _match_images(
    annotation_set: AnnotationSet, paths: list[Path], file_index: DatasetFileIndex
) -> list[_MaskFile]:
    get_legend = cache(partial(find_mask_legend, file_index=file_index))
    mask_files = []
    for path in paths:
        stem = MASK_SUFFIX_PATTERN.sub("", path.stem)
        images = file_index.find_images_by_stem(path, stem)
        if len(images) != 1:
            annotation_set.add(images, ImageAnnotation(path), stem)
            continue
        label = file_index.get_directory_label(images[0])
        directory_class = None if label.is_clean else label.name or _get_mask_class(path)
        legend = get_legend(path.parent)
        if legend and directory_class and legend.has_class(directory_class):
            legend = None  # The list names the directories, and the masks only locate.
        mask_files.append(_MaskFile(path, images[0], legend, directory_class))
    for legend in {id(item.legend): item.legend for item in mask_files}.values():
        annotation_set.classes += legend.names_by_index.values() if legend else []
    return mask_files


def _get_mask_class(path: Path) -> str | None:
    """The class in `masks/CLASS/NAME.png`."""
    is_class_directory = normalize_file_name(path.parent.parent.name) in MASK_DIRECTORIES
    return (
        path.parent.name if is_class_directory and is_descriptive_name(path.parent.name) else None
    )


def _scan_mask(mask_file: _MaskFile) -> _MaskContent | str:
    """The boxes in a mask, or why it cannot be read."""
    try:
        size, layers = read_mask_layers(mask_file.path, mask_file.legend)
    except MALFORMED_CONTENT_ERRORS as error:
        return describe_error(error, mask_file.path)
    boxes_by_key = {key: extract_mask_boxes(layer) for key, layer in layers.items()}
    if len(layers) > 1:
        return _MaskContent(size, boxes_by_key, extract_mask_boxes(reduce(or_, layers.values())))
    return _MaskContent(size, boxes_by_key, next(iter(boxes_by_key.values()), []))


def _list_unnamed_keys(mask_file: _MaskFile, content: _MaskContent) -> list[int | str]:
    names = mask_file.legend.names_by_index.values() if mask_file.legend else ()
    return [key for key in content.boxes_by_key if key not in names]


def _has_unlisted_values(mask_file: _MaskFile, content: _MaskContent) -> bool:
    has_several_classes = mask_file.legend and len(mask_file.legend.names_by_index) > 1
    return bool(has_several_classes and _list_unnamed_keys(mask_file, content))


def _has_class_values(contents: list[tuple[_MaskFile, _MaskContent]]) -> bool:
    """Whether the values that no legend names stand for different classes."""
    key_lists = [
        _list_unnamed_keys(mask_file, content)
        for mask_file, content in contents
        if not (mask_file.legend and len(mask_file.legend.names_by_index) == 1)
    ]
    keys = {key for key_list in key_lists for key in key_list}
    # Tools write a binary mask as 1 or as 255.
    is_binary = keys == {1, 255} and max(map(len, key_lists)) == 1
    return 1 < len(keys) <= MAX_LAYER_COUNT and BLENDED_LAYER not in keys and not is_binary


def _build_objects(
    mask_file: _MaskFile, content: _MaskContent, are_values_classes: bool
) -> list[LabelledObject]:
    legend = mask_file.legend
    default_label = mask_file.directory_class or UNNAMED_CLASS
    if legend and len(legend.names_by_index) == 1:
        (default_label,) = legend.names_by_index.values()
    unnamed_keys = [] if are_values_classes else _list_unnamed_keys(mask_file, content)
    keys_by_label = defaultdict(list)
    for key in content.boxes_by_key:
        keys_by_label[default_label if key in unnamed_keys else str(key)].append(key)
    objects = []
    for label, keys in keys_by_label.items():
        shape = MaskFileShape(mask_file.path, legend, tuple(keys))
        boxes = [box for key in keys for box in content.boxes_by_key[key]]
        if len(keys_by_label) == 1:
            boxes = content.union_boxes
        objects += [LabelledObject(label, box, shape) for box in boxes]
    return objects


def _validate_objects(
    objects: list[LabelledObject], label: DirectoryLabel, has_legend: bool
) -> None:
    if label.is_clean and objects:
        raise ValueError("the mask marks a defect, but its image is in a clean directory")
    if label.name and not (label.is_clean or objects or has_legend):
        raise ValueError(f"the mask is empty, but its image is filed under {label.name}")
