"""`check`: what a data set holds, and what is wrong with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from millsight.api.pages import commit_page
from millsight.api.task_types import ColumnOptions, DatasetCheck
from millsight.api.tasks import detect_task_handler

CHECK_PAGE = "check.html"


def check(
    data: Any,
    out: str | Path | None = None,
    *,
    label: Sequence[str] = (),
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> dict[str, Any]:
    """Describe a labelled data set, and list its problems.

    Args:
        data: A directory of labelled images, a table's path, or a table in memory.
        out: A directory for `check.html`. By default, no page is written.
        label: For a table, the label's columns, by name, wildcard or number.
        keep: For a table, columns to use even if they look like leaks or identifiers.
        drop: For a table, further columns to leave out.

    Returns:
        The dictionary that `check --json` prints.
    """
    return run_dataset_check(data, out, ColumnOptions(label, keep, drop)).to_dict()


def run_dataset_check(data: Any, out: str | Path | None, columns: ColumnOptions) -> DatasetCheck:
    """Check `data`, reading a table by `columns`. Unless `out` is None, write the page there."""
    result = detect_task_handler(data, columns).check_dataset(data, columns)
    if out is not None:
        commit_page(Path(out) / CHECK_PAGE, "check", result.write_page)
    return result
