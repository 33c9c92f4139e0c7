import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from millsight.tabular.folds import assign_stratified_group_folds, subsample_stratified

CLASS_BY_GROUP = st.lists(st.integers(0, 3), min_size=1, max_size=40)


def assign_folds(class_by_group, fold_count, group_size):
    targets = np.repeat(class_by_group, group_size)
    groups = np.repeat(np.arange(len(class_by_group)), group_size)
    rng = np.random.default_rng(0)
    return targets, assign_stratified_group_folds(targets, groups, fold_count, rng)


@given(CLASS_BY_GROUP, st.integers(2, 6), st.integers(1, 3))
def test_assign_folds_keeps_groups_whole_and_fills_every_fold(class_by_group, fold_count, size):
    _, folds = assign_folds(class_by_group, fold_count, size)
    assert (folds.reshape(-1, size) == folds[::size, None]).all()
    assert len(set(folds)) == min(fold_count, len(class_by_group))


def test_assign_folds_spreads_each_class_evenly():
    targets, folds = assign_folds([0] * 23 + [1] * 11 + [2] * 5, 5, 3)
    assert [np.ptp(np.bincount(folds[targets == target])) for target in range(3)] == [3, 3, 0]


def test_subsample_stratified_keeps_proportions_and_rare_classes():
    targets = np.repeat([0, 1, 2], [800, 198, 2])
    rows = subsample_stratified(targets, 100, np.random.default_rng(0))
    assert np.bincount(targets[rows]).tolist() == [80, 20, 2]
