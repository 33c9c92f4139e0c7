"""The manifest step of a segmenter."""

from typing import Literal

from pydantic import Field

from millsight.core.schema import StrictModel

PATCH_SIZE = 4
"""Pixels of a row that the graph reads as channels, and the side of a map cell."""
EMBEDDING_STRIDE = 128
"""The side, in network pixels, of the block that each embedding describes."""


class SegmentationStep(StrictModel):
    """A graph from bytes (N, H, W / 4, 4 * C) to logits and pooled features.

    The logits are (N, classes * 4, H / 8, W / 8), with the 2 x 2 cells of each position as
    channels. The features are (N, D, H / 32, W / 32).
    """

    kind: Literal["segment"] = "segment"
    graph: str
    precision: Literal["int8", "float32"]
    mask_logit: float = 0.0
    """A cell with at least this logit belongs to a defect's mask."""
    score_cell_count: int = Field(default=1, ge=1)
    """A class's logit in a frame is the mean of this many of its highest cells."""
    max_ood_score: float = 0.0
    """A block whose embedding is further than this from the training blocks goes to review."""
