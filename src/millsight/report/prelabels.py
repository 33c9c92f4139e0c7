"""Predictions as a dataset that a labelling tool opens, to be corrected and trained on."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from millsight.core.records import Inspection
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.registry import WRITERS


def write_prelabels(
    format_name: str, inspections: Iterable[Inspection], classes: Sequence[str], directory: Path
) -> None:
    """Copy the images of `inspections` to `directory`, with their defects as labels.

    `format_name` is a key of `WRITERS`, and `classes` are the model's class names.
    """
    image_directory = directory / "images"
    image_directory.mkdir(parents=True)
    images = _copy_images(inspections, image_directory)
    WRITERS[format_name].write_annotations(images, classes, directory)


def _copy_images(inspections: Iterable[Inspection], directory: Path) -> Iterator[AnnotatedImage]:
    """Images sent to review are copied, but get no label: an empty one would call them clean."""
    use_counts: dict[str, int] = {}
    for record in inspections:
        if record.verdict == "error":
            continue
        source = Path(record.source)
        stem = source.stem
        while stem.casefold() in use_counts:
            use_counts[source.stem.casefold()] += 1
            stem = f"{source.stem}-{use_counts[source.stem.casefold()]}"
        use_counts[stem.casefold()] = 1
        shutil.copyfile(source, directory / (stem + source.suffix))
        if record.verdict != "review":
            yield AnnotatedImage(
                stem + source.suffix,
                record.width or 1,
                record.height or 1,
                objects=[(defect.label, defect.box) for defect in record.defects],
                scores=[defect.score for defect in record.defects],
            )
