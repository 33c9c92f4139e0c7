"""Reviews as a COCO data set."""

import re
from collections.abc import Iterator

from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.groups import GROUPS_FILE, encode_groups_csv
from millsight.store.database import StoreConnection
from millsight.store.review_targets import TargetKind
from millsight.store.reviews import ReviewedImage, iterate_reviewed_images

_SUFFIXES_BY_SIGNATURE = {
    b"\xff\xd8": "jpg",
    b"\x89P": "png",
    b"BM": "bmp",
    b"P5": "pgm",
    b"P6": "ppm",
}
_MAX_SOURCE_NAME_BYTES = 120


def generate_dataset_files(connection: StoreConnection) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the content of each file of the data set."""
    annotated_images = []
    group_rows = []
    for image in iterate_reviewed_images(connection):
        name, target = build_file_name(image), image.target
        annotated_images.append(
            AnnotatedImage(
                name,
                target.width,
                target.height,
                objects=[(entry["label"], entry["box"]) for entry in image.objects],
                masks=[entry.get("mask") for entry in image.objects],
            )
        )
        # Crops of one coil overlap and repeat, so they must stay on one side of a split.
        group_rows.append((name, f"coil-{target.coil_id}" if target.coil_id else ""))
        yield f"images/{name}", image.content
    yield "annotations.json", encode_coco_json(annotated_images, "Reviewed at a Millsight station")
    yield GROUPS_FILE, encode_groups_csv(group_rows)


def build_file_name(image: ReviewedImage) -> str:
    """Return a unique, portable file name for `image` that ends with its upload's path."""
    stem = f"{image.key.kind}-{image.key.id}"
    if image.key.kind is TargetKind.IMAGE:
        # An upload's name is any text, so only its letters, digits and hyphens are used.
        words = re.findall(r"[\w-]+", re.sub(r"\.\w{3,4}$", "", image.target.name))
        source_name = "_".join(words).encode()[-_MAX_SOURCE_NAME_BYTES:].decode(errors="ignore")
        stem = f"{stem}-{source_name}".rstrip("-")
    return f"{stem}.{_SUFFIXES_BY_SIGNATURE.get(image.content[:2], 'tif')}"
