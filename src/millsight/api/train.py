"""`train`: from labelled images or rows to a verified bundle."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from millsight.api.task_types import ColumnOptions
from millsight.api.tasks import detect_task_handler
from millsight.api.train_options import TrainOptions
from millsight.core.progress import Progress
from millsight.runtime.model import Model
from millsight.tabular.io.sources import to_source_list


def train(
    data: Any,
    out: str | Path,
    *,
    method: str | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int = 0,
    start_from: str | Path | None = None,
    backbone_weights: str | Path | None = None,
    harmless: Iterable[str] = (),
    false_alarms: float | None = None,
    denoise: bool = False,
    test_share: bool = False,
    resplit: bool = False,
    scale: float | None = None,
    background: str | None = None,
    columns: tuple[int, int] | None = None,
    settings: Mapping[str, Any] | None = None,
    label: Sequence[str] = (),
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    progress: Progress | None = None,
) -> Model | None:
    """Train a model, and write its bundle. The same call resumes an interrupted image training.

    Args:
        data: One or several directories of labelled images or table files; or a table in memory.
        out: The directory for the bundle. The training report goes beside it, to `OUT-report`.
        method: The method's name. By default, the data decides.
        minutes: The wall-clock budget, export included. By default 10, unless `epochs` is given.
        epochs: The number of passes over the data. A training that ends by it is reproducible.
        seed: Seeds the split and the training.
        start_from: A bundle to continue from, or "starter".
        backbone_weights: The initial weights: a bundle or "starter", whose classes are not kept;
            a .safetensors file; or "imagenet", which is downloaded.
        harmless: Classes that are reported, but leave the verdict "ok".
        false_alarms: The fraction of clean images that may be other than "ok". By default 0.02,
            or 0.05 for an anomaly model.
        denoise: Whether to remove impulse noise first, in training and at inspection.
        test_share: Whether to hold out a test split too, of about 15 %.
        resplit: Whether to ignore the data's own split, and cut it 70/15/15.
        scale: The factor by which images are resized. By default, chosen from the defects' sizes.
        background: What lies beside the strip: "dark" (the default), "bright" or "none".
        columns: The first pixel column to inspect, and the one after the last.
        settings: The method's settings, by name.
        label: For a table, the label's columns, by name, wildcard or number.
        keep: For a table, columns to use even if they look like leaks or identifiers.
        drop: For a table, further columns to leave out.
        progress: Receives messages and the fraction done.

    Returns:
        The trained model. Under `torchrun`, every process but the first returns None.

    Raises:
        MillsightError: If an option or the data is invalid, or the model learnt nothing. An
            earlier bundle in `out` is then unchanged.
    """
    options = TrainOptions(
        method=method,
        minutes=minutes,
        epochs=epochs,
        seed=seed,
        start_from=start_from,
        backbone_weights=backbone_weights,
        harmless=[harmless] if isinstance(harmless, str) else list(harmless),
        false_alarms=false_alarms,
        denoise=denoise,
        test_share=test_share,
        resplit=resplit,
        scale=scale,
        background=background,
        columns=columns,
        settings=settings or {},
        table_columns=ColumnOptions(label, keep, drop),
    )
    sources = to_source_list(data)
    handler = detect_task_handler(sources[0], options.table_columns, options.task)
    return handler.train_model(sources, Path(out), options, progress or Progress())
