"""The settings of `fuzzy-hybrid`."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.methods.fuzzy_yolo.settings import FuzzyYoloSettings
from millsight.nn.backbone import MOBILENET_V4_SMALL, RESNET_50


class FuzzyHybridSettings(FuzzyYoloSettings):
    PAPER: ClassVar[dict[str, Any]] = FuzzyYoloSettings.PAPER | {
        "classifier_backbone": RESNET_50,
        "classifier_size": 224,
        "fine_maps": False,
        "normalization": "dataset",
    }

    classifier_backbone: str = MOBILENET_V4_SMALL
    classifier_size: int = Field(96, ge=64, le=512, multiple_of=32)
    head: Literal["triangles", "softmax"] = "triangles"
    fine_maps: bool = True
    normalization: Literal["exposure", "dataset"] = "exposure"
    """The classifier's input: relative to each image's brightness, or standardised by the
    training set's mean and standard deviation."""
    # Not stored, or a later training from this bundle would leave its detector alone too.
    keep_detector: bool = Field(False, exclude=True)
    """Take the `fuzzy-yolo` model to start from as it is, and train only the classifier."""

    def get_classifier_settings(self) -> FuzzyResNetSettings:
        shared = self.model_dump(
            include={"schedule", "good_enough", "rate_scale", "head", "fine_maps", "normalization"}
        )
        return FuzzyResNetSettings(
            backbone=self.classifier_backbone, size=self.classifier_size, **shared
        )
