"""`compare`: several models on the same data."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from millsight.api.load import resolve_model
from millsight.api.pages import commit_page
from millsight.api.tasks import TASK_HANDLERS
from millsight.core.errors import ConfigError
from millsight.core.progress import Progress
from millsight.evaluation.bootstrap import compute_estimate
from millsight.evaluation.comparison import compute_paired_differences, describe_difference
from millsight.evaluation.metrics import ComparedModel, ModelComparison
from millsight.evaluation.results import EvaluationResult
from millsight.report.comparison import write_comparison_page
from millsight.runtime.model import Model

COMPARISON_PAGE = "comparison.html"
MAX_MODEL_COUNT = 12


def compare(
    data: str | Path,
    models: Sequence[str | Path | Model],
    *,
    split: str | None = None,
    out: str | Path | None = None,
    progress: Progress | None = None,
) -> ModelComparison:
    """Evaluate several models on the same data, and test which differences are significant.

    Args:
        data: A directory of labelled images, or a table's path.
        models: From 2 to 12 models of one task, each loaded or as a bundle's directory.
        split: As for `evaluate`. An image is held out only if no model was trained on it.
        out: A directory for `comparison.html`. By default, no page is written.
        progress: Receives the fraction done.

    Returns:
        The dictionary that `compare --json` prints.
    """
    model_by_name = _load_models(models)
    first_name, first_model = next(iter(model_by_name.items()))
    evaluation = TASK_HANDLERS[first_model.task].evaluate_jointly(
        data, model_by_name, split, progress or Progress()
    )
    results = evaluation.results
    differences = compute_paired_differences(results)
    headline = next(iter(results[first_name].resampled))
    comparison: ModelComparison = {
        "data": Path(data).as_posix(),
        "split": evaluation.split,
        "headline": headline,
        "models": {
            name: _describe_model(model, results[name], evaluation.images_per_second.get(name))
            for name, model in model_by_name.items()
        },
        "differences": differences,
        "conclusions": [
            describe_difference(difference)
            for difference in differences
            if difference["figure"] == headline
        ],
        "warnings": _merge_warnings(results),
    }
    if out is not None:
        commit_page(
            Path(out) / COMPARISON_PAGE,
            "compare",
            lambda path: write_comparison_page(path, comparison, results, evaluation.samples),
        )
    return comparison


def _load_models(models: Sequence[str | Path | Model]) -> dict[str, Model]:
    model_count = 1 if isinstance(models, str) else len(models)
    if not 2 <= model_count <= MAX_MODEL_COUNT:
        raise ConfigError(f"give from 2 to {MAX_MODEL_COUNT} models to compare, not {model_count}")
    loaded_models = list(map(resolve_model, models))
    names = _choose_unique_names([model.bundle.directory.resolve() for model in loaded_models])
    model_by_name = dict(zip(names, loaded_models, strict=True))
    if len({model.task for model in loaded_models}) > 1:
        tasks = "; ".join(f"{name} is for {model.task}" for name, model in model_by_name.items())
        raise ConfigError(f"only models of one task can be compared: {tasks}")
    return model_by_name


def _choose_unique_names(directories: list[Path]) -> list[str]:
    """Return the directories' names, with the parent's name or a number if they are not unique."""
    candidates = (
        [directory.name for directory in directories],
        [f"{directory.parent.name}/{directory.name}" for directory in directories],
        [f"{directory.name} ({number})" for number, directory in enumerate(directories, 1)],
    )
    return next(names for names in candidates if len(set(names)) == len(directories))


def _describe_model(
    model: Model, result: EvaluationResult, images_per_second: float | None
) -> ComparedModel:
    manifest = model.bundle.manifest
    inference_parts = (part for name, part in model.bundle.parts.items() if "weights" not in name)
    return {
        "id": model.id,
        "method": manifest.method,
        "pictures_a_second": images_per_second,
        "megabytes": round(sum(map(len, inference_parts)) / 1e6, 1),
        "training_minutes": manifest.training["minutes"],
        "started_from": manifest.training.get("started_from"),
        "pretrained": manifest.training.get("pretrained"),
        "main": {title: compute_estimate(values) for title, values in result.resampled.items()},
        "figures": result.metrics,
    }


def _merge_warnings(results: Mapping[str, EvaluationResult]) -> list[str]:
    """List a warning that all models have once, and any other with its model's name."""
    warnings_by_name = {name: result.metrics["warnings"] for name, result in results.items()}
    first_warnings, *other_warnings = warnings_by_name.values()
    common = [text for text in first_warnings if all(text in texts for texts in other_warnings)]
    specific = [
        f"{name}: {text}"
        for name, texts in warnings_by_name.items()
        for text in texts
        if text not in common
    ]
    return common + specific
