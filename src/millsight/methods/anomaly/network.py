"""A pretrained backbone and a light head, which learn to tell defects from one surface."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pixel_shuffle

from millsight.methods.anomaly.settings import AnomalySettings
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import ConvBlock, build_output_layer, compute_embeddings
from millsight.nn.lighting import normalize_local_brightness
from millsight.nn.recipe import TrainingRecipe
from millsight.nn.trainable import TrainableModel

CELL_SIZE = 4


class AnomalyNetwork(TrainableModel):
    # With ImageNet's first layers kept as they are, thin cracks go unseen.
    recipe = TrainingRecipe(freeze_early_layers=False)

    def __init__(
        self, settings: AnomalySettings, channel_count: int, pretrained: bool | Path
    ) -> None:
        super().__init__()
        width, self.averages_flipped = settings.width, settings.both_ways
        self.backbone = TimmBackbone(
            settings.backbone, channel_count, pretrained, drop_path_rate=0.0
        )
        self.narrow = nn.ModuleList(
            ConvBlock(in_channels, width) for in_channels in self.backbone.channels
        )
        self.mix = nn.ModuleList(ConvBlock(width, width, 3) for _ in range(2))
        self.output = build_output_layer(width, 4, -2.0)

    def compute_logits(self, features: list[Tensor]) -> Tensor:
        """Return the anomaly maps (N, H / 4, W / 4) from the backbone's `features`."""
        fine, middle, coarse = (layer(x) for layer, x in zip(self.narrow, features, strict=True))
        middle = self.mix[1](middle + interpolate(coarse, scale_factor=2.0))
        fine = self.mix[0](fine + interpolate(middle, scale_factor=2.0))
        logits = pixel_shuffle(self.output(fine), 2)
        return avg_pool2d(logits, 3, 1, 1, count_include_pad=False)[:, 0]

    def extract_features(self, tiles: Tensor) -> list[Tensor]:
        """Return the backbone's feature maps of uint8 `tiles` (N, H, W, C)."""
        return self.backbone(normalize_local_brightness(tiles))

    def forward(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        if not self.averages_flipped:
            features = self.extract_features(tiles)
            return self.compute_logits(features), compute_embeddings(features[0])
        images = normalize_local_brightness(tiles)
        features = self.backbone(torch.cat([images, images.flip(2, 3)]))
        logits, count = self.compute_logits(features), tiles.shape[0]
        mean_logits = (logits[:count] + logits[count:].flip(1, 2)) / 2
        return mean_logits, compute_embeddings(features[0])[:count]
