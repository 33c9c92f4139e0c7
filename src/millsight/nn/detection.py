"""The interface of a detection network, and the settings that all share."""

from abc import abstractmethod
from collections.abc import Callable

from pydantic import Field
from torch import Tensor

from millsight.core.arrays import Array
from millsight.core.schema import PresetSettings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.trainable import TrainableModel
from millsight.runtime.manifest import ExtraOutput


class DetectionSettings(PresetSettings):
    size: int | None = Field(None, ge=64, le=2048, multiple_of=32)
    """The side that the median image is resized to. By default the data and the budget decide."""


class DetectionNetwork(TrainableModel):
    needs_nms = True
    extras: tuple[ExtraOutput, ...] = ()
    scores_are_memberships = False
    learns_masks = False

    def get_output_names(self) -> tuple[str, ...]:
        """Return the name of each tensor that `forward` returns."""
        return "boxes", "scores", "embeddings", *self.extras

    def fit_box_priors(self, box_sizes: Array) -> None:
        """Before a new training: adapt anchors to `box_sizes` (B, 2), in network pixels."""

    def select_inference_head(self, compute_metric: Callable[[], float]) -> None:
        """After training: keep the head for which `compute_metric` is highest."""

    @abstractmethod
    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        """Map uint8 `tiles` (N, H, W, C) to the tensors of a `DetectorOutput`, for export."""

    @abstractmethod
    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        """Return the loss of `tiles` on `targets`, and each tile's top score for mining (N)."""
