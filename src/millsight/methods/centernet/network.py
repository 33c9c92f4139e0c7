"""ResNet50, three deconvolutions, and a head each for the heat map, the offset and the size."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d

from millsight.methods.centernet.loss import GAUSSIAN_SIGMA, OUTPUT_STRIDE, compute_centernet_loss
from millsight.methods.centernet.settings import CenterNetSettings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import (
    ConvBlock,
    build_output_layer,
    compute_embeddings,
    compute_grid_coordinates,
    normalize_exposure,
)
from millsight.nn.boxes import centre_size_to_corners
from millsight.nn.detection import DetectionNetwork
from millsight.nn.recipe import LARGE_PRETRAINED_RECIPE

_WIDTHS = 256, 128, 64
# A peak is the highest within one of these distances in cells: about this fraction of its box.
_PEAK_RADII, _PEAK_RADIUS_FRACTION = (2, 4, 7), 0.25
_BILINEAR_TAPS = torch.tensor([0.25, 0.75, 0.75, 0.25])
_BILINEAR_KERNEL = _BILINEAR_TAPS.outer(_BILINEAR_TAPS)


def _build_deconvolution(in_channels: int, out_channels: int) -> nn.Module:
    """Initialised as bilinear upsampling: random taps give lasting checkerboard artefacts."""
    layer = nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False)
    # Larger weights in a wider layer, or the first steps would overwrite them.
    layer.weight.data = (
        0.004 * in_channels**0.5 * torch.randn(in_channels, out_channels, 1, 1) * _BILINEAR_KERNEL
    )
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _build_separable_deconvolution(in_channels: int, out_channels: int) -> nn.Module:
    """A sixteenth of the weights, so it stays smooth through a short training."""
    layer = nn.ConvTranspose2d(out_channels, out_channels, 4, 2, 1, groups=out_channels, bias=False)
    layer.weight.data = _BILINEAR_KERNEL.repeat(out_channels, 1, 1, 1)
    return nn.Sequential(
        ConvBlock(in_channels, out_channels, 3 if in_channels in _WIDTHS else 1), layer
    )


def _compute_local_maxima(heat: Tensor, size: Tensor) -> Tensor:
    """The highest value in a window around each cell, which grows with the cell's box."""
    for axis in (0, 1):
        windows = [(1, 2 * r + 1) if axis == 0 else (2 * r + 1, 1) for r in _PEAK_RADII]
        heat, *wider = (max_pool2d(heat, w, 1, (w[0] // 2, w[1] // 2)) for w in windows)
        for radius, maxima in zip(_PEAK_RADII[1:], wider, strict=True):
            heat = torch.where(
                size[:, axis : axis + 1] * _PEAK_RADIUS_FRACTION >= radius, maxima, heat
            )
    return heat


def _build_tower() -> nn.Module:
    return ConvBlock(_WIDTHS[-1], 64, 3)


class CenterNet(DetectionNetwork):
    needs_nms = False
    recipe = LARGE_PRETRAINED_RECIPE
    class_layers = ("heat_map",)

    def __init__(
        self,
        settings: CenterNetSettings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.backbone = TimmBackbone(
            settings.backbone, channel_count, pretrained, drop_path_rate=0.0
        )
        fine, middle, coarse = self.backbone.channels
        build_upsampler = (
            _build_separable_deconvolution if settings.separable else _build_deconvolution
        )
        self.enlarge = nn.ModuleList(map(build_upsampler, (coarse, *_WIDTHS), _WIDTHS))
        self.shortcuts = nn.ModuleList(
            map(ConvBlock, (middle, fine) if settings.shortcuts else (), _WIDTHS)
        )
        self.heat_tower, self.heat_map = _build_tower(), build_output_layer(64, class_count, -4.0)
        self.offset = nn.Sequential(_build_tower(), build_output_layer(64, 2))
        self.size = nn.Sequential(_build_tower(), build_output_layer(64, 2, 2.3))

    def _predict_maps(self, tiles: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the heat map's logits, each cell's centre and size in cells, and embeddings."""
        early, middle, features = self.backbone(normalize_exposure(tiles))
        for level, upsample in enumerate(self.enlarge):
            features = upsample(features)
            if level < len(self.shortcuts):
                features = features + self.shortcuts[level]((middle, early)[level])
        size = self.size(features).flatten(2).transpose(1, 2).clamp(max=7).exp()
        offset = self.offset(features).flatten(2).transpose(1, 2)
        centre = (
            compute_grid_coordinates(features) + 0.5 + offset * (1 + GAUSSIAN_SIGMA * size.detach())
        )
        return self.heat_map(self.heat_tower(features)), centre, size, compute_embeddings(early)

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        logits, centre, size, embeddings = self._predict_maps(tiles)
        heat = logits.sigmoid()
        # A peak's box is the mean of its neighbouring cells' boxes.
        confidence = heat.amax(1, keepdim=True).square() + 1e-12
        boxes = (
            centre_size_to_corners(centre, size)
            .transpose(1, 2)
            .reshape(heat.shape[0], 4, *heat.shape[2:])
        )
        boxes = avg_pool2d(boxes * confidence, 5, 1, 2) / avg_pool2d(confidence, 5, 1, 2)
        peaks = heat * (heat >= _compute_local_maxima(heat, boxes[:, 2:] - boxes[:, :2]))
        return (
            OUTPUT_STRIDE * boxes.flatten(2).transpose(1, 2),
            peaks.flatten(2).transpose(1, 2),
            embeddings,
        )

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        heat, centre, size, _ = self._predict_maps(tiles)
        loss = compute_centernet_loss(heat, centre, size, targets)
        return loss, heat.detach().amax((1, 2, 3)).sigmoid()
