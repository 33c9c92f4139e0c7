"""`evaluate` and `compare` for image models: selecting the split, and warning of leakage."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from millsight.api.task_types import JointEvaluation
from millsight.core.errors import DataError
from millsight.core.progress import Progress
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import SPLITS, Dataset, Sample, filter_by_split, summarize_issues
from millsight.evaluation.class_mapping import ClassMapping
from millsight.evaluation.metrics import ImageMetrics
from millsight.evaluation.registry import evaluate_model
from millsight.evaluation.results import EvaluationResult
from millsight.runtime.model import ImageModel
from millsight.tabular.io.discovery import is_tabular_source
from millsight.training.split_digests import SplitDigests, read_split_digests

# With more of its images seen in training, a set or a split is taken to be the training data.
_MIN_SEEN_FRACTION = 1 / 3
_PILOT_IMAGE_COUNT = 64
_MAX_TIMED_IMAGES = 300
_MAX_TIMED_PIXELS = 100_000_000
_MAX_TIMED_SECONDS = 2


def evaluate_image_model(
    data: Any, model: ImageModel, split: str | None, mapping: ClassMapping
) -> EvaluationResult[ImageMetrics]:
    """Evaluate `model` on a `split` of the data set at `data`; None selects a held-out one.

    `mapping` renames the labels.
    """
    dataset = _load_image_dataset(data)
    split, samples = select_split(dataset, read_split_digests([model.bundle]), split)
    result = _evaluate_samples(dataset, list(map(mapping.map_sample, samples)), model)
    result.metrics["data"] = Path(data).as_posix()
    result.metrics["split"] = split
    return result


def evaluate_image_models(
    data: Any, models: Mapping[str, ImageModel], split: str | None, progress: Progress
) -> JointEvaluation:
    """Evaluate and time `models` on one `split` of `data`, reporting to `progress`."""
    dataset = _load_image_dataset(data)
    digests = read_split_digests([model.bundle for model in models.values()])
    # An image is held out only if it is held out from every model.
    digests["test"] -= digests["train"] | digests["val"]
    digests["val"] -= digests["train"]
    split, samples = select_split(dataset, digests, split)
    results: dict[str, EvaluationResult] = {}
    speeds = {}
    for index, (name, model) in enumerate(models.items()):
        progress.advance(index / len(models), f"evaluating {name}")
        results[name] = _evaluate_samples(dataset, samples, model)
        speeds[name] = _measure_throughput(model, samples)
    return JointEvaluation(split=split, results=results, images_per_second=speeds, samples=samples)


def select_split(
    dataset: Dataset, digests: SplitDigests, requested_split: str | None
) -> tuple[str, list[Sample]]:
    """Return the name and the samples of the split to evaluate on.

    Args:
        dataset: The data, whose own splits are used unless they are missing or were trained on.
        digests: The splits of the training, which apply only to the data that they were cut from.
        requested_split: A split's name or "all". None means test, else val, else all.
    """
    samples = dataset.samples
    is_training_data = _was_seen(samples, digests["train"])
    samples_by_split = {"all": samples}
    for split in SPLITS:
        declared = filter_by_split(samples, split)
        recorded = []
        if is_training_data:
            recorded = [sample for sample in samples if sample.digest in digests[split]]
        was_resplit = split == "test" and _was_seen(declared, digests["train"] | digests["val"])
        samples_by_split[split] = recorded if recorded and was_resplit else declared or recorded
    available = [name for name, members in samples_by_split.items() if members]
    name = requested_split or next(name for name in ("test", "val", "all") if name in available)
    if name not in available:
        raise DataError(
            f"{dataset.root}: there is no split {name!r}; choose from: {', '.join(available)}"
        )
    return name, samples_by_split[name]


def _was_seen(samples: Sequence[Sample], digests: set[str]) -> bool:
    return sum(sample.digest in digests for sample in samples) > _MIN_SEEN_FRACTION * len(samples)


def _load_image_dataset(data: Any) -> Dataset:
    if is_tabular_source(data):
        raise DataError(f"{data}: this is a table, and the model reads images")
    return load_dataset(Path(data))


def _evaluate_samples(
    dataset: Dataset, samples: Sequence[Sample], model: ImageModel
) -> EvaluationResult[ImageMetrics]:
    result = evaluate_model(model, samples)
    warnings = summarize_issues(
        [issue for issue in dataset.problems if issue.left_out or issue.kind in ("leak", "note")]
    )
    warnings += _build_leakage_warnings(samples, read_split_digests([model.bundle]))
    if unknown_classes := ", ".join(result.metrics["unknown_classes"]):
        warnings.append(
            f"The model does not know these classes, so they count as missed: {unknown_classes}."
        )
    result.metrics["model"] = model.id
    result.metrics["warnings"] = warnings
    return result


def _build_leakage_warnings(samples: Sequence[Sample], digests: SplitDigests) -> list[str]:
    warnings = []
    for split, use in (("train", "were trained on"), ("val", "chose the model's thresholds")):
        if count := sum(sample.digest in digests[split] for sample in samples):
            warnings.append(
                f"{count} of these {len(samples)} images {use}, which inflates the metrics."
            )
    return warnings


def _measure_throughput(model: ImageModel, samples: list[Sample]) -> float:
    """Return images per second, from files to records, at the warm model's own thresholds."""
    max_image_count = max(1, _MAX_TIMED_PIXELS // (samples[0].width * samples[0].height))
    paths = [sample.path for sample in samples[: min(_MAX_TIMED_IMAGES, max_image_count)]]
    for batch in (paths[:_PILOT_IMAGE_COUNT], paths):
        start_time = time.perf_counter()
        image_count = sum(1 for _ in model.inspect_many(batch))
        images_per_second = image_count / (time.perf_counter() - start_time)
        if len(paths) / images_per_second > _MAX_TIMED_SECONDS:  # The pilot is long enough.
            break
    return round(images_per_second, 1)
