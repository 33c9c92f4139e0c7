"""The segmenter's settings, and the architecture that each preset stands for."""

from dataclasses import dataclass
from typing import Literal

from millsight.core.schema import StrictModel

PresetName = Literal["fast", "standard", "large", "pretrained"]


@dataclass(frozen=True)
class Architecture:
    stem_channels: int
    stem_overlaps: bool
    """Whether the stem's window reaches into the neighbouring patches."""
    stage_channels: tuple[int, int, int]
    """At strides 8, 16 and 32."""
    residual_counts: tuple[int, int, int]
    neck_channels: int


ARCHITECTURES: dict[PresetName, Architecture] = {
    "fast": Architecture(16, False, (24, 32, 64), (0, 1, 1), 16),
    "standard": Architecture(16, False, (32, 64, 96), (0, 1, 1), 32),
    "large": Architecture(32, True, (48, 64, 96), (1, 1, 1), 48),
}


class SegmenterSettings(StrictModel):
    preset: PresetName | None = None
    """The network. By default the amount of data decides."""
