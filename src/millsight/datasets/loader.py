"""Recognising a dataset's format, and reading it into checked samples."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError
from millsight.core.parallel import ordered_map
from millsight.datasets.data_yaml import YAML_SUFFIXES, read_data_yaml
from millsight.datasets.decoded_images import DecodedImageCache
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import AnnotationSet, ImageAnnotation
from millsight.datasets.formats.registry import read_annotation_sets
from millsight.datasets.groups import assign_groups
from millsight.datasets.listed_splits import read_listed_splits
from millsight.datasets.sample_reading import SampleReading, read_sample
from millsight.datasets.types import Dataset, DatasetIssue

logger = logging.getLogger(__name__)

_MAX_LISTED_CAUSES = 5
_SUPPORTED_LAYOUTS = (
    "Pascal VOC, YOLO, COCO JSON, LabelMe, CVAT XML, Label Studio JSON, box CSV, Severstal CSV, "
    "a CSV of image and label, mask images, MVTec and a directory for each class"
)


def load_dataset(data: Path, cache: DecodedImageCache | None = None) -> Dataset:
    """Read the dataset in the directory `data`, or the one that the label file `data` describes.

    Each image is decoded to check it. `cache` keeps the pixels for `Sample.read_source`.
    """
    file_index = _index_files(data)
    annotation_sets, issues = read_annotation_sets(file_index)
    listed = read_listed_splits(file_index)
    annotations, unlabelled, format_name = _collect_annotations(file_index, annotation_sets)
    readings = list(ordered_map(lambda item: read_sample(*item, cache), annotations.items()))
    readings += _read_by_directory(unlabelled, readings, file_index, cache)
    position_by_image = {image: index for index, image in enumerate(file_index.images)}
    readings.sort(key=lambda item: position_by_image[item.sample.path] if item.sample else -1)
    issues += listed.issues

    declared = [name for annotation_set in annotation_sets for name in annotation_set.classes]
    spellings = {normalize_class_name(name): name.strip() for name in reversed(declared)}

    def get_spelling(name: str) -> str:
        return spellings.setdefault(normalize_class_name(name), name.strip())

    samples, features = [], []
    for reading in readings:
        issues += reading.issues
        if (sample := reading.sample) and reading.features:
            split = sample.split or listed.split_by_image.get(sample.path)
            split = split or file_index.get_split(sample.path)
            labels = tuple(map(get_spelling, sample.labels))
            samples.append(replace(sample, split=split, labels=labels))
            features.append(reading.features)
    if not samples:
        issues.sort(key=lambda issue: issue.kind == "unlabelled")
        causes = "".join(f"\n  {issue}" for issue in issues[:_MAX_LISTED_CAUSES])
        raise DataError(
            f"{data}: no image with a usable label. Millsight reads {_SUPPORTED_LAYOUTS}.{causes}\n"
            f'If the images have no labels yet, the next step is: millsight commission "{data}"'
        )
    if image_level_count := sum(sample.is_image_level for sample in samples):
        message = f"{image_level_count} images have a class but no box or mask"
        issues.append(DatasetIssue(file_index.root, "note", message))
    samples, group_issues = assign_groups(samples, features, file_index)
    used = {label for sample in samples for label in sample.labels}
    ordered = dict.fromkeys([*map(get_spelling, declared), *sorted(used)])
    classes = [name for name in ordered if name in used]
    logger.info("Read %d images from %s as %s", len(samples), data, format_name)
    return Dataset(file_index.root, format_name, classes, samples, issues + group_issues)


def _index_files(data: Path) -> DatasetFileIndex:
    if not data.exists():
        raise DataError(f"{data}: no such file or directory")
    if (
        data.suffix.lower() in YAML_SUFFIXES
        and data.is_file()
        and (content := read_data_yaml(data))
    ):
        file_index = DatasetFileIndex(content.find_dataset_root(), [data])
    else:
        file_index = DatasetFileIndex(data if data.is_dir() else data.parent)
    if file_index.images:
        return file_index
    if data.is_dir() and len(yaml_files := file_index.find_by_suffix(*YAML_SUFFIXES)) == 1:
        return _index_files(yaml_files[0])
    raise DataError(f"{file_index.root}: no images found; give the directory that holds them")


def _collect_annotations(
    file_index: DatasetFileIndex, annotation_sets: list[AnnotationSet]
) -> tuple[dict[Path, list[ImageAnnotation]], list[Path], str]:
    """Each labelled image's annotations, the other images, and the formats that come first."""
    annotations_by_image = {}
    unlabelled = []
    deciding_formats = set()
    for image in file_index.images:
        annotations: list[ImageAnnotation] = []
        is_rejected = False
        for annotation_set in annotation_sets:
            if image in annotation_set.rejected_images:
                is_rejected = True
            elif annotation := annotation_set.annotations.get(image):
                if not annotations:
                    deciding_formats.add(annotation_set.format)
                annotations.append(annotation)
        if is_rejected:
            continue
        if annotations:
            annotations_by_image[image] = annotations
        elif file_index.get_directory_label(image).is_clean:
            annotations_by_image[image] = [ImageAnnotation(image)]
        else:
            unlabelled.append(image)
    names = [item.format for item in annotation_sets if item.format in deciding_formats]
    return annotations_by_image, unlabelled, " and ".join(names) or "class folders"


def _read_by_directory(
    images: list[Path],
    labelled: list[SampleReading],
    file_index: DatasetFileIndex,
    cache: DecodedImageCache | None,
) -> Iterator[SampleReading]:
    """Give each of `images` its directory's class, if that is a class of the `labelled` ones.

    A directory that also holds clean images does not say that the others are defective.
    """
    samples = [reading.sample for reading in labelled if reading.sample]
    class_keys = {normalize_class_name(label) for sample in samples for label in sample.labels}
    mixed_directories = {sample.path.parent for sample in samples if not sample.labels}
    has_class_directories = (
        len({file_index.get_directory_label(image).name for image in file_index.images}) > 1
    )

    def read_image_label(image: Path) -> SampleReading:
        name = file_index.get_directory_label(image).name or ""
        is_class = has_class_directories and normalize_class_name(name) in class_keys
        if is_class and image.parent not in mixed_directories:
            return read_sample(image, [ImageAnnotation(image, tags=(name,))], cache)
        return SampleReading([DatasetIssue(image, "unlabelled", "has no label", left_out=True)])

    return ordered_map(read_image_label, images)
