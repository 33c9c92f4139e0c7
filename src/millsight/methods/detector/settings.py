"""The detector's settings."""

from typing import Any, ClassVar

from pydantic import Field

from millsight.nn.backbone import MOBILENET_V4_SMALL, RESNET_18
from millsight.nn.detection import DetectionSettings


class DetectorSettings(DetectionSettings):
    ACCURATE: ClassVar[dict[str, Any]] = {"backbone": RESNET_18, "width": 96, "flips": True}

    backbone: str = MOBILENET_V4_SMALL
    width: int = Field(64, ge=16, le=512, multiple_of=16)
    """Channels in the neck and the head."""
    flips: bool = False
    """Test-time augmentation: average four flips of each tile, at a quarter of the speed."""
