"""A bound on how far each layer's output may move on the parent's kind of image.

A layer's change is learnt in whitened input coordinates, where its norm is the change of the
output. Inputs that the parent's images lack are thus nearly free to use, and common ones are not.
The bound holds however long the training runs.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

# Of the mean eigenvalue. It limits the gain along inputs that the textures happen not to show.
_EIGENVALUE_FLOOR = 0.03
_MAX_PATCHES_PER_BATCH = 1500
# A layer after global pooling sees too few inputs to estimate their covariance.
_MIN_PATCHES_PER_INPUT = 3
_NEW_CLASS_LOGIT_RADIUS = 1.0


class InputMoments(NamedTuple):
    """Of the patches that a convolution multiplies."""

    mean: Tensor
    second_moment: Tensor


class BoundedUpdate(nn.Module):
    """A parametrisation that adds `update`, limited to a root mean square of 1, to a weight."""

    whitening: Tensor
    radii: Tensor

    def __init__(
        self, weight: Tensor, moments: InputMoments, radius: float, new_rows: slice
    ) -> None:
        """Let the outputs of `weight` move by `radius` deviations, on inputs with `moments`.

        Its `new_rows` are the logits of new classes, which have a bound of their own.
        """
        super().__init__()
        filters = weight.detach().flatten(1)
        values, vectors = torch.linalg.eigh(moments.second_moment)
        gains = (values.clamp(min=0) + _EIGENVALUE_FLOOR * values.mean() + 1e-12).rsqrt()
        whitening = (vectors * gains) @ vectors.T / len(values) ** 0.5
        mean_squares = (filters @ moments.second_moment * filters).sum(1)
        radii = radius * (mean_squares - (filters @ moments.mean) ** 2).clamp(min=0).sqrt()
        radii[new_rows] = _NEW_CLASS_LOGIT_RADIUS
        self.register_buffer("whitening", whitening, persistent=False)
        self.register_buffer("radii", radii[:, None], persistent=False)
        self.update = nn.Parameter(torch.zeros_like(filters))

    def forward(self, weight: Tensor) -> Tensor:
        bounded = self.update / self.update.square().mean().clamp(min=1).sqrt()
        return weight + (self.radii * bounded @ self.whitening).view(weight.shape)


@torch.no_grad()
def measure_input_moments(
    layers: Mapping[str, nn.Conv2d], run_network: Callable[[], object]
) -> dict[str, InputMoments]:
    """Return the moments of each of `layers` that `run_network` gives enough inputs."""
    sums: dict[nn.Module, tuple[Tensor, Tensor, int]] = {}

    def record_inputs(layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        assert not isinstance(layer.padding, str)
        patches = nn.functional.unfold(
            inputs[0], layer.kernel_size, layer.dilation, layer.padding, layer.stride
        )
        patches = patches.transpose(1, 2).flatten(0, 1)
        patches = patches[:: len(patches) // _MAX_PATCHES_PER_BATCH + 1]
        total, products, count = sums.get(layer, (0, 0, 0))
        sums[layer] = total + patches.sum(0), products + patches.T @ patches, count + len(patches)

    hooks = [layer.register_forward_pre_hook(record_inputs) for layer in layers.values()]
    run_network()
    for hook in hooks:
        hook.remove()
    moments = {}
    for name, layer in layers.items():
        total, products, count = sums[layer]
        if count >= _MIN_PATCHES_PER_INPUT * len(total):
            moments[name] = InputMoments(total / count, products / count)
    return moments


@torch.no_grad()
def copy_updated_weights(source: nn.Module, target: nn.Module) -> None:
    """Write the parametrised weights of `source` into `target`, which has plain layers."""
    for name, layer in source.named_modules():
        if isinstance(layer, nn.Conv2d) and parametrize.is_parametrized(layer):
            target.get_parameter(f"{name}.weight").copy_(layer.weight)
