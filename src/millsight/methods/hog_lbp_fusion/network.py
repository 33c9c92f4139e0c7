"""The CNN, the two cascades, their fusion, and the sliding window."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    dropout,
    interpolate,
)

from millsight.methods.hog_lbp_fusion import descriptors
from millsight.methods.hog_lbp_fusion.loss import (
    WINDOW_STRIDE,
    compute_cascade_loss,
    compute_window_loss,
)
from millsight.methods.hog_lbp_fusion.settings import HogLbpFusionSettings
from millsight.nn.backbone import TimmBackbone
from millsight.nn.blocks import (
    PRIOR_LOGIT,
    ConvBlock,
    build_output_layer,
    compute_embeddings,
    normalize_exposure,
)
from millsight.nn.classification import ClassificationNetwork
from millsight.nn.fuzzy import compute_class_activation_maps
from millsight.nn.heads import ClassificationHead
from millsight.runtime.training_metadata import TrainingMetadata

BRANCHES = "cnn", "hog_lbp"
_WIDTH = 96
_WINDOW_WIDTH = 24
# Without it, a short training ends before the window's scores have climbed to a half.
_WINDOW_GAIN = 6
_FEATURE_PLANE_COUNT = 4
_CASCADE_CONFIDENCE = 0.9
_MIN_STATISTICS_MOMENTUM = 0.1
_SINGLE_BRANCH_SHARES = {"cnn": (1.0, 0.0), "hog-lbp": (0.0, 1.0)}


class CascadeClassifier(nn.Module):
    """A linear stage decides where it is confident; a stage with a hidden layer does otherwise."""

    def __init__(self, features: int, class_count: int, background: bool) -> None:
        super().__init__()
        self.first = ClassificationHead(features, class_count, background)
        self.hidden = nn.Sequential(nn.Linear(features, _WIDTH), nn.ReLU())
        self.second = ClassificationHead(_WIDTH, class_count, background)

    def forward(self, features: Tensor) -> Tensor:
        # No softmax: OpenVINO's compiler for fixed shapes crashes where one chooses between two.
        stages = self.first(features), self.second(self.hidden(features))
        first, second = (logits - logits.logsumexp(1, keepdim=True) for logits in stages)
        return torch.where(
            first.amax(1, keepdim=True) >= math.log(_CASCADE_CONFIDENCE), first, second
        ).exp()

    def compute_loss(self, features: Tensor, class_indices: Tensor) -> Tensor:
        features = dropout(features, 0.1)
        first, second = self.first(features), self.second(self.hidden(features))
        return compute_cascade_loss(first, second, class_indices)


class DescriptorNormalization(nn.BatchNorm1d):
    _batch_count = 0

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            # The first batches replace the initial variance of 1. Descriptors' variances are so
            # much smaller that it would otherwise dominate for a hundred steps.
            self._batch_count += 1
            self.momentum = max(1 / self._batch_count, _MIN_STATISTICS_MOMENTUM)
            scaled = super().forward(features)
        else:  # Spelt out: the exporter needs a length for batch norm, and cannot see this one.
            mean, variance = (self.get_buffer(f"running_{name}") for name in ("mean", "var"))
            scaled = (features - mean) / (variance + self.eps).sqrt()
        return scaled.clamp(-5, 5) / 2


class ForwardFeatures(NamedTuple):
    third_stage_maps: Tensor
    third_stage: Tensor
    refined: Tensor
    """The fully connected features beside HOG and LBP."""
    window_logits: Tensor
    embeddings: Tensor


class HogLbpFusion(ClassificationNetwork):
    export_seconds = 58
    class_layers = ("per_class",)
    outputs_masks = True
    shares: Tensor
    """Each branch's weight in the fusion."""

    def __init__(
        self,
        settings: HogLbpFusionSettings,
        class_count: int,
        background: bool,
        channel_count: int,
        pretrained: bool | Path,
    ) -> None:
        super().__init__()
        self.recipe = replace(self.recipe, freeze_early_layers=settings.freeze_early_layers)
        self.learns_masks = settings.region == "window"
        self.fits_shares = settings.fusion == "accuracy"
        self.initial_shares = _SINGLE_BRANCH_SHARES.get(settings.fusion, (0.5, 0.5))
        self.describes_input = settings.descriptors == "picture"
        self.backbone = TimmBackbone(settings.backbone, channel_count, pretrained)
        early, middle, coarse = self.backbone.channels
        self.middle, self.coarse = ConvBlock(middle, _WIDTH), ConvBlock(coarse, _WIDTH)
        self.fully_connected = nn.Sequential(
            nn.Linear(3 * _WIDTH + _WINDOW_WIDTH, _WIDTH), nn.ReLU()
        )
        length = descriptors.DESCRIPTOR_LENGTH * (
            1 if self.describes_input else _FEATURE_PLANE_COUNT
        )
        self.scaling = DescriptorNormalization(length, eps=1e-6, affine=False)
        self.cnn = CascadeClassifier(2 * _WIDTH, class_count, background)
        self.hog_lbp = CascadeClassifier(_WIDTH + length, class_count, background)
        self.register_buffer("shares", torch.tensor(self.initial_shares))

        self.fine = ConvBlock(channel_count, _WINDOW_WIDTH, 7, WINDOW_STRIDE)
        self.context = nn.ModuleList(ConvBlock(c, _WINDOW_WIDTH) for c in (early, _WIDTH, _WIDTH))
        self.window = ConvBlock(_WINDOW_WIDTH, _WINDOW_WIDTH, 3)
        self.per_class_window = build_output_layer(
            _WINDOW_WIDTH, class_count, PRIOR_LOGIT / _WINDOW_GAIN
        )

    def _extract_features(self, images: Tensor) -> ForwardFeatures:
        normalized = normalize_exposure(images)
        early, middle, coarse = self.backbone(normalized)
        middle, coarse = self.middle(middle), self.coarse(coarse)
        context = self.context[2](coarse)
        for finer in (self.context[1](middle), self.context[0](early), self.fine(normalized)):
            context = finer + interpolate(context, scale_factor=2)
        windows = self.window(context)

        # Means describe textures; maxima respond to small defects.
        third_stage = torch.cat([coarse.mean((2, 3)), coarse.amax((2, 3)) / 2], 1)
        texture = middle.mean((2, 3))
        pooled = torch.cat([third_stage, texture, windows.amax((2, 3)) / 4], 1)
        if self.describes_input:
            descriptor_values = descriptors.compute_descriptors(
                descriptors.convert_to_grey(images), cell_size=8
            )
        else:
            planes = [
                group.mean(1)
                for group in early.detach().float().relu().chunk(_FEATURE_PLANE_COUNT, 1)
            ]
            descriptor_values = descriptors.compute_descriptors(
                255 * torch.stack(planes, 1), cell_size=2
            )
        refined = torch.cat([self.fully_connected(pooled), self.scaling(descriptor_values)], 1)
        embeddings = torch.cat([compute_embeddings(early), texture], 1)
        return ForwardFeatures(
            coarse, third_stage, refined, _WINDOW_GAIN * self.per_class_window(windows), embeddings
        )

    def _compute_posteriors(self, features: ForwardFeatures) -> Tensor:
        return torch.stack([self.cnn(features.third_stage), self.hog_lbp(features.refined)], 2)

    def predict_branches(self, images: Tensor) -> Tensor:
        """Return each branch's posteriors (N, classes, `BRANCHES`) for uint8 `images`."""
        return self._compute_posteriors(self._extract_features(images))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self._extract_features(images)
        fused = (self._compute_posteriors(features) * self.shares).sum(2)
        calibrated = (fused.clamp(min=1e-9).log() * self.inverse_temperature).softmax(1)
        return calibrated, fused, features.embeddings, self._compute_region_maps(features)

    def _compute_region_maps(self, features: ForwardFeatures) -> Tensor:
        if self.learns_masks:
            return features.window_logits.sigmoid()
        mean_weights, max_weights = self.cnn.first.per_class.weight.chunk(2, 1)
        return compute_class_activation_maps(
            features.third_stage_maps, mean_weights + max_weights / 2
        )

    def compute_loss(self, images: Tensor, class_indices: Tensor, *masks: Tensor) -> Tensor:
        features = self._extract_features(images)
        cnn_loss = self.cnn.compute_loss(features.third_stage, class_indices)
        hog_lbp_loss = self.hog_lbp.compute_loss(features.refined, class_indices)
        loss = self.initial_shares[0] * cnn_loss + self.initial_shares[1] * hog_lbp_loss
        if not self.learns_masks:
            return loss
        return loss + compute_window_loss(features.window_logits, class_indices, *masks)

    @torch.no_grad()
    def fit_on_validation(
        self, batches: Iterable[Tensor], class_indices: Tensor
    ) -> TrainingMetadata:
        """Weigh each branch by its accuracy on validation data."""
        predicted = torch.cat([self.predict_branches(images).argmax(1) for images in batches])
        accuracies = (predicted == class_indices[:, None]).float().mean(0)
        if self.fits_shares and accuracies.any():
            self.shares.copy_(accuracies / accuracies.sum())
        branch_metrics = zip(BRANCHES, accuracies.tolist(), self.shares.tolist(), strict=True)
        return {
            "branches": {
                name: {"accuracy": round(accuracy, 4), "weight": round(weight, 4)}
                for name, accuracy, weight in branch_metrics
            }
        }
