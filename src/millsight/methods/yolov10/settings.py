"""YOLOv10's settings."""

from typing import Literal

from millsight.nn.detection import DetectionSettings
from millsight.nn.recipe import TrainingRecipe

NATIVE_BACKBONE = "nano"


class YoloV10Settings(DetectionSettings):
    backbone: str = NATIVE_BACKBONE
    """Its own, which starts from random weights, or the name of one of timm's."""
    answer_with: Literal["one-to-one", "one-to-many", "best"] = "one-to-one"
    """The one-to-many head needs NMS, but is far more accurate after a short training."""

    def build_recipe(self, backbone_lr_factor: float) -> TrainingRecipe:
        return TrainingRecipe(backbone_lr_factor=backbone_lr_factor)
