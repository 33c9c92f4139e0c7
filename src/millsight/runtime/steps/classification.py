"""The manifest step of a classifier."""

from typing import Literal

from pydantic import Field

from millsight.core.schema import StrictModel, UnitInterval


class ClassificationStep(StrictModel):
    """A graph from uint8 images (N, size, size, C) to a `ClassifierOutput`.

    It has activation maps if `masks` is true. An image whose memberships are all 0 belongs to no
    class.
    """

    kind: Literal["classify"] = "classify"
    graph: str
    precision: Literal["int8", "float32"]
    size: int = Field(ge=32)
    background: bool
    """Whether the last output column is clean metal."""
    crops: bool
    """Whether it was trained on the boxes' crops, rather than on whole images."""
    largest_side: int
    """Of the training images. Resizing a much larger image would hide its defects."""
    fuzzy: bool = False
    masks: bool = False
    mask_level: UnitInterval = 0.35
    # Only behind a detector.
    weight: UnitInterval = 0.5
    """Its weight in the geometric mean of the two scores."""
    drop_above: UnitInterval = 1.0
    """A candidate is dropped if its probability of being background is higher."""
