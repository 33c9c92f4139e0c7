"""The base class of detection, classification and anomaly networks."""

from abc import ABC

from torch import nn

from millsight.nn.backbone import BackboneBase
from millsight.nn.recipe import DEFAULT_RECIPE


class TrainableModel(nn.Module, ABC):
    """Takes uint8 images (N, H, W, C). Submodule names are the keys of stored weights."""

    backbone: BackboneBase
    recipe = DEFAULT_RECIPE
    export_seconds: float = 34
    """About how long tracing and quantising take, which a budget must reserve."""
    stage = 2
    """The stage that the training is in, where the recipe has two."""
    class_layers: tuple[str, ...] = ()
    """Part of the name of each parameter or buffer whose rows go class by class."""
