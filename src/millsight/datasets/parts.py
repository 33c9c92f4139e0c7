"""Inferring which images show one part or coil, where no `groups.csv` says so.

A model validated on images of the parts that it was trained on raises too many false alarms on
new parts, so the split has to keep such images together.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.datasets.types import Sample

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_MAX_PART_IMAGES = 32
# A set of images with more than this fraction of their class is the class itself, not a part.
_MAX_CLASS_FRACTION = 0.25
_MIN_NAMED_PARTS, _MIN_NAMED_FRACTION = 4, 0.25
_MIN_SEQUENCE_IMAGES = 24
# Neighbours are similar if they are closer than this fraction of all pairs, and a sequence has
# parts if so many more of its neighbours are similar.
_SIMILAR_PAIR_QUANTILE, _MIN_SIMILAR_NEIGHBOUR_FRACTION = 0.25, 0.55
_MIN_PARTS_IN_SEQUENCE = 6
_MAX_COMPARED_OFFSETS = 32
_APPEARANCE_SAMPLES = 48
_PROFILE_BINS = 4


def compute_appearance_features(grey: Pixels) -> Array:
    """Return features of `grey` that one part's images share: brightness, contrast and grain."""
    height, width = grey.shape
    rows, columns = (slice(None, None, side // _APPEARANCE_SAMPLES + 1) for side in grey.shape)
    sampled = grey[rows, columns].astype(np.float32)
    shifted = grey[min(1, height - 1) :, min(1, width - 1) :][rows, columns].astype(np.float32)
    grain = cv2.norm(sampled[: len(shifted), : shifted.shape[1]], shifted, cv2.NORM_L1)
    cells = cv2.resize(sampled, (_PROFILE_BINS, 1), interpolation=cv2.INTER_AREA)
    return np.array([*cells[0], cv2.meanStdDev(sampled)[1].item(), grain / shifted.size])


def infer_parts(samples: Sequence[Sample], appearances: Sequence[Array]) -> list[list[int]]:
    """Return lists of indices into `samples`, which are in natural file order, that show one part.

    `appearances` holds the `compute_appearance_features` of each sample.
    """
    classes = [(sample.split, frozenset(sample.labels)) for sample in samples]
    class_sizes = Counter(classes)
    series = defaultdict(list)
    for index, sample in enumerate(samples):
        series[sample.split, _get_series_name(sample.path)].append(index)
    named_parts, parts = [], []
    for indices in series.values():
        dominant_class, count = Counter(classes[index] for index in indices).most_common(1)[0]
        if (
            len(indices) <= _MAX_PART_IMAGES
            and count <= _MAX_CLASS_FRACTION * class_sizes[dominant_class]
        ):
            named_parts.append(indices)
        elif len(indices) >= _MIN_SEQUENCE_IMAGES:
            starts = _find_part_starts(np.array([appearances[i] for i in indices]))
            parts += [part.tolist() for part in np.split(np.array(indices), starts)]
    # Among arbitrary names, such as hashes, a few fall into one series by chance.
    sizes = [len(part) for part in named_parts if len(part) > 1]
    if len(sizes) >= _MIN_NAMED_PARTS and sum(sizes) >= _MIN_NAMED_FRACTION * len(samples):
        parts += named_parts
    return [part for part in parts if len(part) > 1]


def _get_series_name(path: Path) -> str:
    """The name without its last number. If that holds no other number, with its directory."""
    name = _LAST_NUMBER.sub("#", path.stem)
    return name if _LAST_NUMBER.search(name) else f"{path.parent}/{name}"


def _find_part_starts(appearances: Array) -> list[int]:
    """The indices, after 0, at which a new part starts in a numbered sequence of images."""
    count = len(appearances)
    ranks = np.column_stack([np.sort(column).searchsorted(column) for column in appearances.T])
    offsets = np.unique(np.linspace(count // 8, count // 2, _MAX_COMPARED_OFFSETS).astype(int))
    pair_distances = [abs(ranks - np.roll(ranks, offset, axis=0)).sum(axis=1) for offset in offsets]
    max_distance = np.quantile(pair_distances, _SIMILAR_PAIR_QUANTILE)
    is_similar = abs(np.diff(ranks, axis=0)).sum(axis=1) < max_distance
    if is_similar.mean() < _MIN_SIMILAR_NEIGHBOUR_FRACTION:
        return list(range(1, count))
    max_length = min(_MAX_PART_IMAGES, count // _MIN_PARTS_IN_SEQUENCE)
    starts = [0]
    for index, continues in enumerate(is_similar.tolist(), 1):
        if not continues or index - starts[-1] >= max_length:
            starts.append(index)
    return starts[1:]
