"""Optimizers and the learning-rate schedule. Muon converges faster than AdamW in minutes."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from millsight.nn.recipe import TrainingRecipe
from millsight.training.state import TrainerState

_WARM_UP_STEPS = 30
# The rate falls linearly over this last fraction of the schedule.
_DECAY_FRACTION = 0.7
_MIN_DECAY_FACTOR = 0.02
_MAX_HEAD_WEIGHT_COUNT = 2**20
# Coefficients of the Newton-Schulz iteration that Muon's authors give.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


def _orthogonalize_updates(updates: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a stack close to 1."""
    tall = updates.shape[1] > updates.shape[2]
    x = updates.mT if tall else updates
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes only matrices, and works in bfloat16, which most CPUs emulate slowly."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": 0.9})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                update = weight.grad.lerp(velocity, group["momentum"]).flatten(1)
                by_shape[update.shape].append((weight, update))
            for shape, pairs in by_shape.items():
                updates = _orthogonalize_updates(torch.stack([update for _, update in pairs]))
                # This factor matches the size of AdamW's steps.
                learning_rate = group["lr"] * 0.2 * max(shape) ** 0.5
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.view(weight.shape), alpha=learning_rate)


def build_optimizers(network: nn.Module, recipe: TrainingRecipe) -> list[torch.optim.Optimizer]:
    """Return optimizers for the trainable weights of `network`, at the peak rates of `recipe`."""
    weights_by_options: dict[tuple[bool, float, float], list[nn.Parameter]] = defaultdict(list)
    for name, weight in network.named_parameters():
        if not weight.requires_grad:
            continue
        in_backbone = name.startswith("backbone.")
        in_head = not in_backbone and weight.numel() <= _MAX_HEAD_WEIGHT_COUNT
        # Output layers, the stem and depthwise filters do not mix many features into many.
        mixes_features = weight.ndim > 1 and min(weight.shape[:2]) >= 16
        uses_muon = mixes_features and (recipe.muon == "all" or (recipe.muon == "head" and in_head))
        learning_rate = recipe.learning_rate * (recipe.backbone_lr_factor if in_backbone else 1)
        weight_decay = recipe.weight_decay if weight.ndim > 1 else 0
        weights_by_options[uses_muon, learning_rate, weight_decay].append(weight)

    adam_groups: list[dict[str, Any]] = []
    muon_groups: list[dict[str, Any]] = []
    for (uses_muon, learning_rate, weight_decay), weights in weights_by_options.items():
        groups = muon_groups if uses_muon else adam_groups
        groups.append({"params": weights, "lr": learning_rate, "weight_decay": weight_decay})
    adam_class = torch.optim.AdamW if recipe.decouples_weight_decay else torch.optim.Adam
    adam = adam_class(adam_groups, fused=True)
    return [adam, Muon(muon_groups)] if muon_groups else [adam]


def compute_learning_rate_factor(recipe: TrainingRecipe, state: TrainerState) -> float:
    """Return the fraction of the peak rates of `recipe` for the step that follows `state`."""
    factor = 1.0
    if recipe.decays_learning_rate:
        warm_up = min(1, (state.step + 1) / _WARM_UP_STEPS)
        decay = min(1, max(_MIN_DECAY_FACTOR, (1 - state.progress) / _DECAY_FRACTION))
        factor = warm_up * decay
    if recipe.stages and state.stage == 2:
        factor *= recipe.stages.second_stage_lr_factor
    return factor
