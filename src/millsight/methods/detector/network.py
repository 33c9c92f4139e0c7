"""Backbone, a light two-way feature pyramid, and a head on each of its three levels.

Only plain convolutions, additions and ReLU follow the backbone: they are what INT8 speeds up.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from millsight.methods.detector.loss import DetectorPredictions, compute_detection_loss
from millsight.methods.detector.settings import DetectorSettings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import STRIDES, TimmBackbone
from millsight.nn.blocks import (
    PRIOR_LOGIT,
    ConvBlock,
    build_output_layer,
    compute_embeddings,
    compute_grid_coordinates,
    normalize_exposure,
)
from millsight.nn.detection import DetectionNetwork
from millsight.nn.recipe import LARGE_PRETRAINED_RECIPE

_LARGE_BACKBONE_CHANNELS = 512
# The axes of a flip, and the order in which it predicts the left, top, right and bottom distances.
_SIDE_ORDER_BY_FLIP = {(3,): [2, 1, 0, 3], (2,): [0, 3, 2, 1], (2, 3): [2, 3, 0, 1]}


def _average_flips(maps: Tensor, has_side_channels: bool) -> Tensor:
    """Undo the flips of `maps` (4 N, C, h, w), and return their mean (N, C, h, w)."""
    total, *flipped_maps = torch.unflatten(maps, 0, (1 + len(_SIDE_ORDER_BY_FLIP), -1))
    for flipped, (axes, side_order) in zip(flipped_maps, _SIDE_ORDER_BY_FLIP.items(), strict=True):
        total = total + (flipped[:, side_order] if has_side_channels else flipped).flip(axes)
    return total / (1 + len(flipped_maps))


class DetectorNetwork(DetectionNetwork):
    class_layers = ("classify", "presence")
    side_signs: Tensor

    def __init__(
        self,
        settings: DetectorSettings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        width = settings.width
        self.backbone = backbone = TimmBackbone(settings.backbone, channel_count, pretrained)
        if backbone.channels[-1] >= _LARGE_BACKBONE_CHANNELS:
            self.recipe = LARGE_PRETRAINED_RECIPE
        self.averages_flips = settings.flips
        if settings.flips:
            self.export_seconds *= 2
        self.register_buffer("side_signs", torch.tensor([-1.0, -1, 1, 1]), persistent=False)
        self.lateral = nn.ModuleList(
            ConvBlock(in_channels, width) for in_channels in backbone.channels
        )
        self.summary = ConvBlock(backbone.channels[-1], 2 * width)
        self.context = nn.Conv2d(2 * width, width, 1)
        self.presence = nn.Conv2d(2 * width, class_count, 1)
        self.smooth = nn.ModuleList(ConvBlock(width, width, 3) for _ in STRIDES)
        self.down = nn.ModuleList(ConvBlock(width, width, 3, stride=2) for _ in STRIDES[1:])
        # The finest level has most cells, so it gets the cheapest tower.
        self.towers = nn.ModuleList(ConvBlock(width, width, kernel) for kernel in (1, 3, 3))
        self.classify = nn.ModuleList(
            build_output_layer(width, class_count, PRIOR_LOGIT) for _ in STRIDES
        )
        self.locate = nn.ModuleList(build_output_layer(width, 4, 1.0) for _ in STRIDES)

    def predict(self, tiles: Tensor, averages_flips: bool = False) -> DetectorPredictions:
        """Return the raw predictions for uint8 `tiles` (N, H, W, C).

        With `averages_flips`, boxes and logits are means over four flips of each tile.
        """
        images = normalize_exposure(tiles)
        if averages_flips:
            images = torch.cat([images, *(images.flip(axes) for axes in _SIDE_ORDER_BY_FLIP)])
        features = self.backbone(images)
        # A texture such as crazing is classified from the whole tile, not from one cell.
        summary = self.summary(features[2]).mean((2, 3), keepdim=True)
        context = self.context(summary)
        fine, middle, coarse = (layer(x) for layer, x in zip(self.lateral, features, strict=True))
        coarse = self.smooth[2](coarse + context)
        middle = self.smooth[1](middle + interpolate(coarse, scale_factor=2.0))
        fine = self.smooth[0](fine + interpolate(middle, scale_factor=2.0))
        middle = middle + self.down[0](fine)
        coarse = coarse + self.down[1](middle)

        logits, points, level_distances = [], [], []
        for level, (stride, x) in enumerate(zip(STRIDES, (fine, middle, coarse), strict=True)):
            x = self.towers[level](x)
            class_maps, side_maps = self.classify[level](x), self.locate[level](x)
            if averages_flips:
                class_maps = _average_flips(class_maps, has_side_channels=False)
                side_maps = _average_flips(side_maps, has_side_channels=True)
            logits.append(class_maps.flatten(2))
            # Down to minus half a cell, so that a box may lie beside its anchor.
            level_distances.append((side_maps.flatten(2).clamp(max=6).exp() - 0.5) * stride)
            points.append((compute_grid_coordinates(x) + 0.5) * stride)
        anchors = torch.cat(points)
        distances = torch.cat(level_distances, 2).transpose(1, 2)
        presence, embeddings = self.presence(summary).flatten(1), compute_embeddings(features[0])
        if averages_flips:
            presence, embeddings = presence[: tiles.shape[0]], embeddings[: tiles.shape[0]]
        return DetectorPredictions(
            boxes=anchors.repeat(1, 2) + distances * self.side_signs,
            logits=torch.cat(logits, 2).transpose(1, 2),
            presence=presence,
            points=anchors,
            embeddings=embeddings,
        )

    def forward(self, tiles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        predicted = self.predict(tiles, self.averages_flips)
        # Presence is an auxiliary loss. As a factor here it would suppress small, clear defects.
        return predicted.boxes, predicted.logits.sigmoid(), predicted.embeddings

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        predicted = self.predict(tiles)
        top_scores = predicted.logits.detach().amax((1, 2)).sigmoid()
        return compute_detection_loss(predicted, targets), top_scores
