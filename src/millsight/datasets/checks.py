"""Finding data that is readable, but too weak to train a reliable model on."""

import re
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np

from millsight.core.boxes import compute_box_sizes
from millsight.core.class_names import normalize_class_name
from millsight.datasets.types import Dataset, DatasetIssue

_MIN_CLEAN_IMAGE_COUNT = 20
_MIN_CLASS_GROUP_COUNT = 10
# In pixels of the model's input, for a box's longer side.
_MIN_DEFECT_SIZE = 4
_MAX_SMALL_FRACTION = 0.1
_MIN_MISSPELT_LENGTH = 5
_MIN_NAME_SIMILARITY = 0.8
_MAX_COMPARED_CLASSES = 300


def find_weak_data(dataset: Dataset, scale: float = 1.0) -> list[DatasetIssue]:
    """Return the weaknesses of `dataset`, each with its remedy.

    `scale` is the factor by which training will resize the images.
    """
    messages = [
        *_check_clean_images(dataset),
        *_check_class_sizes(dataset),
        *_check_spellings(dataset.classes),
        *_check_defect_sizes(dataset, scale),
    ]
    return [DatasetIssue(dataset.root, "weak data", message) for message in messages]


def _check_clean_images(dataset: Dataset) -> list[str]:
    clean_count = sum(not sample.labels for sample in dataset.samples)
    if clean_count >= _MIN_CLEAN_IMAGE_COUNT:
        return []
    finding = f"only {clean_count} images are clean" if clean_count else "no image is clean"
    return [
        f"{finding}, so false alarms can be neither measured nor limited. Add at least "
        f"{_MIN_CLEAN_IMAGE_COUNT}, better some hundreds, in a directory called good"
    ]


def _check_class_sizes(dataset: Dataset) -> list[str]:
    groups_by_class = defaultdict(set)
    image_counts: Counter[str] = Counter()
    for sample in dataset.samples:
        for label in set(sample.labels):
            groups_by_class[label].add(sample.group)
            image_counts[label] += 1
    messages = []
    for name in dataset.classes:
        group_count = len(groups_by_class[name])
        if group_count < _MIN_CLASS_GROUP_COUNT:
            amount = f"{image_counts[name]} image{'s' * (image_counts[name] > 1)}"
            if group_count < image_counts[name]:
                amount += f", from {group_count} parts or coils"
            messages.append(
                f"the class {name} has only {amount}: too few to learn and to validate. Label at "
                f"least {_MIN_CLASS_GROUP_COUNT} separate examples, or merge it with another class"
            )
    return messages


def _check_spellings(class_names: list[str]) -> list[str]:
    return [
        f"the classes {first} and {second} look like two spellings of one name. "
        "If they are, rename one of them in the labels"
        for first, second in combinations(class_names[:_MAX_COMPARED_CLASSES], 2)
        if _are_spelling_variants(first, second)
    ]


def _are_spelling_variants(first_name: str, second_name: str) -> bool:
    first_words = re.findall(r"[^\W\d]+|\d+", normalize_class_name(first_name))
    second_words = re.findall(r"[^\W\d]+|\d+", normalize_class_name(second_name))
    if first_words and "".join(first_words) == "".join(second_words):
        return True
    if len(first_words) != len(second_words):
        return False
    # Only one word may differ, and not by its number: `type a` and `grade 12` are names apart.
    differences = [
        pair for pair in zip(first_words, second_words, strict=True) if pair[0] != pair[1]
    ]
    if len(differences) != 1:
        return False
    shorter, longer = sorted(differences[0], key=len)
    if not shorter.isalpha():
        return False
    if longer in (f"{shorter}s", f"{shorter}es"):
        return True
    is_similar = SequenceMatcher(None, shorter, longer).ratio() >= _MIN_NAME_SIMILARITY
    return len(longer) >= _MIN_MISSPELT_LENGTH and is_similar


def _check_defect_sizes(dataset: Dataset, scale: float) -> list[str]:
    sizes_by_class = defaultdict(list)
    for sample in dataset.samples:
        longer_sides = compute_box_sizes(sample.boxes).max(axis=1).tolist()
        for label, size in zip(sample.labels, longer_sides, strict=True):
            sizes_by_class[label].append(size)
    messages = []
    for name in dataset.classes:
        sizes = np.array(sizes_by_class[name])
        small_sizes = sizes[sizes * scale < _MIN_DEFECT_SIZE]
        if len(small_sizes) > _MAX_SMALL_FRACTION * len(sizes):
            required_scale = np.ceil(10 * _MIN_DEFECT_SIZE / np.median(small_sizes)) / 10
            remedy = "Use a camera with a higher resolution"
            if required_scale <= 1:
                remedy = f"Train with --scale {required_scale:g}"
            messages.append(
                f"{len(small_sizes)} of the {len(sizes)} defects of the class {name} are under "
                f"{_MIN_DEFECT_SIZE} pixels long at the scale {scale:g}: too small to detect. "
                + remedy
            )
    return messages
