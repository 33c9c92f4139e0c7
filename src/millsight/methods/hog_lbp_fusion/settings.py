"""The settings of `hog-lbp-fusion`."""

from typing import Literal

from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.nn.classification import ClassificationSettings


class HogLbpFusionSettings(ClassificationSettings):
    backbone: str = MOBILENET_V4_SMALL
    filter: bool = True
    descriptors: Literal["picture", "features"] = "picture"
    """What HOG and LBP are computed on."""
    fusion: Literal["accuracy", "equal", "cnn", "hog-lbp"] = "accuracy"
    """How the two cascades are weighted. "cnn" and "hog-lbp" train and use that cascade alone."""
    region: Literal["window", "activation"] = "window"
    """The learnt sliding window, or the CNN's class activation map, which needs no masks."""
    freeze_early_layers: bool = True
    """Keep the backbone's pretrained layers up to stride 8, which makes a step faster."""
