"""`train` for tables: from the options to a job, and from its result to a bundle."""

import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from millsight.api.train_options import TrainOptions, parse_settings
from millsight.api.training_output import reject_untrained_model, write_training_report
from millsight.core.errors import ConfigError, require_packages
from millsight.core.output import CHECKPOINT_DIRECTORY, open_output_directory
from millsight.core.progress import Progress
from millsight.methods.registry import get_method_task, load_method
from millsight.report.formatting import format_metric
from millsight.runtime.bundle import MANIFEST_FILE, Bundle, stage_bundle
from millsight.tabular.dataset import TabularDataset, load_tabular_dataset
from millsight.tabular.method import TabularMethod
from millsight.tabular.model import TableModel
from millsight.tabular.report import write_table_training_page

if TYPE_CHECKING:
    from millsight.tabular.training import TabularTrainingJob

_DEFAULT_METHOD = "boosted"


def train_table_model(
    sources: list[Any], output_directory: Path, options: TrainOptions, progress: Progress
) -> TableModel:
    """Train on the tables `sources` with `options`, and write the bundle to `output_directory`.

    `progress` receives messages and the fraction done.
    """
    _reject_image_options(options)
    method_name = options.method or _DEFAULT_METHOD
    if get_method_task(method_name) != "table":
        raise ConfigError(f"{method_name} learns from images, and this data is a table")
    packages = ["lightgbm"] if method_name == _DEFAULT_METHOD else ["torch", "onnxscript"]
    require_packages(*packages, "sklearn", extra="train", feature="training")
    from millsight.tabular.training import train_tabular_model  # Needs scikit-learn.

    job = _build_job(method_name, output_directory, options, progress)
    reason = "" if options.method else ", since the data is a table"
    progress.say(f"Method: {method_name}{reason}.")
    with open_output_directory(output_directory, "train", [MANIFEST_FILE]) as directory:
        # A large table takes a while to load, so everything else is checked first.
        columns = options.table_columns
        dataset = load_tabular_dataset(sources, columns.label, columns.keep, columns.drop)
        _report_dataset(dataset, progress)
        result = train_tabular_model(job, dataset)
        shutil.rmtree(job.checkpoint_directory, ignore_errors=True)
        if result.failure:
            advice = "Check the labels, or add rows or measurements that tell the classes apart."
            reject_untrained_model(output_directory, result.failure, advice)
        stage_bundle(directory, result.manifest, result.parts)
        directory.commit(last=MANIFEST_FILE)
        bundle = Bundle.open(output_directory)

    for warning in result.warnings:
        progress.say(warning)
    metrics = result.metrics
    progress.say(
        f"Cross-validated, {metrics['repeats']} x {metrics['folds']} folds: "
        f"accuracy {format_metric(metrics['accuracy'])}, "
        f"macro F1 {format_metric(metrics['macro_f1'])}."
    )
    write_training_report(
        output_directory,
        lambda path: write_table_training_page(path, bundle, dataset, result.warnings),
        progress,
    )
    return TableModel(bundle)


def _reject_image_options(options: TrainOptions) -> None:
    value_by_flag = {
        "--start-from": options.start_from,
        "--backbone-weights": options.backbone_weights,
        "--false-alarms": options.false_alarms,
        "--denoise": options.denoise or None,
        "--scale": options.scale,
        "--background": options.background,
        "--columns": options.columns,
    }
    for flag, value in value_by_flag.items():
        if value is not None:
            raise ConfigError(f"{flag} is for images, not tables")


def _build_job(
    method_name: str, output_directory: Path, options: TrainOptions, progress: Progress
) -> "TabularTrainingJob":
    from millsight.tabular.training import TabularTrainingJob

    method = cast(TabularMethod, load_method(method_name))
    settings = dict(options.settings)
    if options.epochs:
        settings.setdefault("epochs", math.ceil(options.epochs))
    return TabularTrainingJob(
        method_name=method_name,
        method=method,
        settings=parse_settings(method.settings_class, settings),
        start_time=options.start_time,
        budget_seconds=options.budget_seconds,
        seed=options.seed,
        harmless=options.harmless,
        holds_out_test_split=options.holds_out_test_split,
        checkpoint_directory=output_directory / CHECKPOINT_DIRECTORY,
        progress=progress,
    )


def _report_dataset(dataset: TabularDataset, progress: Progress) -> None:
    progress.say(
        f"{dataset.name}: {dataset.format}; {dataset.row_count:,} rows, "
        f"{len(dataset.columns)} measurements, {len(dataset.label.classes)} classes. "
        f"Label: {', '.join(dataset.label.columns)}."
    )
    for issue in dataset.issues:
        suffix = " (left out)" if issue.left_out else ""
        progress.say(f"  {issue.message}{suffix}")
    progress.say(f"Validation holds out {dataset.grouping_text}.")
