"""YOLOv10 with the fuzzy parts. A part that is switched off has no layers."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from millsight.methods.fuzzy_yolo.loss import compute_centre_width_loss, compute_dice_loss
from millsight.methods.fuzzy_yolo.settings import FuzzyYoloSettings
from millsight.methods.yolov10 import network as yolov10
from millsight.methods.yolov10.blocks import ConvLinear, ConvSilu
from millsight.methods.yolov10.loss import YoloV10Predictions, compute_head_loss
from millsight.nn import fuzzy
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import STRIDES
from millsight.nn.blocks import ConvBlock, build_output_layer, normalize_exposure
from millsight.nn.boxes import compute_box_sizes
from millsight.runtime.detection_extras import HEAT_MAP_STRIDE
from millsight.runtime.manifest import ExtraOutput

_REGION_SIZE = 32


class MembershipBranch(nn.Module):
    """Maps images to each cell's membership of "defect". It is initialised to 0.5 everywhere."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.near = nn.Sequential(
            ConvBlock(channel_count, 16, 5, HEAT_MAP_STRIDE), ConvBlock(16, 16, 3)
        )
        self.far = nn.Sequential(
            ConvBlock(16, 32, 3, 2), ConvBlock(32, 32, 3, 2), ConvBlock(32, 16, 3)
        )
        self.decide = nn.Sequential(ConvBlock(16, 16, 3), last := build_output_layer(16, 1))
        nn.init.zeros_(last.weight)

    def forward(self, images: Tensor) -> Tensor:
        near = self.near(images)
        return self.decide(near + _upsample_bilinear(self.far(near), 4)).sigmoid()


def _upsample_bilinear(features: Tensor, factor: int) -> Tensor:
    return interpolate(features, scale_factor=float(factor), mode="bilinear")


class _NeckOutput(NamedTuple):
    levels: list[Tensor]
    embeddings: Tensor
    images: Tensor
    membership: Tensor | None


class FuzzyYolo(yolov10.YoloV10):
    class_layers = ("classify", "spreads")

    def __init__(
        self,
        settings: FuzzyYoloSettings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__(settings, class_count, channel_count, pretrained)
        self.settings = settings
        self.learns_masks = settings.mask_weight > 0
        widths = yolov10.LEVEL_WIDTHS
        self.membership = MembershipBranch(channel_count) if settings.has_membership_map else None
        self.convolutions = nn.ModuleList(
            ConvSilu(width, width, 3, groups=width // 64)
            for width in widths
            if settings.fuzzy_convolution
        )
        self.joins = nn.ModuleList(
            ConvLinear(finer, 2 * finer) for finer in widths[:-1] if settings.piecewise_pooling
        )
        # For the one-to-one head, then for the one-to-many.
        self.centre_widths = nn.ModuleList(
            build_output_layer(yolov10.TOWER_WIDTH, 2, -2.0)
            for _ in widths * 2
            if settings.fuzzy_centres
        )
        # At this spread, memberships start about as low as probabilities would.
        spreads = nn.Parameter(torch.full((class_count,), 0.95))
        self.spreads = spreads if settings.class_memberships else None
        self.scores_are_memberships = settings.class_memberships
        is_enabled: dict[ExtraOutput, bool] = {
            "centre_width": settings.fuzzy_centres,
            "heat": settings.has_membership_map,
        }
        self.extras = tuple(name for name, enabled in is_enabled.items() if enabled)

    def _extract_neck_features(self, tiles: Tensor) -> _NeckOutput:
        settings, images = self.settings, normalize_exposure(tiles)
        if self.membership is None:
            levels, embeddings = self.extract_features(images)
            return _NeckOutput(self.run_neck(levels), embeddings, images, None)
        membership = self.membership(images)
        backbone_input = images
        if settings.membership_input:
            backbone_input = fuzzy.blend_with_background(
                images, _upsample_bilinear(membership, HEAT_MAP_STRIDE), _REGION_SIZE
            )
        levels, embeddings = self.extract_features(backbone_input)
        memberships = [avg_pool2d(membership, stride // HEAT_MAP_STRIDE) for stride in STRIDES]
        for level, convolution in enumerate(self.convolutions):
            levels[level] = levels[level] + convolution(memberships[level] * levels[level])
        for level, join in enumerate(self.joins):
            pooled = fuzzy.estimate_background(levels[level], memberships[level], 2)
            levels[level + 1] = levels[level + 1] + join(pooled)

        def upsample(features: Tensor, level: int) -> Tensor:
            """A defect keeps its edges; the background is interpolated."""
            nearest, smooth = (
                yolov10.upsample_nearest(features, level),
                _upsample_bilinear(features, 2),
            )
            return smooth + memberships[level] * (nearest - smooth)

        levels = self.run_neck(
            levels, upsample if settings.piecewise_interpolation else yolov10.upsample_nearest
        )
        return _NeckOutput(levels, embeddings, images, membership)

    def _predict(self, head: yolov10.YoloV10Head, levels: list[Tensor]) -> YoloV10Predictions:
        uses_dropout = self.recipe.stages and self.stage == 2
        predicted: YoloV10Predictions = head(
            levels, fuzzy.SECOND_STAGE_DROPOUT if uses_dropout else 0.0
        )
        if self.spreads is None:
            return predicted
        return predicted._replace(
            logits=fuzzy.compute_shoulder_logits(predicted.logits, self.spreads.exp())
        )

    def _predict_centre_widths(self, predicted: YoloV10Predictions, is_one_to_many: bool) -> Tensor:
        """Half the base of each centre's triangle, as a fraction of the box's size."""
        features = [x.detach() for x in predicted.box_features]
        layers = self.centre_widths[3:] if is_one_to_many else self.centre_widths[:3]
        return yolov10.predict_per_anchor(layers, features).clamp(max=1).exp()

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        neck_output = self._extract_neck_features(tiles)
        predicted = self._predict(self.get_inference_head(), neck_output.levels)
        outputs = [predicted.boxes, predicted.logits.sigmoid(), neck_output.embeddings]
        if self.settings.fuzzy_centres:
            relative_widths = self._predict_centre_widths(predicted, self.needs_nms)
            outputs.append(relative_widths * compute_box_sizes(predicted.boxes))
        if neck_output.membership is not None:
            outputs.append(neck_output.membership[:, 0])
        return tuple(outputs)

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        settings, neck_output = self.settings, self._extract_neck_features(tiles)
        many = self._predict(self.one_to_many, neck_output.levels)
        one = self._predict(self.one_to_one, [x.detach() for x in neck_output.levels])
        loss, positive = compute_head_loss(many, targets, 10, settings.least_quality)
        loss = loss + compute_head_loss(one, targets, 1, settings.least_quality)[0]
        for predicted in (one, many) if settings.fuzzy_centres else ():
            # Over the ten best anchors: the very best alone would understate the error.
            positive_index = positive.image_indices, positive.anchor_indices
            boxes = predicted.boxes[positive_index].detach()
            widths = self._predict_centre_widths(predicted, predicted is many)[positive_index]
            loss = loss + compute_centre_width_loss(widths, boxes, positive.boxes)
        if neck_output.membership is not None:
            target_mask = avg_pool2d(targets.masks.permute(0, 3, 1, 2) / 255, HEAT_MAP_STRIDE)
            loss = loss + settings.mask_weight * compute_dice_loss(
                neck_output.membership, target_mask
            )
            if self.stage == 2 and settings.variance_weight:
                membership = _upsample_bilinear(neck_output.membership, HEAT_MAP_STRIDE)
                variance = fuzzy.compute_background_variance(
                    neck_output.images, membership, _REGION_SIZE
                )
                loss = loss + settings.variance_weight * variance
        return loss, many.logits.detach().amax((1, 2)).sigmoid()
