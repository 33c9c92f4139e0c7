"""The registry's entry for `fuzzy-resnet`."""

from functools import partial

from millsight.methods.fuzzy_resnet.network import FuzzyResNet
from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.training.job import ImageMethod
from millsight.training.tasks.classification import fit_classifier

METHOD = ImageMethod(FuzzyResNetSettings, partial(fit_classifier, build_network=FuzzyResNet))
