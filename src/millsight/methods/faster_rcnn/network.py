"""ResNet50, a region proposal network, RoI pooling, and heads for the class and the box.

torchvision's own model works through lists of images, and so exports for one batch size only.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import roi_pool

from millsight.core.arrays import Array
from millsight.methods.faster_rcnn.loss import (
    compute_roi_head_loss,
    compute_rpn_loss,
    decode_boxes,
    sample_regions,
)
from millsight.methods.faster_rcnn.settings import FasterRcnnSettings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import (
    ConvBlock,
    build_output_layer,
    compute_embeddings,
    compute_grid_coordinates,
    normalize_exposure,
    promote_bfloat16,
)
from millsight.nn.boxes import (
    centre_size_to_corners,
    compute_iou,
    compute_nms_suppression_mask,
    select_top_k,
)
from millsight.nn.detection import DetectionNetwork
from millsight.nn.heads import ClassificationHead
from millsight.nn.recipe import LARGE_PRETRAINED_RECIPE

_STRIDE = 8
_WIDTH, _POOLED_WIDTH, _POOLED_SIZE, _HIDDEN_WIDTH = 128, 64, 7, 256
_ASPECT_RATIOS = 0.5, 1.0, 2.0
_ANCHOR_COUNT = 9
_PRE_NMS_TOP_K, _POST_NMS_TOP_K, _NMS_IOU = 400, 150, 0.7


class _RpnOutput(NamedTuple):
    features: Tensor
    anchors: Tensor
    logits: Tensor
    deltas: Tensor
    regions: Tensor
    embeddings: Tensor


class FasterRcnn(DetectionNetwork):
    recipe = LARGE_PRETRAINED_RECIPE
    class_layers = ("per_class",)
    anchor_sizes: Tensor

    def __init__(
        self,
        settings: FasterRcnnSettings,
        class_count: int,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.backbone = TimmBackbone(
            settings.backbone, channel_count, pretrained, drop_path_rate=0.0
        )
        self.lateral = nn.ModuleList(ConvBlock(c, _WIDTH) for c in self.backbone.channels)
        self.propose = ConvBlock(_WIDTH, _WIDTH, 3)
        self.narrow = ConvBlock(_WIDTH, _POOLED_WIDTH, 3)
        self.objectness = build_output_layer(_WIDTH, _ANCHOR_COUNT)
        self.anchor_deltas = build_output_layer(_WIDTH, 4 * _ANCHOR_COUNT)
        self.register_buffer("anchor_sizes", torch.ones(_ANCHOR_COUNT, 2))
        self.hidden = nn.Sequential(
            nn.Flatten(),
            nn.Linear(_POOLED_WIDTH * _POOLED_SIZE**2, _HIDDEN_WIDTH),
            nn.LayerNorm(_HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.ReLU(),
        )
        self.columns = ClassificationHead(_HIDDEN_WIDTH, class_count, background=True)
        self.box_deltas = nn.Linear(_HIDDEN_WIDTH, 4)
        nn.init.normal_(self.box_deltas.weight, std=0.001)

    def fit_box_priors(self, box_sizes: Array) -> None:
        """Three scales that span the data's boxes, each at three ratios."""
        scales = np.percentile(np.sqrt(box_sizes.prod(axis=1)), [15, 55, 90])
        shapes = [(s * ratio**0.5, s / ratio**0.5) for s in scales for ratio in _ASPECT_RATIOS]
        self.anchor_sizes.copy_(torch.tensor(shapes))

    def _run_rpn(self, tiles: Tensor) -> _RpnOutput:
        maps = self.backbone(normalize_exposure(tiles))
        # At the small inputs that a CPU affords, the last map alone is too coarse to pool from.
        features = self.lateral[2](maps[2])
        for level in (1, 0):
            features = self.lateral[level](maps[level]) + interpolate(features, scale_factor=2.0)
        shared, count = self.propose(features), tiles.shape[0]
        logits = self.objectness(shared).permute(0, 2, 3, 1).reshape(count, -1, 1)
        deltas = self.anchor_deltas(shared).permute(0, 2, 3, 1).reshape(count, -1, 4)
        points = (compute_grid_coordinates(features) + 0.5) * _STRIDE
        anchors = centre_size_to_corners(points[:, None], self.anchor_sizes).reshape(-1, 4)

        end = points.amax(0).repeat(2) + _STRIDE / 2
        boxes = torch.minimum(decode_boxes(anchors, deltas.detach()).relu(), end)
        boxes, scores = select_top_k(
            logits[..., 0], _PRE_NMS_TOP_K, boxes, logits.detach().sigmoid()
        )
        suppressed = compute_nms_suppression_mask(
            compute_iou(boxes[:, :, None], boxes[:, None]), scores, _NMS_IOU
        )
        (regions,) = select_top_k((scores - suppressed.float())[..., 0], _POST_NMS_TOP_K, boxes)
        return _RpnOutput(
            promote_bfloat16(self.narrow(features)),
            anchors,
            logits[..., 0],
            deltas,
            regions,
            compute_embeddings(maps[0]),
        )

    def _run_roi_head(self, features: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """For N x R regions, the classes' logits and the corrections to the boxes."""
        image_indices = torch.arange(regions.shape[0], device=regions.device)[:, None, None]
        # RoI pooling rounds to cells and includes both ends.
        rois = torch.cat([image_indices + 0 * regions[..., :1], regions - _STRIDE / 2], 2).reshape(
            -1, 5
        )
        hidden = self.hidden(roi_pool(features, rois, (_POOLED_SIZE, _POOLED_SIZE), 1 / _STRIDE))
        hidden = hidden.reshape(regions.shape[0], -1, _HIDDEN_WIDTH)
        return self.columns(hidden), promote_bfloat16(self.box_deltas(hidden))

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        rpn_output = self._run_rpn(tiles)
        logits, deltas = self._run_roi_head(rpn_output.features, rpn_output.regions)
        return (
            decode_boxes(rpn_output.regions, deltas),
            logits.softmax(2)[..., :-1],
            rpn_output.embeddings,
        )

    def compute_loss(self, tiles: Tensor, targets: DetectionTargets) -> tuple[Tensor, Tensor]:
        rpn_output = self._run_rpn(tiles)
        regions = sample_regions(rpn_output.regions, targets)
        logits, deltas = self._run_roi_head(rpn_output.features, regions)
        loss = compute_rpn_loss(rpn_output.anchors, rpn_output.logits, rpn_output.deltas, targets)
        top_scores = logits.detach().softmax(2)[..., :-1].amax((1, 2))
        return loss + compute_roi_head_loss(regions, logits, deltas, targets), top_scores
