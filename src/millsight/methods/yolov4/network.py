"""CSPDarknet53, spatial pyramid pooling, a path-aggregation neck and anchor heads."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from timm.models.cspnet import model_cfgs
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import DropBlock2d

from millsight.core.arrays import Array
from millsight.methods.yolov4.loss import (
    ANCHORS_PER_LEVEL,
    YoloV4Predictions,
    compute_anchor_loss,
    fit_anchors,
)
from millsight.methods.yolov4.settings import YoloV4Settings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import STRIDES, PretrainedWeightsError, TimmBackbone
from millsight.nn.blocks import (
    PRIOR_LOGIT,
    ConvBlock,
    apply_spatial_pyramid_pooling,
    build_output_layer,
    compute_embeddings,
    compute_grid_coordinates,
    normalize_exposure,
)
from millsight.nn.boxes import (
    centre_size_to_corners,
    compute_distance_iou,
    compute_nms_suppression_mask,
    select_top_k,
)
from millsight.nn.detection import DetectionNetwork
from millsight.nn.recipe import LARGE_PRETRAINED_RECIPE, TrainingRecipe

_DARKNET = "cspdarknet53"
_PRE_NMS_TOP_K, _NMS_DIOU, _NMS_ITERATIONS = 150, 0.4, 3

ConvLeakyRelu = partial(ConvBlock, activation=partial(nn.LeakyReLU, 0.1))  # type: ignore[arg-type]


def _build_darknet(width: float, channel_count: int, pretrained: bool | Path) -> TimmBackbone:
    full_config = model_cfgs[_DARKNET]
    stages = tuple(int(count * width) for count in full_config.stages.out_chs)
    build = partial(
        TimmBackbone,
        _DARKNET,
        channel_count,
        act_layer="mish",
        drop_path_rate=0.0,
        stem=replace(full_config.stem, out_chs=int(32 * width)),
        stages=replace(full_config.stages, out_chs=stages),
    )
    try:
        return build(width == 1 and pretrained)
    except PretrainedWeightsError:
        return build(False)  # `prepare_network` reports it.


def _build_alternating_convs(in_channels: int, width: int, count: int) -> nn.Module:
    """1 x 1 layers of `width`, with 3 x 3 ones twice as wide between them."""
    layers: list[nn.Module] = [ConvLeakyRelu(in_channels, width)]
    for _ in range(count // 2):
        layers += [ConvLeakyRelu(width, 2 * width, 3), ConvLeakyRelu(2 * width, width)]
    return nn.Sequential(*layers)


class YoloV4(DetectionNetwork):
    export_seconds = 85
    needs_nms = False
    class_layers = ("classify",)
    anchor_sizes: Tensor

    def __init__(
        self,
        settings: YoloV4Settings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.backbone = _build_darknet(settings.width, channel_count, pretrained)
        self.recipe = (
            TrainingRecipe(backbone_lr_factor=1.0, max_batch_size=12)
            if settings.width <= 0.5
            else LARGE_PRETRAINED_RECIPE
        )
        fine, middle, coarse = widths = [count // 2 for count in self.backbone.channels]
        self.drop = DropBlock2d(0.05, 3)
        self.before_pooling = _build_alternating_convs(2 * coarse, coarse, 3)
        self.after_pooling = _build_alternating_convs(4 * coarse, coarse, 3)
        self.lateral, self.narrow = (
            nn.ModuleList(ConvLeakyRelu(2 * width, width) for width in (fine, middle))
            for _ in range(2)
        )
        self.top_down = nn.ModuleList(_build_alternating_convs(2 * w, w, 5) for w in (fine, middle))
        self.halve = nn.ModuleList(
            ConvLeakyRelu(width, 2 * width, 3, 2) for width in (fine, middle)
        )
        self.bottom_up = nn.ModuleList(
            _build_alternating_convs(2 * w, w, 5) for w in (middle, coarse)
        )
        self.towers = nn.ModuleList(ConvLeakyRelu(width, 2 * width, 3) for width in widths)
        self.locate, self.objectness, self.classify = (
            nn.ModuleList(
                build_output_layer(2 * w, ANCHORS_PER_LEVEL * count, initial_bias) for w in widths
            )
            for count, initial_bias in ((4, 0.0), (1, PRIOR_LOGIT), (class_count, 0.0))
        )
        self.register_buffer("anchor_sizes", torch.ones(len(STRIDES), ANCHORS_PER_LEVEL, 2))

    def fit_box_priors(self, box_sizes: Array) -> None:
        self.anchor_sizes.copy_(torch.from_numpy(fit_anchors(box_sizes)).view_as(self.anchor_sizes))

    def _predict(self, tiles: Tensor) -> tuple[YoloV4Predictions, Tensor]:
        maps = self.backbone(normalize_exposure(tiles))
        levels = [self.drop(maps[0]), self.drop(maps[1]), self.before_pooling(maps[2])]
        levels[2] = self.after_pooling(apply_spatial_pyramid_pooling(levels[2]))
        for i in (1, 0):
            upsampled = interpolate(self.narrow[i](levels[i + 1]), scale_factor=2.0)
            levels[i] = self.top_down[i](torch.cat([self.lateral[i](levels[i]), upsampled], 1))
        for i in (0, 1):
            levels[i + 1] = self.bottom_up[i](
                torch.cat([self.halve[i](levels[i]), levels[i + 1]], 1)
            )

        parts = []
        for level, (stride, tower) in enumerate(zip(STRIDES, self.towers, strict=True)):
            x = tower(levels[level])
            raw, objectness, logits = (
                _predict_per_anchor(layers[level], x)
                for layers in (self.locate, self.objectness, self.classify)
            )
            points = (compute_grid_coordinates(x).repeat(ANCHORS_PER_LEVEL, 1) + 0.5) * stride
            shapes = (self.anchor_sizes[level, :, None] + 0 * compute_grid_coordinates(x)).reshape(
                1, -1, 2
            )
            # A centre may lie past its cell's edge, which a bare sigmoid could only approach.
            centre = points + (2 * raw[..., :2].sigmoid() - 1) * stride
            boxes = centre_size_to_corners(centre, shapes * raw[..., 2:].clamp(max=3).exp())
            parts.append((boxes, objectness, logits, points[None], shapes, 0 * shapes + stride))
        joined = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        return YoloV4Predictions(*joined), compute_embeddings(maps[0])

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        predicted, embeddings = self._predict(tiles)
        scores = predicted.objectness.sigmoid() * predicted.logits.sigmoid()
        boxes, scores = select_top_k(scores.amax(2), _PRE_NMS_TOP_K, predicted.boxes, scores)
        overlaps = compute_distance_iou(boxes[:, :, None], boxes[:, None])
        return (
            boxes,
            scores * ~compute_nms_suppression_mask(overlaps, scores, _NMS_DIOU, _NMS_ITERATIONS),
            embeddings,
        )

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        predicted, _ = self._predict(tiles)
        top_scores = predicted.objectness.detach().amax((1, 2)).sigmoid()
        return compute_anchor_loss(predicted, targets), top_scores


def _predict_per_anchor(layer: nn.Module, features: Tensor) -> Tensor:
    """N x (anchors x cells) x outputs."""
    outputs = layer.get_parameter("bias").numel() // ANCHORS_PER_LEVEL
    return layer(features).reshape(features.shape[0], int(outputs), -1).transpose(1, 2)
