"""The manifest step of a table model."""

from typing import Literal

from pydantic import Field

from millsight.core.schema import StrictModel


class TableColumn(StrictModel):
    """A number is one input, NaN if empty. A text is one input of 0 or 1 for each category."""

    name: str
    categories: tuple[str, ...] | None = None
    span: tuple[float, float] | None = None
    """The minimum and the maximum in the training table."""
    may_be_empty: bool = False
    """Whether the training table had an empty cell."""


class TableStep(StrictModel):
    """From encoded rows (N, inputs) to a weight for each class (N, K).

    The weights, raised to `sharpness` and scaled to sum to 1, are the probabilities.
    """

    kind: Literal["rows"] = "rows"
    engine: Literal["onnx", "trees"]
    graph: str
    columns: tuple[TableColumn, ...] = Field(min_length=1)
    sharpness: float = Field(1, gt=0)
    label: tuple[str, ...]
    layout: tuple[str, ...]
    """All columns of the training table, in order. They name those of a table with no header."""
