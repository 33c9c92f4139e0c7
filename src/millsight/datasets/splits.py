"""Seeded, stratified splits that keep each group on one side."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import replace

from millsight.datasets.types import Sample, Split

HELD_OUT_FRACTION = 0.15


def split_samples(samples: list[Sample], seed: int, with_test_split: bool = False) -> list[Sample]:
    """Return `samples`, each with a split, without those that `find_leaked_samples` finds.

    Args:
        samples: Their own splits stay, and the missing splits are cut from the training images.
        seed: Decides which groups are held out.
        with_test_split: Whether a test split is needed, beside the validation split.
    """
    leaked = find_leaked_samples(samples)
    samples = [sample for sample in samples if sample not in leaked]
    present = {sample.split for sample in samples}
    requested: list[Split] = ["val", "test"] if with_test_split else ["val"]
    missing = [split for split in requested if split not in present]
    held_out = {s.group: s.split for s in samples if s.split in ("val", "test")}
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.split == "train" or (sample.split is None and sample.group not in held_out):
            groups[sample.group].append(sample)

    assigned_splits: dict[str, Split] = {}
    for stratum in _stratify_groups(groups):
        # Ordered by content, so the split does not depend on file names or on other classes.
        stratum.sort(key=lambda group: hashlib.sha256(f"{seed} {group}".encode()).digest())
        target = HELD_OUT_FRACTION * sum(len(groups[group]) for group in stratum)
        for split in missing:
            assigned_count = 0
            for group in list(stratum):
                size = len(groups[group])
                if len(stratum) > 1 and assigned_count + size / 2 <= target:
                    assigned_splits[group], assigned_count = split, assigned_count + size
                    stratum.remove(group)
            if not assigned_count and len(stratum) > 1:
                smallest = min(stratum, key=lambda group: len(groups[group]))
                assigned_splits[smallest] = split
                stratum.remove(smallest)

    def get_split(sample: Sample) -> Split:
        if sample.split in ("val", "test"):
            return sample.split
        return (
            assigned_splits.get(sample.group)
            or sample.split
            or held_out.get(sample.group)
            or "train"
        )

    return [replace(sample, split=get_split(sample)) for sample in samples]


def find_leaked_samples(samples: list[Sample]) -> set[Sample]:
    """Return the `samples` to drop so that no group lies in two of their given splits.

    The copy in the split that the model learns more from is dropped. If that would remove most
    of the split, the other copy is dropped.
    """
    leaked: set[Sample] = set()
    for fitted_splits, held_out_splits in (({"train"}, {"val", "test"}), ({"val"}, {"test"})):
        fitted = [s for s in samples if s.split in fitted_splits and s not in leaked]
        held_out = [s for s in samples if s.split in held_out_splits and s not in leaked]
        shared_groups = {sample.group for sample in fitted} & {sample.group for sample in held_out}
        dropped = [sample for sample in fitted if sample.group in shared_groups]
        if 2 * len(dropped) > len(fitted):
            dropped = [sample for sample in held_out if sample.group in shared_groups]
        leaked.update(dropped)
    return leaked


def _stratify_groups(groups: dict[str, list[Sample]]) -> list[list[str]]:
    """Groups by their rarest class, so that a rare class reaches every split."""
    classes = {
        group: {label for sample in members for label in sample.labels}
        for group, members in groups.items()
    }
    frequency = Counter(label for labels in classes.values() for label in labels)
    strata = defaultdict(list)
    for group, labels in classes.items():
        strata[min(labels, key=lambda label: (frequency[label], label), default="")].append(group)
    return list(strata.values())
