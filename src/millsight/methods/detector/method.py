"""The registry's entry for `detector`."""

from functools import partial

from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.detector.settings import DetectorSettings
from millsight.training.job import ImageMethod
from millsight.training.tasks.detection import fit_detector

METHOD = ImageMethod(DetectorSettings, partial(fit_detector, build_network=DetectorNetwork))
