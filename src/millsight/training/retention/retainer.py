"""Preparing a network to learn from new images while it keeps its parent's knowledge."""

import copy
from typing import Generic

import numpy as np
from torch import Tensor, autograd, nn
from torch.nn.utils import parametrize

from millsight.nn.recipe import TrainingRecipe
from millsight.runtime.bundle import OOD_SCORER_PART
from millsight.runtime.quality import OodScorer
from millsight.training.hooks import NetworkT
from millsight.training.job import TrainingJob
from millsight.training.retention.distillation import DensePredictor, TextureDistiller
from millsight.training.retention.trust_region import (
    BoundedUpdate,
    copy_updated_weights,
    measure_input_moments,
)
from millsight.training.supervised_trainer import BatchLossFunction
from millsight.training.weights import is_class_layer

RETENTION_RECIPE = TrainingRecipe(
    learning_rate=0.15, backbone_lr_factor=1, weight_decay=0, muon="none"
)
"""The weights that it trains are `BoundedUpdate.update`, whose scale is 1."""

_RADIUS = 0.04
# Beyond this many defective images the radius grows with their square root: the user who labels
# thousands wants them learnt.
_MAX_IMAGE_COUNT_AT_RADIUS = 100
_MOMENT_BATCH_COUNT, _MOMENT_BATCH_SIZE = 10, 16


class KnowledgeRetainer(Generic[NetworkT]):
    """Bounds the change of each layer, and distils the parent into what changes."""

    def __init__(
        self, job: TrainingJob, network: NetworkT, predict: DensePredictor, channel_count: int
    ) -> None:
        """Restrain `network` in place.

        Args:
            job: Has a `retained_parent`, whose classes come first in `job.classes`.
            network: Holds the parent's weights, on the job's device.
            predict: Runs it.
            channel_count: Of its input.
        """
        assert job.retained_parent
        self._network = network.eval()  # Batch statistics stay those of the parent's data.
        self._plain_network = copy.deepcopy(network)
        known_count = len(job.retained_classes)
        ood_scorer = OodScorer.from_bytes(job.retained_parent.parts[OOD_SCORER_PART])
        self.distiller = TextureDistiller(
            network, predict, known_count, channel_count, ood_scorer, [job.seed]
        )
        batches = [
            self.distiller.sample_images(_MOMENT_BATCH_SIZE) for _ in range(_MOMENT_BATCH_COUNT)
        ]
        layers = _list_adaptable_layers(network, predict(network, batches[0][:1]).embeddings)
        moments = measure_input_moments(layers, lambda: [predict(network, x) for x in batches])
        defective_count = sum(bool(sample.labels) for sample in job.train)
        radius = _RADIUS * float(np.sqrt(max(defective_count / _MAX_IMAGE_COUNT_AT_RADIUS, 1)))
        network.requires_grad_(False)
        for name, layer_moments in moments.items():
            weight, new_rows = layers[name].weight, slice(0)
            if is_class_layer(network, name):
                new_rows = slice(len(weight) // len(job.classes) * known_count, None)
            update = BoundedUpdate(weight, layer_moments, radius, new_rows)
            parametrize.register_parametrization(layers[name], "weight", update)

    def add_distillation(
        self, compute_batch_loss: BatchLossFunction, weight: float
    ) -> BatchLossFunction:
        """Return `compute_batch_loss` with `weight` times the distillation loss added."""

        def compute_total_loss(strength: float) -> tuple[Tensor, float]:
            with parametrize.cached():
                loss, epochs = compute_batch_loss(strength)
                distillation_loss = self.distiller.compute_loss(self._network)
            return loss + weight * distillation_loss, epochs

        return compute_total_loss

    def build_plain_network(self, trained: NetworkT) -> NetworkT:
        """Return the restrained network `trained` with ordinary weights, as export needs."""
        copy_updated_weights(trained, self._plain_network)
        return self._plain_network


def _list_adaptable_layers(network: nn.Module, embeddings: Tensor) -> dict[str, nn.Conv2d]:
    """Return the dense convolutions that `embeddings` do not depend on.

    The parent's out-of-distribution statistics stay valid only while the others are unchanged.
    """
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.weight.requires_grad
    }
    if not embeddings.requires_grad:
        return layers
    weights = [layer.weight for layer in layers.values()]
    gradients = autograd.grad(embeddings.sum(), weights, allow_unused=True)
    return {
        name: layers[name]
        for name, gradient in zip(layers, gradients, strict=True)
        if gradient is None
    }
