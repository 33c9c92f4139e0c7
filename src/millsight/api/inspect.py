"""`inspect`: from images or tables to result files."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from millsight.api.load import resolve_model
from millsight.api.task_types import InspectOptions
from millsight.api.tasks import TASK_HANDLERS
from millsight.core.progress import Progress
from millsight.report.results import Summary
from millsight.runtime.model import Model

logger = logging.getLogger(__name__)


def inspect(
    paths: str | Path | Iterable[Any],
    out: str | Path,
    *,
    model: str | Path | Model | None = None,
    device: str | None = None,
    min_score: float | None = None,
    report: bool = True,
    export: Sequence[str] = (),
    measure: bool = False,
    ray: str | None = None,
    notice: str | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Inspect images or tables, and write `results.jsonl`, `defects.csv` and `report.html`.

    Args:
        paths: One or several files or directories. A table model also takes a table in memory.
        out: The directory for the result files.
        model: A loaded model, or a bundle's directory. By default, the starter.
        device: As for `load`. By default the CPU, or the device of a loaded `model`.
        min_score: A score from 0 to 1 that replaces the threshold of every class.
        report: Whether to write `report.html`.
        export: Formats in which to write pre-labels: "coco", "yolo" or "labelme".
        measure: Whether to add each defect's geometry and brightness to `defects.csv`.
        ray: The address, as HOST:PORT, of a Ray cluster that does the work.
        notice: A text for the top of the report.
        progress: Receives messages and the fraction done.

    Returns:
        The counts of verdicts and defects, and the report's path.
    """
    options = InspectOptions(
        min_score=min_score,
        report=report,
        export=[export] if isinstance(export, str) else list(export),
        measure=measure,
        ray=ray,
        notice=notice,
    )
    loaded_model = resolve_model(model, device)
    summary = TASK_HANDLERS[loaded_model.task].inspect_inputs(
        paths, Path(out), loaded_model, options, progress or Progress()
    )
    logger.info("Wrote results to %s: %s", out, dict(summary.verdicts))
    return summary
