"""`evaluate`: a model's accuracy on labelled images or rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from millsight.api.load import resolve_model
from millsight.api.pages import commit_page
from millsight.api.tasks import TASK_HANDLERS
from millsight.evaluation.class_mapping import ClassMapping, ClassMapSource
from millsight.evaluation.metrics import Metrics
from millsight.runtime.model import Model

EVALUATION_PAGE = "evaluation.html"


def evaluate(
    data: Any,
    model: str | Path | Model | None = None,
    *,
    split: str | None = None,
    out: str | Path | None = None,
    label: Sequence[str] = (),
    class_map: ClassMapSource = None,
    device: str | None = None,
) -> Metrics:
    """Measure a model on labelled data.

    Args:
        data: A directory of labelled images, a table's path, or a table in memory.
        model: A loaded model, or a bundle's directory. By default, the starter.
        split: "train", "val", "test" or "all". By default the test split, of the data or as
            `train` cut it; failing that the validation split; failing that all of the data.
        out: A directory for `evaluation.html`. By default, no page is written.
        label: For a table, the label's columns. By default, those of the training table.
        class_map: The model's class for each label: a dictionary, or a TOML file of one.
        device: As for `load`. By default the CPU, or the device of a loaded `model`.

    Returns:
        The dictionary that `evaluate --json` prints.
    """
    loaded_model = resolve_model(model, device)
    handler = TASK_HANDLERS[loaded_model.task]
    mapping = ClassMapping(class_map, [entry.name for entry in loaded_model.classes])
    result = handler.evaluate_model(data, loaded_model, split, label, mapping)
    if out is not None:
        page_path = Path(out) / EVALUATION_PAGE
        commit_page(page_path, "evaluate", lambda path: handler.write_evaluation_page(path, result))
    return result.metrics
