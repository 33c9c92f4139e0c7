"""The arguments and results that the verbs exchange with a `TaskHandler`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from millsight.datasets.types import DatasetIssue, Sample
    from millsight.evaluation.results import EvaluationResult
    from millsight.report.formatting import TextTable

INSPECTION_PAGE = "report.html"


@dataclass(frozen=True, kw_only=True)
class InspectOptions:
    """The keywords of `millsight.inspect`, which describes them."""

    min_score: float | None
    report: bool
    export: Sequence[str]
    measure: bool
    ray: str | None
    notice: str | None


@dataclass(frozen=True)
class ColumnOptions:
    """Patterns for a table's label columns, and for columns to keep and to drop."""

    label: Sequence[str] = ()
    keep: Sequence[str] = ()
    drop: Sequence[str] = ()

    @property
    def is_given(self) -> bool:
        return bool(self.label or self.keep or self.drop)


@dataclass(frozen=True, kw_only=True)
class DatasetCheck:
    """The result of `check`, for JSON, for a terminal and as a page."""

    description: dict[str, Any]
    """What `check --json` prints, except the issues."""
    issues: "list[DatasetIssue]"
    summary_lines: list[str]
    tables: "list[TextTable]"
    issue_lines: list[str]
    write_page: Callable[[Path], None]

    def to_dict(self) -> dict[str, Any]:
        """Return what `check --json` prints."""
        problems = [
            {
                "path": issue.path.as_posix(),
                "kind": issue.kind,
                "message": issue.message,
                "left_out": issue.left_out,
            }
            for issue in self.issues
        ]
        return self.description | {"problems": problems}


@dataclass(frozen=True, kw_only=True)
class JointEvaluation:
    """Several models' results on the same items. The mappings are keyed by model name."""

    split: str | None
    results: "dict[str, EvaluationResult]"
    images_per_second: dict[str, float]
    """Empty for tables, like `samples`."""
    samples: "list[Sample]"
