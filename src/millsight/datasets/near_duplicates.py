"""Finding copies of an image that were re-encoded, resized, flipped, rotated or relit."""

import re
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.graph import label_connected_components
from millsight.datasets.types import Sample

_THUMBNAIL_SIDE = 32
_MAX_SUMMED_PIXELS = 2**24
_DCT_FREQUENCIES = np.arange(4, 16)
_CANDIDATE_COUNT = 2
_MIN_CANDIDATE_SIMILARITY = 0.6
_SEARCH_BATCH_SIZE = 512
_REFERENCE_COUNT = 7
# Of an image's typical distance to other images. Aligned parts are all alike, but are not copies.
_MAX_DISTANCE_RATIO = 0.15
# A larger set of matching images shows a repeated scene, not copies of one image.
_MAX_COPY_COUNT = 24
# Roboflow's `NAME_jpg.rf.HASH`, and the common suffixes of augmentation scripts.
_COPY_SUFFIX = re.compile(
    r"(_[a-z]{3,4})?\.rf\.\w+$"
    r"|([_ -]{1,3}(aug(mented)?|[hv]?flip(ped)?|rot(ated?)?(?=\d)|rotated|copy)(_?\d+)?)+$",
    re.IGNORECASE,
)


def compute_texture_signature(grey: Pixels) -> Array:
    """Return a 32 x 32 int8 pattern of the local brightness changes in `grey` (height x width).

    Row and column means are removed and the contrast is saturated, so that a strip edge or a
    lighting profile, which unrelated frames share, does not dominate the pattern.
    """
    thumbnail = _compute_cell_means(grey)
    thumbnail -= thumbnail.mean(axis=0)
    thumbnail -= thumbnail.mean(axis=1, keepdims=True)
    detail = thumbnail - cv2.blur(thumbnail, (5, 5))
    scale = 127 / (cv2.blur(abs(detail), (5, 5)) + 0.2)
    return np.asarray((detail * scale).clip(-127, 127), np.int8)


def _compute_cell_means(grey: Pixels) -> Array:
    step = int((grey.size / _MAX_SUMMED_PIXELS) ** 0.5) + 1
    grey = grey[::step, ::step]
    height, width = grey.shape
    is_divisible = height % _THUMBNAIL_SIDE == 0 and width % _THUMBNAIL_SIDE == 0
    if is_divisible or min(height, width) < 8 * _THUMBNAIL_SIDE:
        size = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)
        return np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), np.float32)
    # At a fractional scale, INTER_AREA is several times slower than an integral image.
    rows = np.linspace(0, height, _THUMBNAIL_SIDE + 1).round().astype(int)
    columns = np.linspace(0, width, _THUMBNAIL_SIDE + 1).round().astype(int)
    corners = cv2.integral(grey)[np.ix_(rows, columns)]
    sums = np.diff(np.diff(corners, axis=0), axis=1)
    return np.asarray(sums / np.outer(np.diff(rows), np.diff(columns)), np.float32)


def find_near_duplicates(samples: Sequence[Sample], signatures: Sequence[Array]) -> list[list[int]]:
    """Return lists of indices into `samples` that are copies of one image.

    Args:
        samples: The images. Two with no class in common are copies only if both are clean.
        signatures: The `compute_texture_signature` of each sample.
    """
    links = [
        (first, second)
        for first, second in [*_link_by_content(signatures), *_link_by_name(samples)]
        if _have_compatible_labels(samples[first], samples[second])
    ]
    members = defaultdict(list)
    for index, root_index in enumerate(label_connected_components(len(samples), links)):
        members[root_index].append(index)
    return [indices for indices in members.values() if 1 < len(indices) <= _MAX_COPY_COUNT]


def _have_compatible_labels(first: Sample, second: Sample) -> bool:
    return first.labels == second.labels or not set(first.labels).isdisjoint(second.labels)


def _link_by_name(samples: Sequence[Sample]) -> list[tuple[int, int]]:
    """Link each image whose name marks it as a copy to the others with its source's name."""
    indices_by_source = defaultdict(list)
    copy_sources = {}
    for index, sample in enumerate(samples):
        source_name, suffix_count = _COPY_SUFFIX.subn("", sample.path.stem)
        indices_by_source[source_name].append(index)
        if suffix_count:
            copy_sources[index] = source_name
    return [
        (index, other_index)
        for index, source_name in copy_sources.items()
        if len(indices_by_source[source_name]) <= _MAX_COPY_COUNT
        for other_index in indices_by_source[source_name]
    ]


def _link_by_content(signatures: Sequence[Array]) -> list[tuple[int, int]]:
    if len(signatures) < 2:
        return []
    patterns = np.array(signatures)
    pairs = _find_candidate_pairs(patterns)
    distances = _compute_distances(patterns, pairs)
    is_close = distances < _MAX_DISTANCE_RATIO
    links = []
    for (first, second), distance in zip(
        pairs[is_close].tolist(), distances[is_close], strict=True
    ):
        if distance < _MAX_DISTANCE_RATIO * _estimate_typical_distance(patterns, first, second):
            links.append((first, second))
    return links


def _estimate_typical_distance(patterns: Array, index: int, candidate_index: int) -> float:
    """The upper quartile of the distances from one image to others across the dataset."""
    references = np.linspace(0, len(patterns) - 1, _REFERENCE_COUNT).astype(int)
    references = np.setdiff1d(references, [index, candidate_index])
    if not len(references):
        return 1.0
    pairs = np.column_stack([np.full_like(references, index), references])
    return float(np.quantile(_compute_distances(patterns, pairs), 0.75))


def _find_candidate_pairs(patterns: Array) -> Array:
    """Pairs x 2 indices of nearest neighbours, by features that flips and rotations preserve."""
    positions = (np.arange(_THUMBNAIL_SIDE) + 0.5) * np.pi / _THUMBNAIL_SIDE
    basis = np.cos(np.outer(_DCT_FREQUENCIES, positions)).astype(np.float32)
    magnitudes = abs(basis @ patterns @ basis.T)
    rows, columns = np.triu_indices(len(basis))
    features = magnitudes[:, rows, columns] + magnitudes[:, columns, rows]
    features[:, rows == columns] /= np.sqrt(2)
    features = _normalize_items(features - features.mean(axis=1, keepdims=True))
    pairs = []
    for start in range(0, len(features), _SEARCH_BATCH_SIZE):
        batch = features[start : start + _SEARCH_BATCH_SIZE]
        similarities = batch @ features[start:].T
        batch_indices = np.arange(len(batch))
        similarities[np.tril_indices(len(batch))] = 0
        for _ in range(_CANDIDATE_COUNT):
            nearest = similarities.argmax(axis=1)
            is_similar = similarities[batch_indices, nearest] > _MIN_CANDIDATE_SIMILARITY
            pairs.append(start + np.column_stack([batch_indices, nearest])[is_similar])
            similarities[batch_indices, nearest] = 0
    return np.concatenate(pairs)


def _compute_distances(patterns: Array, pairs: Array) -> Array:
    """For each of `pairs`, 1 minus the best cosine similarity over all flips and quarter turns."""
    distances = np.ones(len(pairs), np.float32)
    for start in range(0, len(pairs), _SEARCH_BATCH_SIZE):
        batch = slice(start, start + _SEARCH_BATCH_SIZE)
        first, second = (_normalize_items(patterns[indices]) for indices in pairs[batch].T)
        for transposed in (second, second.swapaxes(1, 2).copy()):
            for mirrored in (transposed, transposed[..., ::-1].copy()):
                for variant in (mirrored, mirrored[:, ::-1]):
                    similarities = np.einsum("pij,pij->p", first, variant)
                    distances[batch] = np.minimum(distances[batch], 1 - similarities)
    return distances


def _normalize_items(values: Array) -> Array:
    """Scale each item along the first axis to unit length, as float32."""
    rows = values.reshape(len(values), -1).astype(np.float32)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
    return rows.reshape(values.shape)
