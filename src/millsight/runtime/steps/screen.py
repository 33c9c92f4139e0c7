"""The manifest step of a detector's screen."""

from typing import Literal

from millsight.core.schema import StrictModel

SCREEN_PATCH_SIZE = 4
SCREEN_CELL_SIZE = 32
"""The side of the square, in source pixels, that each score describes."""


class ScreenStep(StrictModel):
    """A graph from uint8 images (N, H, W / 4, 4 * C) to a `ScreenOutput`.

    Its input is a view of the image, with each run of `SCREEN_PATCH_SIZE` pixels as channels.
    """

    kind: Literal["screen"] = "screen"
    graph: str
    threshold: float
    """From this score the detector verifies a cell in a small window."""
    certain: float
    """From this score it runs on the cell's tile without verification."""
    detail: tuple[float, float]
    """The range of a normal tile's `TileQuality.detail`, at the source's scale."""
    sharpness: tuple[float, float]
