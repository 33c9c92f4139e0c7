"""`check` for labelled images."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from millsight.api.task_types import DatasetCheck
from millsight.api.weak_data import find_weaknesses
from millsight.core.boxes import compute_box_sizes
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import SPLITS, Dataset, Sample, summarize_issues
from millsight.report.data_pages import write_check_page
from millsight.report.formatting import build_class_table

_MAX_EXAMPLES_PER_KIND = 5


def check_image_dataset(path: Path) -> DatasetCheck:
    """Load and describe the labelled images at `path`."""
    dataset = load_dataset(path)
    dataset.problems.extend(find_weaknesses(dataset))
    description = _describe_dataset(dataset)
    return DatasetCheck(
        description=description,
        issues=dataset.problems,
        summary_lines=[f"{dataset.format}: {len(dataset.samples):,} usable images."],
        tables=[build_class_table(description)],
        issue_lines=summarize_issues(dataset.problems, _MAX_EXAMPLES_PER_KIND),
        write_page=lambda page_path: write_check_page(page_path, dataset, description),
    )


def _describe_dataset(dataset: Dataset) -> dict[str, Any]:
    samples = dataset.samples
    return {
        "format": dataset.format,
        "pictures": len(samples),
        "splits": _count_by_split(samples),
        "clean": _count_by_split([sample for sample in samples if not sample.labels]),
        "groups": len({sample.group for sample in samples}),
        "classes": {name: _describe_class(name, samples) for name in dataset.classes},
    }


def _describe_class(name: str, samples: list[Sample]) -> dict[str, Any]:
    """Box sizes are the minimum, the median and the maximum, in pixels."""
    members = [sample for sample in samples if name in sample.labels]
    boxes = np.concatenate([sample.boxes[np.array(sample.labels) == name] for sample in members])
    size_percentiles = np.percentile(compute_box_sizes(boxes), [0, 50, 100], axis=0)
    widths, heights = size_percentiles.round().T.tolist()
    return {
        "pictures": _count_by_split(members),
        "boxes": len(boxes),
        "width": widths,
        "height": heights,
    }


def _count_by_split(samples: list[Sample]) -> dict[str, int]:
    counts = Counter(sample.split for sample in samples)
    return {split or "unsplit": counts[split] for split in (*SPLITS, None) if counts[split]}
