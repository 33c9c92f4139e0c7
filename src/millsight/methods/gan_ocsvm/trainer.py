"""Adversarial training: one step updates both the discriminator and the generator."""

import math

import numpy as np
import torch
from torch import Tensor

from millsight.methods.gan_ocsvm.loss import compute_gan_losses
from millsight.methods.gan_ocsvm.network import CLEAN, DEFECT, GENERATED, LATENT_SIZE, FewDefectGan
from millsight.methods.gan_ocsvm.patches import sample_patches
from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.budget import StepBudget
from millsight.training.checkpoint import CheckpointFile
from millsight.training.distributed import DistributedContext
from millsight.training.hooks import CheckpointHook, LossHistoryHook, ProgressHook
from millsight.training.job import TrainingJob
from millsight.training.trainer import StepResult, Trainer

_BALANCE_LEARNING_RATE = 0.01
_MIN_BALANCE = 0.1
# Reserved for the SVM, export and calibration.
_EXPORT_SECONDS, _EXPORT_BUDGET_FRACTION = 25, 0.05
_MIN_STEPS = 50
_CLEAN_PATCHES_PER_DEFECT = 3
_MINING_INTERVAL_STEPS = 150
_MINING_POOL_SIZE = 10_000
_POOL_PATCHES_PER_HARD_NEGATIVE = 20
_INFERENCE_BATCH_SIZE = 256
_INITIAL_HARD_NEGATIVE_COUNT = 256


class GanTrainer(Trainer):
    def __init__(
        self,
        job: TrainingJob[GanOcsvmSettings],
        gan: FewDefectGan,
        clean: Tensor,
        defects: Tensor | None,
    ) -> None:
        """Create the trainer, which runs in one process, and resume the job's checkpoint.

        Args:
            job: Supplies the settings, the budget and the checkpoint.
            gan: The networks, already on their device.
            clean: Clean patches (N, C, 32, 32).
            defects: Defective patches. Without them, the generator imitates the clean ones.
        """
        self._gan, self._settings = gan, job.settings
        self._clean = clean.to(job.distributed.device)
        self._defects = None if defects is None else defects.to(job.distributed.device)
        self._hard_negatives = sample_patches(self._clean, _INITIAL_HARD_NEGATIVE_COUNT)
        self._recent_losses: list[list[float]] = []
        optimizers = [
            torch.optim.Adam(network.parameters(), job.settings.rate, (0.5, 0.999), fused=True)
            for network in (gan.discriminator, gan.generator)
        ]
        super().__init__(
            {"gan": gan},
            optimizers,
            _build_budget(job, len(clean)),
            start_time=job.start_time,
            clock=job.clock,
            distributed=DistributedContext(job.distributed.device),
        )
        checkpoints = CheckpointHook(CheckpointFile(job.checkpoint_directory, job.fingerprint))
        self.hooks += [
            LossHistoryHook(self._flush_recent_losses),
            checkpoints,
            ProgressHook(job.progress, self._format_status),
        ]
        checkpoints.resume(self, job.progress)

    def run_step(self) -> StepResult:
        gan, settings, device = self._gan, self._settings, self.distributed.device
        generated_count = max(settings.batch // _CLEAN_PATCHES_PER_DEFECT, 2)
        real_patches, classes = self._sample_real_patches(defect_count=generated_count)
        generated = gan.generator(torch.randn(generated_count, LATENT_SIZE, 1, 1, device=device))
        (targets,) = self.distributed.to_tensors(
            [np.array(classes + [GENERATED] * generated_count)]
        )
        # One batch, so that its batch-norm statistics do not reveal the class.
        patches = torch.cat([real_patches, generated])
        logits, features = gan.discriminator(patches.contiguous(memory_format=torch.channels_last))
        losses = compute_gan_losses(
            logits, features, targets, generated_count, gan.balance, settings
        )

        for optimizer in self.optimizers:
            optimizer.zero_grad()
        discriminator_weights = list(gan.discriminator.parameters())
        torch.autograd.backward(
            losses.discriminator, retain_graph=True, inputs=discriminator_weights
        )
        torch.autograd.backward(losses.generator, inputs=list(gan.generator.parameters()))
        for optimizer in self.optimizers:
            optimizer.step()
        gan.balance.add_(_BALANCE_LEARNING_RATE * losses.balance_error).clamp_(_MIN_BALANCE, 1)

        if (self.state.step + 1) % _MINING_INTERVAL_STEPS == 0:
            self._mine_hard_negatives()
        self._recent_losses.append(torch.stack([losses.discriminator, losses.generator]).tolist())
        return StepResult(sum(self._recent_losses[-1]), settings.batch / len(self._clean))

    def build_metadata(self) -> TrainingMetadata:
        """Return the history of the run, for the manifest."""
        return TrainingMetadata(
            steps=self.state.step,
            gan_losses=self.state.losses,
            earlier_seconds=self.resumed_seconds,
        )

    def _sample_real_patches(self, defect_count: int) -> tuple[Tensor, list[int]]:
        clean_count = self._settings.batch
        hard_count = clean_count // 3
        parts = [
            sample_patches(self._clean, clean_count - hard_count),
            sample_patches(self._hard_negatives, hard_count),
        ]
        classes = [CLEAN] * clean_count
        if self._defects is not None:
            parts.append(sample_patches(self._defects, defect_count))
            classes += [DEFECT] * defect_count
        return torch.cat(parts), classes

    @torch.no_grad()
    def _mine_hard_negatives(self) -> None:
        """Edges and stains are rare among clean patches, yet one is enough to flag an image."""
        discriminator = self._gan.discriminator.eval()
        new_patches = sample_patches(self._clean, min(_MINING_POOL_SIZE, len(self._clean)))
        pool = torch.cat([new_patches, self._hard_negatives])
        batches = torch.split(pool, _INFERENCE_BATCH_SIZE)
        logits = torch.cat([discriminator(batch)[0] for batch in batches])
        order = logits.log_softmax(1)[:, CLEAN].argsort()
        self._hard_negatives = pool[order[: max(len(pool) // _POOL_PATCHES_PER_HARD_NEGATIVE, 1)]]
        discriminator.train()

    def _flush_recent_losses(self) -> tuple[float, ...]:
        mean_losses = np.mean(self._recent_losses, axis=0).round(3).tolist()
        self._recent_losses.clear()
        return self.state.step, *mean_losses

    def _format_status(self) -> str:
        status = f"round {self.state.step}"
        if self.state.losses:
            _, discriminator_loss, generator_loss = self.state.losses[-1]
            status += f", losses {discriminator_loss:.2f} and {generator_loss:.2f}"
        return status


def _build_budget(job: TrainingJob[GanOcsvmSettings], clean_count: int) -> StepBudget:
    max_steps, seconds = job.settings.rounds, math.inf
    if job.epochs:
        max_steps = min(max_steps, max(1, round(job.epochs * clean_count / job.settings.batch)))
    if job.seconds:
        seconds = job.seconds * (1 - _EXPORT_BUDGET_FRACTION) - _EXPORT_SECONDS
    return StepBudget(max_steps, seconds, _MIN_STEPS)
