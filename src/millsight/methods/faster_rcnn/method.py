"""The registry's entry for `faster-rcnn`."""

from functools import partial

from millsight.methods.faster_rcnn.network import FasterRcnn
from millsight.methods.faster_rcnn.settings import FasterRcnnSettings
from millsight.nn.backbone import RESNET_50_PIXELS_PER_SECOND
from millsight.training.job import ImageMethod
from millsight.training.tasks.detection import fit_detector

METHOD = ImageMethod(
    FasterRcnnSettings,
    partial(fit_detector, build_network=FasterRcnn, pixels_per_second=RESNET_50_PIXELS_PER_SECOND),
)
