"""Boosted trees in NumPy, by the bit vectors of QuickScorer (Lucchese and others, 2015).

A split that sends a row to the right rules out the leaves on its left, and the row ends in the
first leaf that is not ruled out. What one input rules out in every tree is looked up at once,
so no tree is ever walked.
"""

from typing import NamedTuple

import numpy as np
import safetensors.numpy

from millsight.core.arrays import Array

MAX_LEAF_COUNT = 16
_ALL_LEAVES_MASK = np.uint16(2**MAX_LEAF_COUNT - 1)
# Rows x rounds in one batch, so that their bit vectors stay in the CPU's cache.
_TREES_PER_BATCH = 2**16
# The stored key of each field, in the fields' order.
_ENCODER_KEYS = ("fill", "coded", "values", "stand_ins")
_SPLIT_KEYS = ("column", "round", "input", "threshold", "empty_goes_left", "left_leaves")
_LEAVES_KEY = "leaves"


class FeatureEncoder(NamedTuple):
    """Imputation, plus a count and a shuffled-rank encoding of low-cardinality inputs."""

    fill_values: Array
    """(inputs,) what replaces an empty cell. NaN where the trees handle empty cells."""
    input_indices: Array
    """(V,) the input that each of `values` belongs to."""
    values: Array
    """(V,) the distinct training values, sorted within each input."""
    encoded_values: Array
    """(V, 2) the count and the rank of each of `values`. Any other value gets 0 for both."""

    def __call__(self, inputs: Array) -> Array:
        """Return the features: `inputs` (N, inputs), then two for each encoded input."""
        filled = np.where(np.isnan(inputs), self.fill_values, inputs)
        encodings = []
        for input_index in np.unique(self.input_indices):
            is_selected = self.input_indices == input_index
            values, column = self.values[is_selected], filled[:, input_index]
            indices = np.searchsorted(values, column).clip(max=len(values) - 1)
            is_known = values[indices] == column
            encodings.append(self.encoded_values[is_selected][indices] * is_known[:, None])
        return np.column_stack([filled, *encodings])


class TreeSplits(NamedTuple):
    """An entry for each split of each tree. A row goes left if its feature is <= `threshold`."""

    class_index: Array
    round_index: Array
    feature_index: Array
    threshold: Array
    empty_goes_left: Array
    left_leaves: Array
    """A bit for each leaf on the left of the split."""

    def select(self, mask: Array) -> "TreeSplits":
        """Return the splits where the boolean `mask` is true."""
        return TreeSplits(*(array[mask] for array in self))


def serialize_trees(encoder: FeatureEncoder, splits: TreeSplits, leaves: Array) -> bytes:
    """Return `encoder`, `splits` and `leaves` as safetensors, for `TreeEnsemble`.

    `leaves` is (classes, rounds, `MAX_LEAF_COUNT`), with each tree's leaves from left to right.
    """
    keys = (*_ENCODER_KEYS, *_SPLIT_KEYS, _LEAVES_KEY)
    arrays = map(np.ascontiguousarray, (*encoder, *splits, leaves))
    return safetensors.numpy.save(dict(zip(keys, arrays, strict=True)))


def deserialize_trees(content: bytes) -> tuple[FeatureEncoder, TreeSplits, Array]:
    """Return the arguments of the call to `serialize_trees` that gave `content`."""
    arrays = safetensors.numpy.load(content)
    encoder = FeatureEncoder(*(arrays[key] for key in _ENCODER_KEYS))
    return encoder, TreeSplits(*(arrays[key] for key in _SPLIT_KEYS)), arrays[_LEAVES_KEY]


class _LeafMaskTable(NamedTuple):
    """The leaves that one feature leaves reachable in the trees of one class."""

    feature_index: int
    row_by_bin: Array
    leaf_masks: Array
    """A row for each interval between thresholds, then for an empty cell; a column a round."""


class TreeEnsemble:
    """Boosted trees, loaded from the result of `serialize_trees`."""

    def __init__(self, content: bytes) -> None:
        self._encoder, splits, self._leaves = deserialize_trees(content)
        self._thresholds = {
            index: np.unique(splits.threshold[splits.feature_index == index])
            for index in np.unique(splits.feature_index).tolist()
        }
        self._tables_by_class = []
        for class_index in range(len(self._leaves)):
            class_splits = splits.select(splits.class_index == class_index)
            feature_indices = np.unique(class_splits.feature_index).tolist()
            tables = [self._build_mask_table(class_splits, index) for index in feature_indices]
            self._tables_by_class.append(tables)

    def _build_mask_table(self, class_splits: TreeSplits, feature_index: int) -> _LeafMaskTable:
        splits = class_splits.select(class_splits.feature_index == feature_index)
        thresholds, ranks = np.unique(splits.threshold, return_inverse=True)
        masks = np.full((len(thresholds) + 2, self._leaves.shape[1]), _ALL_LEAVES_MASK)
        np.bitwise_and.at(masks, (ranks + 1, splits.round_index), ~splits.left_leaves)
        np.bitwise_and.accumulate(masks[:-1], out=masks[:-1])
        empty_right = splits.select(~splits.empty_goes_left)
        np.bitwise_and.at(masks[-1], empty_right.round_index, ~empty_right.left_leaves)
        bin_rows = np.searchsorted(thresholds, self._thresholds[feature_index], "right")
        return _LeafMaskTable(feature_index, np.array([0, *bin_rows, len(masks) - 1]), masks)

    def __call__(self, inputs: Array) -> Array:
        """Return unnormalised class probabilities (N, classes) for `inputs` (N, inputs)."""
        features = self._encoder(inputs).T.copy()
        bins = {
            index: np.searchsorted(thresholds, features[index]) + np.isnan(features[index])
            for index, thresholds in self._thresholds.items()
        }
        class_count, round_count, _ = self._leaves.shape
        leaf_offsets = np.arange(round_count) * MAX_LEAF_COUNT - 1
        logits = np.empty((len(inputs), class_count))
        batch_size = max(_TREES_PER_BATCH // round_count, 1)
        for class_index, tables in enumerate(self._tables_by_class):
            rows_by_table = [table.row_by_bin[bins[table.feature_index]] for table in tables]
            for start in range(0, len(inputs), batch_size):
                batch = slice(start, start + batch_size)
                bits = np.full((len(logits[batch]), round_count), _ALL_LEAVES_MASK)
                for table, rows in zip(tables, rows_by_table, strict=True):
                    bits &= table.leaf_masks.take(rows[batch], axis=0)
                bits ^= bits - np.uint16(1)  # Sets all bits up to the first reachable leaf.
                leaf_indices = np.bitwise_count(bits) + leaf_offsets
                leaf_values = self._leaves[class_index].take(leaf_indices)
                logits[batch, class_index] = leaf_values.sum(axis=1)
        return np.exp(logits - logits.max(axis=1, keepdims=True))
