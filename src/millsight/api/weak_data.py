"""The weaknesses of labelled images, as `check` and `train` report them."""

from millsight.datasets.checks import find_weak_data
from millsight.datasets.types import Dataset, DatasetIssue
from millsight.training.preprocessing_selection import choose_preprocessing


def find_weaknesses(dataset: Dataset, scale: float | None = None) -> list[DatasetIssue]:
    """Return the weaknesses of `dataset` at `scale`; by default, at the one that suits it."""
    if scale is None and any(sample.labels for sample in dataset.samples):
        scale = choose_preprocessing(dataset.samples).scale
    return find_weak_data(dataset, scale or 1)
