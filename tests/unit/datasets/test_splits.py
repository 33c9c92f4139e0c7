from collections import Counter, defaultdict

from hypothesis import given
from hypothesis import strategies as st
from support.common import make_sample

from millsight.datasets.splits import split_samples

BOX = (0, 0, 1, 1)
TWO_CLASS_SAMPLES = [
    make_sample([BOX], "a" if index < 200 else "b", str(index)) for index in range(220)
]


def list_splits_by_group(samples):
    splits = defaultdict(set)
    for sample in samples:
        splits[sample.group].add(sample.split)
    return list(splits.values())


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", ""]), st.integers(0, 30)), min_size=1),
    st.integers(0, 99),
)
def test_split_samples_any_order_keeps_groups_whole(members, seed):
    samples = [
        make_sample([BOX] * len(label), label, str(index), f"g{group}")
        for index, (label, group) in enumerate(members)
    ]
    forward = split_samples(samples, seed, with_test_split=True)
    backward = split_samples(samples[::-1], seed, with_test_split=True)
    assert all(len(splits) == 1 for splits in list_splits_by_group(forward))
    assert {"train"} in list_splits_by_group(forward)
    assert [sample.split for sample in backward[::-1]] == [sample.split for sample in forward]


@given(st.lists(st.tuples(st.sampled_from(["train", "val", "test", None]), st.integers(0, 8))))
def test_split_samples_leaking_given_splits_leave_no_group_in_two(members):
    samples = [make_sample(group=f"g{group}", split=split) for split, group in members]
    result = split_samples(samples, seed=0)
    assert all(len(splits) == 1 for splits in list_splits_by_group(result))
    assert {sample.group for sample in result} == {sample.group for sample in samples}


def test_split_samples_validation_copy_of_training_set_is_cut_anew():
    samples = [
        make_sample(digest=str(index), split=split)
        for split in ("train", "val")
        for index in range(20)
    ]
    assert Counter(sample.split for sample in split_samples(samples, 0)) == {"train": 17, "val": 3}


def test_split_samples_rare_class_is_stratified():
    samples = split_samples(TWO_CLASS_SAMPLES, 0, with_test_split=True)
    counts = Counter((sample.labels[0], sample.split) for sample in samples)
    assert [counts["a", split] for split in ("train", "val", "test")] == [140, 30, 30]
    assert [counts["b", split] for split in ("train", "val", "test")] == [14, 3, 3]


def test_split_samples_other_seed_gives_other_split():
    first, second = ([s.split for s in split_samples(TWO_CLASS_SAMPLES, seed)] for seed in (0, 1))
    assert first != second
    assert set(first) == {"train", "val"}
