"""What the segmenter's networks share: a top-down decoder over features at three strides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pixel_shuffle

from millsight.nn.blocks import PRIOR_LOGIT, ConvBlock, build_output_layer
from millsight.nn.recipe import TrainingRecipe


class SegmenterNetwork(nn.Module, ABC):
    """Takes the packed bytes, and gives the outputs, that `SegmentationStep` describes."""

    class_layers: tuple[str, ...] = ("head",)
    recipe: TrainingRecipe
    strength_factor_by_epoch: tuple[Sequence[float], Sequence[float]]
    """Epochs, and the factors on the trainer's augmentation strength to interpolate between."""
    export_seconds: float
    calibrated_pixels_per_second: float
    """Of network pixels. With `export_seconds`, it gives the time that follows the last step."""

    def add_decoder(self, channels: Sequence[int], neck_channels: int, class_count: int) -> None:
        """Add the layers from features with `channels`, through `neck_channels`, to the maps."""
        self.laterals = nn.ModuleList(
            ConvBlock(count, neck_channels, activation=nn.Identity) for count in channels
        )
        self.activation = nn.ReLU(inplace=True)
        self.head = build_output_layer(neck_channels, 4 * class_count, PRIOR_LOGIT)

    @abstractmethod
    def compute_features(self, patches: Tensor) -> list[Tensor]:
        """Map uint8 `patches` (N, H, W / 4, 4 * C) to features at strides 8, 16 and 32."""

    def copy_for_export(self) -> Self:
        """Return an equivalent network that can be traced."""
        return self

    def _decode(self, features: list[Tensor]) -> Tensor:
        merged = self.activation(self.laterals[2](features[2]))
        for level in (1, 0):
            upsampled = interpolate(merged, scale_factor=2.0)
            merged = self.activation(self.laterals[level](features[level]) + upsampled)
        return self.head(merged)

    def compute_maps(self, patches: Tensor) -> Tensor:
        """Return logits (N, classes, H / 4, W / 4)."""
        return pixel_shuffle(self._decode(self.compute_features(patches)), 2)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features = self.compute_features(patches)
        # Early features respond to every texture; later ones have narrowed to the classes.
        return self._decode(features), avg_pool2d(features[0], 4)
