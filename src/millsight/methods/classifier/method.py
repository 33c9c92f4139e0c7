"""The registry's entry for `classifier`."""

from functools import partial

from millsight.methods.classifier.network import ClassifierNetwork
from millsight.methods.classifier.settings import ClassifierSettings
from millsight.training.job import ImageMethod
from millsight.training.tasks.classification import fit_classifier

METHOD = ImageMethod(ClassifierSettings, partial(fit_classifier, build_network=ClassifierNetwork))
