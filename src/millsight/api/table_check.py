"""`check` for a table of measurements."""

from typing import Any

from millsight.api.task_types import ColumnOptions, DatasetCheck
from millsight.tabular.dataset import load_tabular_dataset
from millsight.tabular.description import describe_table
from millsight.tabular.report import build_check_tables, write_table_check_page


def check_table(data: Any, columns: ColumnOptions) -> DatasetCheck:
    """Load and describe `data`, a path or a table in memory, with the options in `columns`."""
    dataset = load_tabular_dataset([data], columns.label, columns.keep, columns.drop)
    description = describe_table(dataset)
    return DatasetCheck(
        description=dict(description),
        issues=dataset.issues,
        summary_lines=[
            f"{dataset.format}: {dataset.row_count:,} usable rows.",
            f"Label: {', '.join(dataset.label.columns)}.",
            f"Validation holds out {dataset.grouping_text}.",
        ],
        tables=list(build_check_tables(description).values()),
        issue_lines=list(map(str, dataset.issues)),
        write_page=lambda path: write_table_check_page(path, dataset, description),
    )
