"""The settings of `classifier`."""

from typing import ClassVar

from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.nn.classification import ClassificationSettings


class ClassifierSettings(ClassificationSettings):
    DEFAULT_SIZE_FRACTION: ClassVar[float] = 0.5

    backbone: str = MOBILENET_V4_SMALL
