"""The label formats, and reading a dataset's files with them."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from millsight.core.errors import DataError
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats import (
    box_csv,
    coco,
    cvat,
    label_csv,
    label_studio,
    labelme,
    mask_images,
    severstal,
    voc,
    yolo,
)
from millsight.datasets.formats.base import (
    AnnotationSet,
    LabelFile,
    LabelFormat,
    LabelWriter,
    describe_error,
)
from millsight.datasets.formats.class_directories import read_class_directories
from millsight.datasets.text import TABLE_SUFFIXES
from millsight.datasets.types import DatasetIssue, IssueKind

# A file goes to the first format that detects it.
FORMATS: dict[str, LabelFormat] = {
    "cvat": cvat,
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "label-studio": label_studio,
    "severstal": severstal,
    "csv": box_csv,
    "label-csv": label_csv,
    "masks": mask_images,
}
WRITERS = {name: module for name, module in FORMATS.items() if isinstance(module, LabelWriter)}

_STRUCTURED_SUFFIXES = (".xml", ".json")
_OTHER_TABLES = ("groups.csv", "sample_submission.csv")


def read_annotation_sets(
    file_index: DatasetFileIndex,
) -> tuple[list[AnnotationSet], list[DatasetIssue]]:
    """Read the labels in `file_index`.

    Returns:
        The sets that label or reject an image, the largest first, and the issues of all files.
        Directory names count as classes only if no label file, even a damaged one, is present.
    """
    files_by_format, unknown_files, issues = _detect_formats(file_index)
    annotation_sets = [
        FORMATS[name].read_annotations(_drain_queue(files), file_index)
        for name, files in files_by_format.items()
        if files
    ]
    annotation_sets.sort(key=lambda annotation_set: -len(annotation_set.annotations))
    # Cameras save metadata under an image's name, in files that only look like broken labels.
    labelled = {image for item in annotation_sets for image in item.annotations}
    annotation_sets = [
        item
        for item in annotation_sets
        if item.annotations or not (item.rejected_images and item.rejected_images <= labelled)
    ]
    for annotation_set in annotation_sets:
        issues += annotation_set.issues
    annotation_sets = [item for item in annotation_sets if item.annotations or item.rejected_images]
    has_label_files = annotation_sets or any(issue.kind == "broken label" for issue in issues)
    for path in unknown_files:
        if path.suffix.lower() in TABLE_SUFFIXES:
            message = "not read as labels: it has no header of a label, box or Severstal table"
            issues.append(DatasetIssue(path, "note", message))
        elif path.suffix.lower() in _STRUCTURED_SUFFIXES and not has_label_files:
            message = "not read as labels: its content is in none of the supported formats"
            issues.append(DatasetIssue(path, "note", message))
    if not has_label_files:
        annotation_sets = [read_class_directories(file_index)]
        issues += annotation_sets[0].issues
    return annotation_sets, list(dict.fromkeys(issues))


def _detect_formats(
    file_index: DatasetFileIndex,
) -> tuple[dict[str, deque[LabelFile]], list[Path], list[DatasetIssue]]:
    """The files of each format, those of none, and the issues of those that cannot be parsed."""
    files_by_format: dict[str, deque[LabelFile]] = {name: deque() for name in FORMATS}
    unknown_files, issues = [], []
    for path in file_index.label_candidates:
        if path.name.lower() in _OTHER_TABLES:
            continue
        file = LabelFile(path, file_index)
        try:
            name = next((name for name in FORMATS if FORMATS[name].detect_format(file)), None)
        except DataError as error:
            kind: IssueKind = "broken label" if file.suffix in _STRUCTURED_SUFFIXES else "note"
            issues.append(DatasetIssue(path, kind, describe_error(error, path)))
            continue
        if name:
            files_by_format[name].append(file)
        else:
            unknown_files.append(path)
    return files_by_format, unknown_files, issues


def _drain_queue(files: deque[LabelFile]) -> Iterator[LabelFile]:
    """Release each file's parsed content after use: LabelMe files embed their images."""
    while files:
        yield files.popleft()
