"""The settings of `yolov4`."""

from typing import Any, ClassVar

from pydantic import Field

from millsight.nn.detection import DetectionSettings


class YoloV4Settings(DetectionSettings):
    PAPER: ClassVar[dict[str, Any]] = {"width": 1.0}

    width: float = Field(0.25, gt=0, le=1, multiple_of=0.125)
    """Every layer's channels, as a fraction of the paper's."""
