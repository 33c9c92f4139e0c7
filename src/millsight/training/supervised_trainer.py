"""The trainer of every network that minimises one loss by a `TrainingRecipe`."""

import math
from collections.abc import Callable
from typing import Generic

import numpy as np
import torch
from torch import Tensor, nn

from millsight.nn.recipe import DEFAULT_RECIPE, TrainingRecipe
from millsight.nn.trainable import TrainableModel
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.budget import PacedBudget
from millsight.training.checkpoint import CheckpointFile
from millsight.training.hooks import (
    CheckpointHook,
    EmaHook,
    LearningRateHook,
    LossHistoryHook,
    NetworkT,
    ProgressHook,
    TwoStageHook,
    ValidationHook,
)
from millsight.training.job import TrainingJob
from millsight.training.optimizers import build_optimizers, compute_learning_rate_factor
from millsight.training.trainer import DivergenceError, StepResult, Trainer

BatchLossFunction = Callable[[float], tuple[Tensor, float]]
"""Samples a batch at an augmentation strength. Returns its loss, and its size in epochs."""

# Augmentation grows as images are repeated: a short run would be slowed by what a long one needs.
_STRENGTH_BY_EPOCH = (0, 25, 75), (0, 1, 1.6)
_WEAK_AUGMENTATION_PROGRESS = 0.9
_WEAK_AUGMENTATION_DIVISOR = 5
_MAX_GRADIENT_NORM = 10
# The noise of the summed validation metrics, if there were one defective validation image.
_SINGLE_IMAGE_METRIC_NOISE = 0.5
# Export takes the network's own time, a second for each million weights, and this many validations.
_EXPORT_VALIDATION_COUNT = 6


class SupervisedTrainer(Trainer, Generic[NetworkT]):
    """Construction resumes the job's checkpoint, so that samplers can seed from `state.step`."""

    _compute_batch_loss: BatchLossFunction

    def __init__(
        self,
        job: TrainingJob,
        network: NetworkT,
        validate: Callable[[NetworkT], tuple[float, ...]],
        metric_name: str,
        recipe: TrainingRecipe = DEFAULT_RECIPE,
        export_seconds: float | None = None,
    ) -> None:
        """Create the trainer with its hooks.

        Args:
            job: Supplies the budget, the checkpoint, the processes and the progress reporter.
            network: The network to train, already on its device.
            validate: Returns two metrics, whose sum selects `best_network`. With a recipe of two
                stages, a third decides when stage 1 ends.
            metric_name: The name of the first metric, for the status line.
            recipe: The optimizer and the schedule.
            export_seconds: Time to reserve after the last step. By default it is estimated.
        """
        self._network = network
        self._recipe = recipe
        self._metric_name = metric_name
        self._inherited_epochs = job.inherited_epochs
        ema = EmaHook(network, recipe.uses_ema)
        self.averaged_network = ema.averaged_network
        # Validation is noisy, and the later of two close models is usually the better.
        defective_count = sum(bool(sample.labels) for sample in job.val)
        tolerance = _SINGLE_IMAGE_METRIC_NOISE / max(defective_count, 1) ** 0.5
        validation = ValidationHook(self.averaged_network, validate, tolerance, job.seconds)
        self.best_network = validation.best_network
        super().__init__(
            {"network": network, "average": self.averaged_network, "best": self.best_network},
            build_optimizers(network, recipe),
            _build_budget(job, network, export_seconds),
            start_time=job.start_time,
            clock=job.clock,
            distributed=job.distributed,
        )

        self.hooks.append(ema)
        if recipe.stages:
            self.state.stage = 1
            self.hooks.append(
                TwoStageHook(
                    network, recipe.stages, lambda: validate(self.averaged_network)[2], job.progress
                )
            )
        self.hooks.append(
            LearningRateHook(lambda: compute_learning_rate_factor(recipe, self.state))
        )
        checkpoints = CheckpointHook(CheckpointFile(job.checkpoint_directory, job.fingerprint))
        if job.distributed.is_main_process:
            self.hooks += [
                LossHistoryHook(self._build_loss_row),
                validation,
                checkpoints,
                ProgressHook(job.progress, self._format_status),
            ]
        checkpoints.resume(self, job.progress)

    def fit(self, compute_batch_loss: BatchLossFunction) -> None:
        """Minimise the loss that `compute_batch_loss` returns, until the budget is used."""
        self._compute_batch_loss = compute_batch_loss
        self.train()
        del self._compute_batch_loss  # Releases its loader, and so the worker processes.

    def run_step(self) -> StepResult:
        strength = float(np.interp(self._inherited_epochs + self.state.epochs, *_STRENGTH_BY_EPOCH))
        if self.state.progress >= _WEAK_AUGMENTATION_PROGRESS:
            strength /= _WEAK_AUGMENTATION_DIVISOR
        with self.distributed.autocast():
            loss, epochs = self._compute_batch_loss(strength)
        loss.backward()  # type: ignore[no-untyped-call]
        self.distributed.average_gradients(self._network)
        weights = self._network.parameters()
        gradient_norm = nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        # Read last and together, since each read waits for the GPU.
        loss_value, norm_value = torch.stack([loss.detach(), gradient_norm]).tolist()
        if not math.isfinite(norm_value):
            raise DivergenceError(self.state.step + 1)
        return StepResult(loss_value, epochs)

    def build_metadata(self) -> TrainingMetadata:
        """Return the history of the run, for the manifest."""
        state = self.state
        metadata = TrainingMetadata(
            processes=self.distributed.world_size,
            steps=state.step,
            epochs=round(state.epochs, 1),
            inherited_epochs=round(self._inherited_epochs, 1),
            losses=state.losses,
            validations=state.validations,
            earlier_seconds=self.resumed_seconds,
        )
        if self._recipe.stages:
            metadata["stages"] = state.stage
            metadata["first_stage"] = state.first_stage_metrics
        return metadata

    def _build_loss_row(self) -> tuple[float, float]:
        return round(self.state.epochs, 2), round(self.state.smoothed_loss, 3)

    def _format_status(self) -> str:
        state = self.state
        status = f"epoch {state.epochs:.1f}, loss {state.smoothed_loss:.2f}"
        if state.validations:
            status += f", validation {self._metric_name} {state.validations[-1][1]:.3f}"
        return status


def _build_budget(
    job: TrainingJob, network: nn.Module, export_seconds: float | None
) -> PacedBudget:
    if export_seconds:
        return PacedBudget(job.seconds, job.epochs, export_seconds, export_validation_count=1)
    assert isinstance(network, TrainableModel)
    million_weights = sum(weight.numel() for weight in network.parameters()) / 1e6
    export_seconds = network.export_seconds + million_weights
    return PacedBudget(job.seconds, job.epochs, export_seconds, _EXPORT_VALIDATION_COUNT)
