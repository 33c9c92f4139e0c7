"""The interface of a classification network, and the settings that all share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from millsight.core.arrays import Pixels
from millsight.core.schema import PresetSettings
from millsight.nn.trainable import TrainableModel
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.training_metadata import TrainingMetadata


class ClassificationSettings(PresetSettings):
    DEFAULT_SIZE_FRACTION: ClassVar[float] = 0.6
    """The default `size`, as a fraction of the median image's side."""

    size: int | None = Field(None, ge=64, le=1024, multiple_of=32)
    """Images are resized to this square. By default their own size decides."""
    crops: bool = False
    """Where the data has boxes, learn from their crops and not from whole images."""


class ClassificationNetwork(TrainableModel):
    """Has an output for each class and, if it has a background, a last one for clean metal."""

    is_fuzzy = False
    outputs_masks = False
    learns_masks = False
    """Whether `compute_loss` takes a third tensor: uint8 defect masks (N, size, size, 1)."""
    inverse_temperature: Tensor
    """Scales the logits. It is fitted last, to calibrate the probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("inverse_temperature", torch.ones(1), persistent=False)

    def get_output_names(self) -> tuple[str, ...]:
        """Return the name of each tensor that `forward` returns."""
        names = ClassifierOutput._fields
        return names if self.outputs_masks else names[:-1]

    def fit_input_statistics(self, images: Sequence[Pixels]) -> None:
        """Before training: fit any input normalisation on the training `images` (H, W, C)."""

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Map uint8 `images` (N, H, W, C) to the tensors of a `ClassifierOutput`, for export."""

    @abstractmethod
    def compute_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        """Return the loss on uint8 `images` (N, H, W, C) with targets `class_indices` (N)."""

    def fit_on_validation(
        self, batches: Iterable[Tensor], class_indices: Tensor
    ) -> TrainingMetadata:
        """Before export: fit on validation `batches` and `class_indices`, and return metadata."""
        return {}
