"""The optimizer, schedule and augmentation options of a network."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TwoStageSchedule:
    """Train with the backbone frozen first, and go on to all layers only if that falls short."""

    early_stop_metric: float
    first_stage_fraction: float = 0.15
    """The first stage ends after this fraction of the schedule, or earlier on a plateau."""
    second_stage_lr_factor: float = 1.0
    """Multiplies the learning rate in the second stage."""


@dataclass(frozen=True)
class TrainingRecipe:
    learning_rate: float = 2.5e-3
    backbone_lr_factor: float = 0.5
    """As a fraction of `learning_rate`."""
    weight_decay: float = 0.1
    muon: Literal["all", "head", "none"] = "all"
    """On layers as wide as ResNet50's, a step of Muon costs more than the batch."""
    max_batch_size: int = 32
    """A slow network gets further in its time with more, smaller steps."""
    stages: TwoStageSchedule | None = None
    freeze_early_layers: bool = True
    quarter_turns: bool = False
    """Off by default: on strip, along and across often tell classes apart."""
    decays_learning_rate: bool = True
    """Warm up, and then decay linearly. Otherwise the rate is constant within a stage."""
    decouples_weight_decay: bool = True
    """AdamW. Otherwise Adam, whose weight decay is an L2 penalty."""
    uses_ema: bool = True
    """Validate and export a moving average of the weights, and not the latest ones."""


DEFAULT_RECIPE = TrainingRecipe()
LARGE_PRETRAINED_RECIPE = TrainingRecipe(
    learning_rate=2e-3, backbone_lr_factor=0.15, weight_decay=0.05, muon="head", max_batch_size=8
)
