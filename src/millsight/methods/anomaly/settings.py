"""The anomaly model's settings."""

from pydantic import Field

from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.training.tasks.anomaly import AnomalyTaskSettings


class AnomalySettings(AnomalyTaskSettings):
    backbone: str = MOBILENET_V4_SMALL
    width: int = Field(48, ge=16, le=256, multiple_of=16)
    """Channels in the head."""
    both_ways: bool = True
    """Inspect each tile upside down too, and average: steadier, at half the speed."""
