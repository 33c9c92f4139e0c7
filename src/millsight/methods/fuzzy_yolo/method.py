"""The registry's entry for `fuzzy-yolo`."""

from functools import partial

from millsight.methods.fuzzy_yolo.network import FuzzyYolo
from millsight.methods.fuzzy_yolo.settings import FuzzyYoloSettings
from millsight.training.job import ImageMethod
from millsight.training.tasks.detection import fit_detector

METHOD = ImageMethod(FuzzyYoloSettings, partial(fit_detector, build_network=FuzzyYolo))
