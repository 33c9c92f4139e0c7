"""The registry's entry for `centernet`."""

from functools import partial

from millsight.methods.centernet.network import CenterNet
from millsight.methods.centernet.settings import CenterNetSettings
from millsight.nn.backbone import RESNET_50_PIXELS_PER_SECOND
from millsight.training.job import ImageMethod
from millsight.training.tasks.detection import fit_detector

METHOD = ImageMethod(
    CenterNetSettings,
    partial(fit_detector, build_network=CenterNet, pixels_per_second=RESNET_50_PIXELS_PER_SECOND),
)
