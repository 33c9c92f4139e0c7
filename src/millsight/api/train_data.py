"""The labelled images of a training: their splits, their classes and the method they suit."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from millsight.api.train_options import TrainOptions
from millsight.api.weak_data import find_weaknesses
from millsight.core.arrays import Pixels
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError
from millsight.core.parallel import ordered_map
from millsight.core.progress import Progress
from millsight.datasets.decoded_images import DecodedImageCache
from millsight.datasets.directory_names import parse_split_name
from millsight.datasets.formats import label_csv
from millsight.datasets.loader import load_dataset
from millsight.datasets.splits import split_samples
from millsight.datasets.types import (
    SPLITS,
    Dataset,
    DatasetIssue,
    Sample,
    filter_by_split,
    find_bit_depth,
    summarize_issues,
)
from millsight.evaluation.thresholds import DEFAULT_THRESHOLD
from millsight.methods.registry import get_method_task
from millsight.runtime.bundle import Bundle
from millsight.runtime.image_source import decode_source
from millsight.runtime.manifest import DefectClass
from millsight.runtime.metal.calibration import fit_metal_config
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.model import mark_harmless_classes

_MIN_DEFECTIVE_FOR_SUPERVISED = 50
_MIN_CLEAN_FOR_SEGMENTER = 20
_MIN_DEFECTIVE_GROUPS = 50
_MIN_DEFECTIVE_IMAGES = 150
_DETECTOR_SETTINGS = {"backbone", "width", "size"}
_CLASSIFIER_SETTINGS = {"backbone", "size", "crops"}
_MIN_LOCATED_FRACTION = 0.9
_MAX_METAL_FIT_FRAMES = 1000
_MAX_CLEAN_METAL_FIT_PIXELS = 400_000_000
_MAX_DEFECTIVE_METAL_FIT_PIXELS = 150_000_000


@dataclass(frozen=True)
class TrainingData:
    """The samples of all `sources`, each assigned to a split."""

    sources: list[Path]
    samples: list[Sample]
    class_names: list[str]
    """The classes that occur outside the test split, as first spelt."""
    issues: list[DatasetIssue]
    has_label_table: bool = False

    @property
    def source_names(self) -> list[str]:
        """Enough to recognise each source, without putting this PC's paths in the bundle."""
        paths = [source.resolve() for source in self.sources]
        return [
            f"{path.parent.name}/{path.name}" if parse_split_name(path.name) else path.name
            for path in paths
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the images, their splits and their labels."""
        content = [
            (sample.digest, sample.split, sample.labels, sample.boxes.tolist())
            for sample in self.samples
        ]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def load_training_data(
    sources: list[Path],
    options: TrainOptions,
    progress: Progress,
    cache: DecodedImageCache | None = None,
) -> TrainingData:
    """Load the data sets `sources`, split them by `options`, and describe each to `progress`.

    `cache` keeps the decoded images.
    """
    samples: list[Sample] = []
    name_by_key: dict[str, str] = {}
    issues: list[DatasetIssue] = []
    has_label_table = False
    for source in sources:
        dataset = load_dataset(source, cache)
        has_label_table |= label_csv.FORMAT_NAME in dataset.format
        source_samples = dataset.samples
        if options.resplit:
            source_samples = [replace(sample, split=None) for sample in source_samples]
        source_samples = split_samples(source_samples, options.seed, options.holds_out_test_split)
        progress.say(f"{source}: {dataset.format}; {_describe_splits(source_samples)}.")
        for line in summarize_issues(dataset.problems):
            progress.say(f"  {line}")
        samples += source_samples
        issues += dataset.problems
        for name in dataset.classes:
            name_by_key.setdefault(normalize_class_name(name), name)

    if not filter_by_split(samples, "val"):
        raise DataError(
            f"{', '.join(map(str, sources))}: too few different images, or groups, to hold any "
            "out for validation"
        )
    used_keys = {
        normalize_class_name(label)
        for sample in samples
        if sample.split != "test"
        for label in sample.labels
    }
    class_names = [name for key, name in name_by_key.items() if key in used_keys]
    # One source may supply what another lacks, such as clean images.
    weaknesses = find_weaknesses(_merge_datasets(sources[0], samples, name_by_key), options.scale)
    for issue in weaknesses:
        progress.say(f"  {issue.message}")
    return TrainingData(sources, samples, class_names, issues + weaknesses, has_label_table)


def _merge_datasets(root: Path, samples: list[Sample], name_by_key: dict[str, str]) -> Dataset:
    """Return `samples` as one data set, with each class spelt as in `name_by_key`."""

    def respell_labels(sample: Sample) -> Sample:
        labels = tuple(name_by_key[normalize_class_name(label)] for label in sample.labels)
        return sample if labels == sample.labels else replace(sample, labels=labels)

    return Dataset(root, "merged", list(name_by_key.values()), list(map(respell_labels, samples)))


def _describe_splits(samples: list[Sample]) -> str:
    counts = ", ".join(f"{len(filter_by_split(samples, split))} {split}" for split in SPLITS)
    clean_count = sum(not sample.labels for sample in samples)
    return f"images: {counts}; {clean_count} are clean"


def select_method(
    samples: list[Sample], settings: Mapping[str, Any], has_label_table: bool = False
) -> tuple[str, str]:
    """Return the method that suits `samples` and `settings`, and a clause that says why.

    `has_label_table` says that image-level labels come from a table, and not from directories.
    """
    usable = [sample for sample in samples if sample.split != "test"]
    defective = [sample for sample in usable if sample.labels]
    if len(defective) < min(len(usable), _MIN_DEFECTIVE_FOR_SUPERVISED):
        return "anomaly", f", since there are clean images and {len(defective)} defective ones"
    located = [sample for sample in defective if not sample.is_image_level]
    class_keys = {normalize_class_name(label) for sample in defective for label in sample.labels}
    # Multiple-instance learning finds a class by contrast with images that lack it.
    has_contrast = len(defective) < len(usable) or (has_label_table and len(class_keys) > 1)
    if not located and settings.keys() & _CLASSIFIER_SETTINGS:
        return "classifier", ", since the labels name whole images and the settings are its own"
    if not located and not has_contrast:
        return "classifier", ", since the labels name whole images and none is clean"
    located_keys = {normalize_class_name(label) for sample in located for label in sample.labels}
    if len(located) < _MIN_LOCATED_FRACTION * len(defective) or located_keys != class_keys:
        return "segmenter", ", since it learns to locate defects from image-level labels"
    has_masks = 2 * sum(bool(sample.mask) for sample in defective) > len(defective)
    has_clean = len(usable) - len(defective) >= _MIN_CLEAN_FOR_SEGMENTER
    # From few independent defects, a pretrained backbone generalises better than random weights.
    group_count = len({sample.group for sample in defective})
    has_variety = group_count >= _MIN_DEFECTIVE_GROUPS or len(defective) >= _MIN_DEFECTIVE_IMAGES
    if has_masks and has_clean and has_variety and not settings.keys() & _DETECTOR_SETTINGS:
        return "segmenter", ", since the data has masks and clean images"
    return "detector", ", since the data has boxes or masks"


def fit_metal_view(samples: list[Sample], base: MetalConfig, seed: int) -> MetalConfig:
    """Return `base` with its limits fitted to a subset of `samples`, drawn with `seed`."""
    shuffled = [samples[index] for index in np.random.default_rng(seed).permutation(len(samples))]
    bits = find_bit_depth(samples)

    def read_frames(candidates: list[Sample], max_pixel_count: int) -> Iterator[Pixels]:
        pixel_totals = np.cumsum([sample.width * sample.height for sample in candidates])
        count = min(int(np.searchsorted(pixel_totals, max_pixel_count)) + 1, _MAX_METAL_FIT_FRAMES)
        return ordered_map(
            lambda sample: decode_source(sample.read_source(), False, bits)[0], candidates[:count]
        )

    clean = [sample for sample in shuffled if not sample.labels]
    defective = [sample for sample in shuffled if sample.labels]
    return fit_metal_config(
        read_frames(clean, _MAX_CLEAN_METAL_FIT_PIXELS),
        read_frames(defective, _MAX_DEFECTIVE_METAL_FIT_PIXELS),
        base,
    )


def validate_training_data(method: str, data: TrainingData) -> None:
    """Raise `DataError` unless the training split of `data` has what `method` learns from."""
    sources = ", ".join(map(str, data.sources))
    is_defective = [bool(sample.labels) for sample in filter_by_split(data.samples, "train")]
    if get_method_task(method) == "anomaly":
        if all(is_defective):
            raise DataError(f"{sources}: {method} needs clean images, in a directory called good.")
    elif not any(is_defective):
        has_other_defects = any(sample.labels for sample in data.samples)
        hint = " Use --resplit to train on some from the other splits." if has_other_defects else ""
        raise DataError(
            f"{sources}: the training split has no labelled defect to learn from.{hint}"
        )


def build_defect_classes(
    names: list[str], harmless: Iterable[str], parent: Bundle | None
) -> list[DefectClass]:
    """Return a class for each of `names`, harmless if `harmless` or the `parent` bundle says so."""
    parent_classes = parent.manifest.classes if parent else []
    harmless_keys = {normalize_class_name(entry.name) for entry in parent_classes if entry.harmless}
    classes = [
        DefectClass(
            name=name,
            threshold=DEFAULT_THRESHOLD,
            harmless=normalize_class_name(name) in harmless_keys,
        )
        for name in names
    ]
    return mark_harmless_classes(classes, harmless)
