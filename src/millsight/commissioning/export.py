"""The labelled frames as an ordinary data set: COCO JSON, with a directory for each split."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from millsight.commissioning.state import CommissioningState, RoundFrame
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.groups import GROUPS_FILE, encode_groups_csv
from millsight.datasets.types import SPLITS, Split

_MAX_STEM_LENGTH = 60


def generate_dataset_files(
    state: CommissioningState, copy_directory: Path, splits: Sequence[Split] = SPLITS
) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each file for the labelled frames in `splits`.

    `copy_directory` holds the frames of `state`.
    """
    class_names = [entry.name for entry in state.classes]
    group_rows = []
    for split in splits:
        images = []
        for frame in state.iterate_labelled(split):
            name, objects = _build_file_name(frame), frame.list_objects()
            images.append(
                AnnotatedImage(
                    name,
                    frame.width,
                    frame.height,
                    objects=[(label, region.box) for label, region in objects],
                    masks=[region.mask for _, region in objects],
                )
            )
            group_rows.append((name, f"{split}-{frame.group}"))
            yield f"{split}/images/{name}", (copy_directory / frame.file_name).read_bytes()
        if images:
            content = encode_coco_json(images, "Labelled while commissioning a line", class_names)
            yield f"{split}/annotations.json", content
    yield GROUPS_FILE, encode_groups_csv(group_rows)


def _build_file_name(frame: RoundFrame) -> str:
    """Return a unique, portable name that begins with the frame's own."""
    words = re.findall(r"[\w-]+", str(PurePosixPath(frame.name).with_suffix("")))
    return f"{'_'.join(words)[-_MAX_STEM_LENGTH:].lstrip('-')}-{frame.file_name}".lstrip("-")
