"""A pretrained backbone, pooled at two strides, and a linear head."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import dropout

from millsight.methods.classifier.loss import compute_smoothed_cross_entropy
from millsight.methods.classifier.settings import ClassifierSettings
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import ConvBlock, compute_embeddings, normalize_exposure
from millsight.nn.classification import ClassificationNetwork
from millsight.nn.heads import ClassificationHead

_WIDTH = 96


class ClassifierNetwork(ClassificationNetwork):
    class_layers = ("per_class",)

    def __init__(
        self,
        settings: ClassifierSettings,
        class_count: int,
        background: bool,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.backbone = TimmBackbone(settings.backbone, channel_count, pretrained)
        self.middle, self.coarse = (ConvBlock(c, _WIDTH) for c in self.backbone.channels[1:])
        self.columns = ClassificationHead(3 * _WIDTH, class_count, background)

    def _compute_logits_and_embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        early, middle, coarse = self.backbone(normalize_exposure(images))
        middle = self.middle(middle)
        # Means describe textures; the maximum responds to small defects.
        pooled = [middle.mean((2, 3)), middle.amax((2, 3)) / 4, self.coarse(coarse).mean((2, 3))]
        logits = self.columns(dropout(torch.cat(pooled, 1), 0.1, self.training))
        # With later features in the embeddings, a new kind of defect is out of distribution.
        return logits, torch.cat([compute_embeddings(early), pooled[0]], 1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, embeddings = self._compute_logits_and_embeddings(images)
        return (logits * self.inverse_temperature).softmax(1), logits.softmax(1), embeddings

    def compute_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        logits, _ = self._compute_logits_and_embeddings(images)
        return compute_smoothed_cross_entropy(logits, class_indices)
