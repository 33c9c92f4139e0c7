"""Pascal VOC: one XML file for each image, with 1-based, inclusive corners."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.formats.base import AnnotationSet, ImageAnnotation, LabelFile
from millsight.datasets.formats.shapes import LabelledObject, build_box_object
from millsight.datasets.text import parse_number, parse_size


def detect_format(file: LabelFile) -> bool:
    """Return whether `file` is XML that is named like an image or holds an `<annotation>`."""
    return file.suffix == ".xml" and (bool(file.images) or file.xml.tag == "annotation")


def read_annotations(files: Iterable[LabelFile], file_index: DatasetFileIndex) -> AnnotationSet:
    """Read the Pascal VOC `files` for the images in `file_index`."""
    annotation_set = AnnotationSet("Pascal VOC")
    for file in files:
        # The file's own name decides: <filename> is often stale after images were renamed.
        images = file.images
        if not images:
            named = file_index.find_images_by_reference(
                file.xml.findtext("filename", ""), file.path
            )
            images = [path for path in named if not file_index.has_sidecar_file(path, ".xml")]
        with annotation_set.catch_malformed(file.path, images):
            root = file.xml
            if root.tag != "annotation":
                raise ValueError(f"<{root.tag}> is not a Pascal VOC annotation")
            objects = [_parse_object(element) for element in root.iter("object")]
            size = parse_size(root.findtext("size/width"), root.findtext("size/height"))
            annotation_set.add(images, ImageAnnotation(file.path, objects, size), file.path.stem)
    return annotation_set


def _parse_object(element: Element) -> LabelledObject:
    corners = (_get_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    x0, y0, x1, y1 = map(parse_number, corners)
    # CVAT writes a rotated box as the upright one with this attribute.
    degrees = parse_number(element.findtext("attributes/attribute[name='rotation']/value") or 0)
    return build_box_object(_get_text(element, "name"), (x0 - 1, y0 - 1, x1, y1), degrees)


def _get_text(element: Element, tag: str) -> str:
    if text := element.findtext(tag, "").strip():
        return text
    raise ValueError(f"an object has no <{tag}>")
