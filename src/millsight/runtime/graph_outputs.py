"""The named outputs of each kind of graph.

A bundle's graphs identify their outputs by order alone, and only this module knows that order.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

from millsight.core.arrays import Array
from millsight.runtime.manifest import ExtraOutput


class DetectorOutput(NamedTuple):
    boxes: Array
    """(N, anchors, 4), in the input's pixels."""
    scores: Array
    """(N, anchors, classes)."""
    embeddings: Array
    """(N, D)."""
    centre_width: Array | None = None
    """(N, anchors, 2)."""
    heat: Array | None = None
    """(N, H / 4, W / 4)."""

    @classmethod
    def from_outputs(cls, outputs: Sequence[Array], extras: Sequence[ExtraOutput] = ()) -> Self:
        """Name a graph's `outputs`. `extras` lists those after the embeddings, in order."""
        boxes, scores, embeddings, *extra_outputs = outputs
        named_extras: dict[str, Array] = dict(zip(extras, extra_outputs, strict=False))
        return cls(boxes, scores, embeddings, **named_extras)


class SegmenterOutput(NamedTuple):
    logits: Array
    """(N, classes * 4, H / 8, W / 8)."""
    features: Array
    """(N, D, H / 32, W / 32)."""


class ClassifierOutput(NamedTuple):
    probabilities: Array
    """(N, classes)."""
    memberships: Array
    """(N, classes)."""
    embeddings: Array
    """(N, D)."""
    activation_maps: Array | None = None
    """(N, classes, h, w), from 0 to 1."""


class AnomalyOutput(NamedTuple):
    values: Array
    """(N, H / cell, W / cell)."""
    embeddings: Array
    """(N, D)."""

    @classmethod
    def from_outputs(cls, outputs: Sequence[Array]) -> Self:
        """Name a graph's `outputs`, and ignore any after the embeddings."""
        values, embeddings, *_ = outputs
        return cls(values, embeddings)


class ScreenOutput(NamedTuple):
    cell_scores: Array
    """(N, 1, H / cell, W / cell)."""
