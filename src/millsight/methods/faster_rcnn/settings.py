"""The settings of `faster-rcnn`."""

from millsight.nn.backbone import RESNET_50
from millsight.nn.detection import DetectionSettings


class FasterRcnnSettings(DetectionSettings):
    backbone: str = RESNET_50
