"""The settings of `centernet`."""

from typing import Any, ClassVar

from millsight.nn.backbone import RESNET_50
from millsight.nn.detection import DetectionSettings


class CenterNetSettings(DetectionSettings):
    PAPER: ClassVar[dict[str, Any]] = {"size": 512, "shortcuts": False, "separable": False}

    backbone: str = RESNET_50
    shortcuts: bool = True
    """At the small inputs that a CPU affords, the last map alone hardly says where a defect is."""
    separable: bool = True
    """A convolution mixes the channels, and the deconvolution enlarges each by itself."""
