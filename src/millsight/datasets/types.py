"""A dataset, whichever format it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.class_names import normalize_class_name

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
IssueKind = Literal[
    "unlabelled", "broken label", "duplicate label", "picture", "leak", "weak data", "note"
]


@dataclass(frozen=True, slots=True)
class DatasetIssue:
    """A problem with the file `path`. `left_out` says whether an image is excluded for it."""

    path: Path
    kind: IssueKind
    message: str
    left_out: bool = False

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" + (" (left out)" if self.left_out else "")


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """A readable image with its labels. Without boxes it is known to be clean."""

    path: Path
    width: int
    height: int
    boxes: Array
    """Objects x 4: x0, y0, x1, y1 in pixels."""
    labels: tuple[str, ...]
    digest: str
    """Of the grey pixels, so it is the same for every lossless copy."""
    has_colour: bool = False
    split: Split | None = None
    group: str = ""
    """Shared by duplicates, and by the images of one part or coil."""
    mask: Callable[[], Array] | None = None
    """Reads which pixels are defective, where the labels say more than boxes."""
    is_image_level: bool = False
    """The label is the image's, and does not say where the defect is."""
    bit_depth: int | None = None
    """The estimated depth of a 16-bit image whose file states none."""
    class_masks: Callable[[], dict[str, Array]] | None = None
    """Reads the masks by normalised class name. `read_class_masks` works for every sample."""
    cached_pixels: Callable[[], Pixels] | None = None
    """Reads the decoded image from a `DecodedImageCache`."""

    def read_source(self) -> Path | Pixels:
        """Return the decoded image if it is cached, and otherwise its path."""
        return self.cached_pixels() if self.cached_pixels else self.path

    def read_defect_mask(self) -> Array:
        """Return the boolean height x width mask; the filled boxes if the labels have no mask."""
        if self.mask:
            return self.mask()
        return fill_boxes(np.zeros((self.height, self.width), bool), self.boxes)

    def read_class_masks(self) -> dict[str, Array]:
        """A boolean height x width mask for each label; filled boxes where there is no mask."""
        drawn_masks = self.class_masks() if self.class_masks else {}
        masks = {}
        for label in dict.fromkeys(self.labels):
            mask = drawn_masks.get(normalize_class_name(label))
            if mask is None:
                boxes = self.boxes[[name == label for name in self.labels]]
                mask = fill_boxes(np.zeros((self.height, self.width), bool), boxes)
                if self.mask:
                    mask &= self.mask()
            masks[label] = mask
        return masks


def fill_boxes(canvas: Array, boxes: Array) -> Array:
    """Set the pixels of `boxes`, at least one for each, in the boolean `canvas`, and return it."""
    for x0, y0, x1, y1 in boxes.round().clip(0).astype(int).tolist():
        canvas[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)] = True
    return canvas


@dataclass(frozen=True, slots=True)
class Dataset:
    root: Path
    format: str
    classes: list[str]
    samples: list[Sample]
    problems: list[DatasetIssue] = field(default_factory=list)


def find_bit_depth(samples: Sequence[Sample]) -> int | None:
    """Return the depth that holds all 16-bit `samples`, or None if there are none."""
    return max((sample.bit_depth for sample in samples if sample.bit_depth), default=None)


def filter_by_split(samples: Sequence[Sample], split: Split | None) -> list[Sample]:
    """Return the `samples` that are in `split`."""
    return [sample for sample in samples if sample.split == split]


def summarize_issues(issues: Sequence[DatasetIssue], max_examples: int = 3) -> list[str]:
    """Return lines with up to `max_examples` `issues` of each kind, and a count of the rest."""
    lines: list[str] = []
    for kind in dict.fromkeys(issue.kind for issue in issues):
        same_kind = [issue for issue in issues if issue.kind == kind]
        lines += map(str, same_kind[:max_examples])
        if remaining := same_kind[max_examples:]:
            left_out = sum(issue.left_out for issue in remaining)
            lines.append(
                f"... and {len(remaining)} more of the kind '{kind}', {left_out} of them left out"
            )
    return lines
