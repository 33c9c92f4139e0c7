"""The registry's entry for `yolov10`."""

from functools import partial

from millsight.methods.yolov10.network import YoloV10
from millsight.methods.yolov10.settings import YoloV10Settings
from millsight.training.job import ImageMethod
from millsight.training.tasks.detection import fit_detector

METHOD = ImageMethod(YoloV10Settings, partial(fit_detector, build_network=YoloV10))
