"""A backbone with a triangular membership function for each class."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, interpolate

from millsight.core.arrays import Pixels
from millsight.methods.fuzzy_resnet.loss import compute_fuzzy_loss
from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.nn import fuzzy
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import ConvBlock, compute_embeddings, normalize_exposure
from millsight.nn.classification import ClassificationNetwork
from millsight.nn.heads import ClassificationHead
from millsight.nn.recipe import LARGE_PRETRAINED_RECIPE
from millsight.nn.standardization import DatasetStandardizer

_PYRAMID_WIDTH = 64


class FuzzyResNet(ClassificationNetwork):
    outputs_masks = True
    class_layers = ("per_class", "class_triangles")

    def __init__(
        self,
        settings: FuzzyResNetSettings,
        class_count: int,
        background: bool,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.settings, self.is_fuzzy = settings, settings.head == "triangles"
        self.backbone = TimmBackbone(settings.backbone, channel_count, pretrained)
        self.standardizer = DatasetStandardizer(channel_count)
        self.recipe = settings.build_recipe(backbone_lr_factor=0.5)
        if settings.schedule != "paper" and self.backbone.channels[-1] >= 512:
            self.recipe = replace(LARGE_PRETRAINED_RECIPE, stages=self.recipe.stages)
        self.lateral = nn.ModuleList(
            ConvBlock(in_channels, _PYRAMID_WIDTH)
            for in_channels in self.backbone.channels
            if settings.fine_maps
        )
        self.last = (
            ConvBlock(_PYRAMID_WIDTH, 2 * _PYRAMID_WIDTH) if settings.fine_maps else nn.Identity()
        )
        width = 2 * _PYRAMID_WIDTH if settings.fine_maps else self.backbone.channels[-1]
        self.columns = ClassificationHead(width, class_count, background)
        self.class_triangles = fuzzy.TriangularMembership(class_count if self.is_fuzzy else 0)
        self.background_triangle = fuzzy.TriangularMembership(int(background and self.is_fuzzy))

    def fit_input_statistics(self, images: Sequence[Pixels]) -> None:
        if self.settings.normalization == "dataset":
            self.standardizer.fit(images)

    def extract_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last convolution's output for uint8 `images`, and their embeddings."""
        normalize = (
            self.standardizer if self.settings.normalization == "dataset" else normalize_exposure
        )
        maps = self.backbone(normalize(images))
        features = maps[2]
        if self.settings.fine_maps:
            features = self.lateral[2](features)
            for level in (1, 0):
                features = self.lateral[level](maps[level]) + interpolate(
                    features, scale_factor=2.0
                )
        return self.last(features), compute_embeddings(maps[0])

    def _compute_memberships(self, logits: Tensor) -> Tensor:
        return fuzzy.compute_triangular_membership(
            logits, torch.cat([self.class_triangles(), self.background_triangle()])
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features, embeddings = self.extract_features(images)
        logits = self.columns(features.mean((2, 3)))
        maps = fuzzy.compute_class_activation_maps(
            features, self.columns.concatenate_parameter("weight")
        )
        if not self.is_fuzzy:
            return (
                (logits * self.inverse_temperature).softmax(1),
                logits.softmax(1),
                embeddings,
                maps,
            )
        memberships = self._compute_memberships(logits).relu()
        return (
            memberships / (memberships.sum(1, keepdim=True) + 1e-6),
            memberships,
            embeddings,
            maps,
        )

    def compute_loss(self, images: Tensor, class_indices: Tensor) -> Tensor:
        pooled = self.extract_features(images)[0].mean((2, 3))
        logits = self.columns(dropout(pooled, fuzzy.SECOND_STAGE_DROPOUT, self.stage == 2))
        if not self.is_fuzzy:
            return cross_entropy(logits, class_indices)
        return compute_fuzzy_loss(
            self._compute_memberships(logits), class_indices, self.settings.membership_weight
        )
