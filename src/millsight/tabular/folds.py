"""Stratified folds and subsamples of rows."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from millsight.core.arrays import Array

# scikit-learn assigns groups one at a time in Python, so more are first merged at random.
_MAX_GROUP_COUNT = 500
_MIN_SAMPLED_ROWS_PER_CLASS = 5


def assign_stratified_group_folds(
    targets: Array, groups: Array, fold_count: int, rng: np.random.Generator
) -> Array:
    """Return each row's fold index, stratified by class and with each group in one fold.

    Args:
        targets: (N,) class indices.
        groups: (N,) group ids.
        fold_count: The number of folds. There are fewer if there are fewer groups.
        rng: Shuffles the groups.
    """
    group_ids, group_indices = np.unique(groups, return_inverse=True)
    fold_count = min(fold_count, len(group_ids))
    folds = np.zeros(len(targets), int)
    if fold_count < 2:
        return folds
    if np.bincount(targets).max() < fold_count:  # scikit-learn refuses to stratify these.
        targets = np.zeros_like(targets)
    shuffled_groups = (rng.permutation(len(group_ids)) % _MAX_GROUP_COUNT)[group_indices]
    with warnings.catch_warnings():
        # The data check has already named the rare classes.
        warnings.filterwarnings("ignore", "The least populated class")
        splits = StratifiedGroupKFold(fold_count).split(targets, targets, shuffled_groups)
        for fold, (_, held_out_rows) in enumerate(splits):
            folds[held_out_rows] = fold
    return folds


def subsample_stratified(targets: Array, max_count: int, rng: np.random.Generator) -> Array:
    """Return about `max_count` sorted indices of `targets`, drawn by `rng` from every class."""
    fraction = min(max_count / len(targets), 1)
    selected = []
    for target in np.unique(targets):
        rows = np.flatnonzero(targets == target)
        row_count = max(round(fraction * len(rows)), _MIN_SAMPLED_ROWS_PER_CLASS)
        selected.append(rng.permutation(rows)[:row_count])
    return np.sort(np.concatenate(selected))
