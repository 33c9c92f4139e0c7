"""The protocol of a label format, and what its reader collects before any image is opened."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable
from xml.etree.ElementTree import Element

from millsight.core.errors import DataError, ImageError
from millsight.core.records import Mask
from millsight.datasets.directory_names import is_clean_directory_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.shapes import LabelledObject
from millsight.datasets.text import read_json, read_lines, read_xml
from millsight.datasets.types import DatasetIssue, Split

MALFORMED_CONTENT_ERRORS = (
    DataError,
    ImageError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
)
"""What malformed content raises while a reader parses it."""
UNNAMED_CLASS = "defect"
# "source" is absent on purpose: it is the column of defects.csv, which holds predictions.
IMAGE_COLUMNS = "filename file image imagename imagepath imageid filepath path picture".split()
EMPTY_VALUES = frozenset({"", "nan", "na", "n/a", "null", "none"})

ObjectReader = Callable[[int, int], Sequence[LabelledObject]]
"""Returns an image's objects, given its width and height."""


class LabelFile:
    """A file that may hold labels. It is parsed once, however many formats examine it."""

    def __init__(self, path: Path, file_index: DatasetFileIndex) -> None:
        self.path = path
        self.suffix = path.suffix.lower()
        self._file_index = file_index

    @cached_property
    def images(self) -> list[Path]:
        """The closest images with this file's stem."""
        return self._file_index.find_images_by_stem(self.path, self.path.stem)

    @cached_property
    def json(self) -> Any:
        return read_json(self.path)

    @cached_property
    def xml(self) -> Element:
        return read_xml(self.path)

    @cached_property
    def lines(self) -> list[str]:
        return read_lines(self.path)


@dataclass(frozen=True, slots=True)
class ImageAnnotation:
    """The labels of one image, from the file `source`."""

    source: Path
    objects: Sequence[LabelledObject] | ObjectReader = ()
    """A function, where the coordinates depend on the image's size."""
    size: tuple[float, float] | None = None
    """The width and height that `source` states, if any."""
    split: Split | None = None
    tags: Sequence[str] = ()
    """Classes of the whole image. They count only if it has no objects."""


@dataclass(slots=True)
class AnnotationSet:
    """What one format's files say about a dataset."""

    format: str
    annotations: dict[Path, ImageAnnotation] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    """In the order in which the files declare them."""
    issues: list[DatasetIssue] = field(default_factory=list)
    rejected_images: set[Path] = field(default_factory=set)
    """Images that one of `issues` excludes."""

    def add(self, images: list[Path], annotation: ImageAnnotation, name: str) -> None:
        """Attach `annotation` to the only one of `images`, the matches of the reference `name`."""
        source = annotation.source
        if not images:
            self.add_note(source, f"no image found for {name}")
        elif len(images) > 1:
            self.reject(images, source, f"{name} could mean {' or '.join(map(str, images[:3]))}")
        elif (previous := self.annotations.get(images[0])) is None:
            self.annotations[images[0]] = annotation
        elif previous.source == source or previous.split == annotation.split:
            self.reject(images, source, f"{name} is also labelled in {previous.source}")
        elif previous.split and annotation.split:
            self.reject(images, source, f"{name} is also in the {previous.split} split")
        elif annotation.split:  # A file for one split says more than the file for all.
            self.annotations[images[0]] = annotation

    def add_note(self, source: Path, message: str) -> None:
        """Report `message` about the file `source`."""
        self.issues.append(DatasetIssue(source, "note", message))

    def reject(self, images: list[Path], source: Path, message: str) -> None:
        """Exclude `images` for the error `message` in the file `source`.

        With only part of an image's labels, a defect would be learnt as clean surface.
        """
        self.rejected_images.update(images)
        self.issues.append(DatasetIssue(source, "broken label", message, left_out=bool(images)))

    @contextmanager
    def catch_malformed(self, source: Path, images: list[Path], prefix: str = "") -> Iterator[None]:
        """Turn a parsing error in `source` into an issue of `images` that starts with `prefix`."""
        try:
            yield
        except MALFORMED_CONTENT_ERRORS as error:
            self.reject(images, source, prefix + describe_error(error, source))


class AnnotatedImage(NamedTuple):
    """An image's labels, to be written. Without `objects` the image is clean."""

    file_name: str
    width: int
    height: int
    objects: Sequence[tuple[str, Sequence[float]]]
    """The class and the x0, y0, x1, y1 box of each defect."""
    scores: Sequence[float] = ()
    """One for each object, where a model made the labels."""
    masks: Sequence[Mask | None] = ()
    """One for each object, where its outline is known."""


class LabelFormat(Protocol):
    """A module that reads one label format."""

    def detect_format(self, file: LabelFile) -> bool:
        """Return whether `file` is in this format. It may raise `DataError` for a damaged file."""

    def read_annotations(
        self, files: Iterable[LabelFile], file_index: DatasetFileIndex
    ) -> AnnotationSet:
        """Read the detected `files`, in one pass, for the images in `file_index`."""


@runtime_checkable
class LabelWriter(Protocol):
    """A format's module that also writes."""

    def write_annotations(
        self, images: Iterable[AnnotatedImage], class_names: Sequence[str], directory: Path
    ) -> None:
        """Write the labels of `images`, which lie in `directory`/images, with `class_names`."""


def read_each_file(
    format_name: str,
    files: Iterable[LabelFile],
    file_index: DatasetFileIndex,
    read_file: Callable[[AnnotationSet, LabelFile, DatasetFileIndex], None],
) -> AnnotationSet:
    """Return a set of `format_name`, to which `read_file` has added each of `files`.

    Each file labels many images of `file_index`. A malformed one becomes an issue.
    """
    annotation_set = AnnotationSet(format_name)
    for file in files:
        with annotation_set.catch_malformed(file.path, []):
            read_file(annotation_set, file, file_index)
    return annotation_set


def parse_class_name(value: object) -> str:
    """Return the class name in the JSON `value`, which may be a number, or null."""
    return "" if value is None else str(value)


def remove_clean_tags(tags: Iterable[str]) -> list[str]:
    """Return `tags` without those, such as `good`, that mean a clean surface."""
    return [tag for tag in tags if not is_clean_directory_name(tag.strip())]


def describe_error(error: Exception, source: Path) -> str:
    """Return the cause in `error`, raised while parsing `source`, without that path."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if isinstance(error, TypeError | AttributeError | IndexError):
        return f"a value has an unexpected type or length ({error})"
    return str(error).removeprefix(f"{source}: ")
