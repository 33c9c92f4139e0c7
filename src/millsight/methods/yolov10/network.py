"""YOLOv10: backbone, path-aggregation neck, and two heads of the same shape."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from millsight.methods.yolov10.blocks import (
    ConvSilu,
    CrossStagePartial,
    PartialSelfAttention,
    SpatialPyramidPooling,
    build_bottleneck,
    build_compact_inverted_block,
    build_decoupled_downsampling,
    build_depthwise_conv,
    build_residual_bottleneck,
)
from millsight.methods.yolov10.loss import BIN_COUNT, YoloV10Predictions, compute_head_loss
from millsight.methods.yolov10.settings import NATIVE_BACKBONE, YoloV10Settings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import STRIDES, BackboneBase, TimmBackbone
from millsight.nn.blocks import (
    build_output_layer,
    compute_embeddings,
    compute_grid_coordinates,
    normalize_exposure,
)
from millsight.nn.detection import DetectionNetwork

LEVEL_WIDTHS = 64, 128, 256
TOWER_WIDTH = 64
# The logits that scores start from: the more anchors a level has, the fewer of them hold a defect.
_PRIOR_LOGITS = -7.5, -6.3, -5.1


class NanoBackbone(BackboneBase):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.channels = list(LEVEL_WIDTHS)
        stem = (
            ConvSilu(channel_count, 16, 3, 2),
            ConvSilu(16, 32, 3, 2),
            CrossStagePartial(32, 32, build_residual_bottleneck),
        )
        self.stages = nn.ModuleList(
            [
                nn.Sequential(
                    *stem,
                    ConvSilu(32, 64, 3, 2),
                    CrossStagePartial(64, 64, build_residual_bottleneck, 2),
                ),
                nn.Sequential(
                    build_decoupled_downsampling(64, 128),
                    CrossStagePartial(128, 128, build_residual_bottleneck, 2),
                ),
                nn.Sequential(
                    build_decoupled_downsampling(128, 256),
                    CrossStagePartial(256, 256, build_residual_bottleneck),
                ),
            ]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class YoloV10Head(nn.Module):
    side_signs: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("side_signs", torch.tensor([-1.0, -1, 1, 1]), persistent=False)
        class_tower_width = max(TOWER_WIDTH, min(class_count, 100))
        self.box_towers = nn.ModuleList(
            nn.Sequential(ConvSilu(width, TOWER_WIDTH, 3), ConvSilu(TOWER_WIDTH, TOWER_WIDTH, 3))
            for width in LEVEL_WIDTHS
        )
        self.class_towers = nn.ModuleList(
            nn.Sequential(
                build_depthwise_conv(w),
                ConvSilu(w, class_tower_width),
                build_depthwise_conv(class_tower_width),
                ConvSilu(class_tower_width, class_tower_width),
            )
            for w in LEVEL_WIDTHS
        )
        self.locate = nn.ModuleList(
            build_output_layer(TOWER_WIDTH, 4 * BIN_COUNT) for _ in LEVEL_WIDTHS
        )
        self.classify = nn.ModuleList(
            build_output_layer(class_tower_width, class_count, prior_logit)
            for prior_logit in _PRIOR_LOGITS
        )
        for layer in self.locate:  # Boxes start a few cells wide, not the size of a whole tile.
            layer.get_parameter("bias").data = -0.4 * torch.arange(BIN_COUNT).repeat(4)

    def forward(self, levels: Sequence[Tensor], dropout: float = 0.0) -> YoloV10Predictions:
        box_features = [tower(x) for tower, x in zip(self.box_towers, levels, strict=True)]
        class_features = [
            nn.functional.dropout(tower(x), dropout, self.training and dropout > 0)
            for tower, x in zip(self.class_towers, levels, strict=True)
        ]
        grids = [compute_grid_coordinates(x) + 0.5 for x in levels]
        strides = torch.cat([g[:, :1] * 0 + s for g, s in zip(grids, STRIDES, strict=True)])
        points = torch.cat(grids) * strides
        bins = predict_per_anchor(self.locate, box_features).reshape(
            levels[0].shape[0], -1, 4, BIN_COUNT
        )
        distances = (bins.softmax(3) * torch.arange(BIN_COUNT, device=bins.device)).sum(3) * strides
        boxes = points.repeat(1, 2) + distances * self.side_signs
        return YoloV10Predictions(
            boxes,
            predict_per_anchor(self.classify, class_features),
            bins,
            points,
            strides,
            box_features,
        )


def predict_per_anchor(layers: nn.ModuleList, levels: Sequence[Tensor]) -> Tensor:
    """Apply each of `layers` to its map in `levels`, and return (N, anchors, outputs)."""
    outputs = [layer(x).flatten(2) for layer, x in zip(layers, levels, strict=True)]
    return torch.cat(outputs, 2).transpose(1, 2)


def upsample_nearest(features: Tensor, _level: int) -> Tensor:
    """Double the size of `features` (N, C, h, w), at any pyramid level."""
    return interpolate(features, scale_factor=2.0)


class YoloV10(DetectionNetwork):
    export_seconds = 58
    class_layers: tuple[str, ...] = ("classify",)

    def __init__(
        self,
        settings: YoloV10Settings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self._inference_head_name = settings.answer_with
        self.needs_nms = settings.answer_with != "one-to-one"
        is_native = settings.backbone == NATIVE_BACKBONE
        self.recipe = settings.build_recipe(backbone_lr_factor=1.0 if is_native else 0.5)
        self.backbone = (
            NanoBackbone(channel_count)
            if is_native
            else TimmBackbone(settings.backbone, channel_count, pretrained)
        )
        self.lateral = nn.ModuleList(
            nn.Identity() if is_native else ConvSilu(in_channels, width)
            for in_channels, width in zip(self.backbone.channels, LEVEL_WIDTHS, strict=True)
        )
        self.context = nn.Sequential(SpatialPyramidPooling(256), PartialSelfAttention(256))
        self.middle_up = CrossStagePartial(384, 128, build_bottleneck)
        self.fine_up = CrossStagePartial(192, 64, build_bottleneck)
        self.fine_down = ConvSilu(64, 64, 3, 2)
        self.middle_down = build_decoupled_downsampling(128, 128)
        self.middle_out = CrossStagePartial(192, 128, build_bottleneck)
        self.coarse_out = CrossStagePartial(384, 256, build_compact_inverted_block)
        self.one_to_many, self.one_to_one = YoloV10Head(class_count), YoloV10Head(class_count)

    def select_inference_head(self, compute_metric: Callable[[], float]) -> None:
        if self._inference_head_name == "best":
            metric_with_nms = compute_metric()
            self.needs_nms = False
            self.needs_nms = metric_with_nms > compute_metric()

    def get_inference_head(self) -> YoloV10Head:
        return self.one_to_many if self.needs_nms else self.one_to_one

    def extract_features(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the backbone's maps of `images` at `LEVEL_WIDTHS`, and the embeddings."""
        maps = self.backbone(images)
        levels = [layer(features) for layer, features in zip(self.lateral, maps, strict=True)]
        return levels, compute_embeddings(maps[0])

    def run_neck(
        self, levels: Sequence[Tensor], upsample: Callable[[Tensor, int], Tensor] = upsample_nearest
    ) -> list[Tensor]:
        """Fuse `levels`. `upsample` doubles a map, to the size of the level whose index it gets."""
        fine, middle, coarse = levels
        coarse = self.context(coarse)
        middle = self.middle_up(torch.cat([upsample(coarse, 1), middle], 1))
        fine = self.fine_up(torch.cat([upsample(middle, 0), fine], 1))
        middle = self.middle_out(torch.cat([self.fine_down(fine), middle], 1))
        return [fine, middle, self.coarse_out(torch.cat([self.middle_down(middle), coarse], 1))]

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        features, embeddings = self.extract_features(normalize_exposure(tiles))
        predicted = self.get_inference_head()(self.run_neck(features))
        return predicted.boxes, predicted.logits.sigmoid(), embeddings

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        levels = self.run_neck(self.extract_features(normalize_exposure(tiles))[0])
        many, one = self.one_to_many(levels), self.one_to_one([x.detach() for x in levels])
        loss = (
            compute_head_loss(many, targets, top_k=10)[0]
            + compute_head_loss(one, targets, top_k=1)[0]
        )
        return loss, many.logits.detach().amax((1, 2)).sigmoid()
