"""The fuzzy detector's settings: a switch or a weight for each part."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from millsight.methods.yolov10 import settings
from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.nn.fuzzy import FuzzyScheduleSettings


class FuzzyYoloSettings(FuzzyScheduleSettings, settings.YoloV10Settings):
    PAPER: ClassVar[dict[str, Any]] = {
        "backbone": "efficientnet_b3.ra2_in1k",
        "size": 640,
        "answer_with": "one-to-one",
        "schedule": "paper",
        "mask_weight": 0.1,
        "least_quality": 0.0,
    }

    backbone: str = MOBILENET_V4_SMALL
    answer_with: Literal["one-to-one", "one-to-many", "best"] = "best"
    membership_input: bool = True
    fuzzy_convolution: bool = True
    piecewise_pooling: bool = True
    piecewise_interpolation: bool = True
    fuzzy_centres: bool = True
    class_memberships: bool = True
    mask_weight: float = Field(5.0, ge=0)
    """At the paper's 0.1, the detection loss outweighs it and the map is high everywhere."""
    variance_weight: float = Field(0.05, ge=0)
    least_quality: float = Field(0.5, ge=0, le=1)
    """The minimum target score of a box, however poorly it is localised so far."""

    @property
    def has_membership_map(self) -> bool:
        piecewise = self.piecewise_pooling or self.piecewise_interpolation
        return self.membership_input or self.fuzzy_convolution or piecewise or self.mask_weight > 0
