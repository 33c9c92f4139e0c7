"""Adam on shuffled mini-batches of rows, with a binary cross-entropy for each class."""

import math
import time
from collections.abc import Iterator
from itertools import chain, count, islice

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from millsight.core.progress import Progress
from millsight.methods.conv1d.settings import Conv1dSettings
from millsight.training.budget import StepBudget
from millsight.training.checkpoint import CheckpointFile
from millsight.training.hooks import CheckpointHook, LearningRateHook
from millsight.training.trainer import Clock, StepResult, Trainer


class Conv1dTrainer(Trainer):
    """The learning rate falls to 0 by the last epoch, or by the deadline if that is sooner."""

    budget: StepBudget

    def __init__(
        self,
        network: nn.Module,
        rows: Tensor,
        targets: Tensor,
        settings: Conv1dSettings,
        epochs: int,
        deadline: float,
        checkpoint: CheckpointFile,
        clock: Clock = time.monotonic,
    ) -> None:
        """Create the trainer.

        Args:
            network: Maps rows to logits.
            rows: Standardised inputs (N, D).
            targets: One-hot classes (N, classes).
            settings: The batch size and the peak learning rate.
            epochs: The number of passes over `rows`.
            deadline: When training stops at the latest, by `clock`.
            checkpoint: Is resumed now if it exists, and written during training.
            clock: Returns monotonic seconds.
        """
        self._network, self._rows, self._targets = network, rows, targets
        self._epochs, self._batch_size = epochs, settings.batch
        self._batches = self._iterate_batches()
        optimizer = torch.optim.Adam(network.parameters(), settings.rate, fused=True)
        budget = StepBudget(epochs * math.ceil(len(rows) / settings.batch), deadline - clock())
        super().__init__({"network": network}, [optimizer], budget, clock=clock)
        checkpoints = CheckpointHook(checkpoint)
        self.hooks += [LearningRateHook(self._compute_learning_rate_factor), checkpoints]
        checkpoints.resume(self, Progress())

    def run_step(self) -> StepResult:
        indices = next(self._batches)
        (optimizer,) = self.optimizers
        optimizer.zero_grad()
        logits = self._network(self._rows[indices])
        loss = binary_cross_entropy_with_logits(logits, self._targets[indices])
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return StepResult(loss.item(), len(indices) / len(self._rows))

    def get_completed_epochs(self) -> float:
        """Return the epochs trained so far, without rounding error if all are complete."""
        return self._epochs if self.state.step == self.budget.max_steps else self.state.epochs

    def _iterate_batches(self) -> Iterator[Tensor]:
        """Yield the row indices of each batch from `state.step` on, as an unbroken run would."""
        generator = torch.Generator().manual_seed(torch.initial_seed())
        orders = (torch.randperm(len(self._rows), generator=generator) for _ in count())
        batches = chain.from_iterable(torch.split(order, self._batch_size) for order in orders)
        yield from islice(batches, self.state.step, None)

    def _compute_learning_rate_factor(self) -> float:
        time_fraction = self.budget.compute_time_fraction(self.get_elapsed_seconds())
        # Time counts only in its second half, so that a run that meets its deadline repeats.
        return max(min(1 - self.state.epochs / self._epochs, 2 * (1 - time_fraction)), 0)
