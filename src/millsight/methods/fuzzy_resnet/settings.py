"""The settings of `fuzzy-resnet`."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from millsight.nn import fuzzy
from millsight.nn.backbone import RESNET_18, RESNET_50
from millsight.nn.classification import ClassificationSettings


class FuzzyResNetSettings(fuzzy.FuzzyScheduleSettings, ClassificationSettings):
    PAPER: ClassVar[dict[str, Any]] = {
        "backbone": RESNET_50,
        "size": 224,
        "schedule": "paper",
        "fine_maps": False,
        "normalization": "dataset",
    }

    backbone: str = RESNET_18
    crops: bool = True
    head: Literal["triangles", "softmax"] = "triangles"
    fine_maps: bool = True
    """End in a convolution at stride 8, not 32, so that a small input still gives a usable mask."""
    normalization: Literal["exposure", "dataset"] = "exposure"
    """The classifier's input: relative to each image's brightness, or standardised by the
    training set's mean and standard deviation."""
    membership_weight: float = Field(0.5, ge=0)
