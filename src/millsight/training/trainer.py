"""The training loop. Subclasses implement `run_step`; everything around a step is a hook."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from millsight.core.errors import MillsightError
from millsight.training.budget import TrainingBudget
from millsight.training.distributed import DistributedContext
from millsight.training.state import TrainerState

logger = logging.getLogger(__name__)

Clock = Callable[[], float]
"""Returns monotonic seconds."""

_LOSS_WINDOW_STEPS = 30
_SINGLE_PROCESS = DistributedContext(torch.device("cpu"))


class DivergenceError(MillsightError):
    """The loss or a gradient is NaN or infinite."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"training diverged at step {step}: the loss or its gradient is not finite; "
            "try another --seed"
        )


class StepResult(NamedTuple):
    loss: float
    epochs: float
    """The size of this process's batch, as a fraction of an epoch."""


class TrainerHook:
    """Callbacks of a `Trainer`, which calls its hooks in the order of `Trainer.hooks`."""

    def before_train(self, trainer: "Trainer") -> None:
        """Called once, after any checkpoint is restored into `trainer`."""

    def before_step(self, trainer: "Trainer") -> None:
        """Called before each `trainer.run_step`."""

    def after_step(self, trainer: "Trainer") -> None:
        """Called after each step, when `trainer.state` includes that step."""


class Trainer(ABC):
    """Calls `run_step` until the budget is used, and raises `DivergenceError` on a bad loss."""

    def __init__(
        self,
        networks: dict[str, nn.Module],
        optimizers: Sequence[Optimizer],
        budget: TrainingBudget,
        *,
        start_time: float | None = None,
        clock: Clock = time.monotonic,
        distributed: DistributedContext = _SINGLE_PROCESS,
    ) -> None:
        """Create a trainer without hooks.

        Args:
            networks: Every module that a checkpoint must store, by name.
            optimizers: The optimizers that `run_step` steps.
            budget: Decides when training ends.
            start_time: When the budget began, by `clock`. The default is now.
            clock: The only source of time for the trainer and its hooks.
            distributed: The processes that train together.
        """
        self.networks = networks
        self.optimizers = optimizers
        self.budget = budget
        self.distributed = distributed
        self.hooks: list[TrainerHook] = []
        self.state = TrainerState()
        self.previous_progress = 0.0
        """`state.progress` before the current step."""
        self.resumed_seconds = 0.0
        """Time that interrupted attempts used."""
        self._clock = clock
        self._start_time = clock() if start_time is None else start_time

    @abstractmethod
    def run_step(self) -> StepResult:
        """Sample a batch, compute the gradients and step the optimizers."""

    def get_elapsed_seconds(self) -> float:
        """Return the time since the budget began, interrupted attempts included."""
        return self.resumed_seconds + self._clock() - self._start_time

    def train(self) -> None:
        """Run steps and hooks until `state.progress` reaches 1."""
        for hook in self.hooks:
            hook.before_train(self)
        first_step = self.state.step
        while self.state.progress < 1:
            step_start = self.get_elapsed_seconds()
            for hook in self.hooks:
                hook.before_step(self)
            result = self.run_step()
            # A process's first step is start-up: on a GPU it compiles kernels for half a minute.
            if self.state.step == first_step:
                step_start = self.get_elapsed_seconds()
            self._record_step(result, step_start)
            for hook in self.hooks:
                hook.after_step(self)
        logger.debug("Training ended at step %d, epoch %.1f", self.state.step, self.state.epochs)

    def _record_step(self, result: StepResult, step_start: float) -> None:
        state = self.state
        state.step += 1
        if not math.isfinite(result.loss):
            raise DivergenceError(state.step)
        window = min(state.step, _LOSS_WINDOW_STEPS)
        state.smoothed_loss += (result.loss - state.smoothed_loss) / window
        state.epochs += result.epochs * self.distributed.world_size
        self.previous_progress = state.progress
        progress = self.budget.compute_progress(state, step_start, self.get_elapsed_seconds())
        state.progress, state.epochs = self.distributed.broadcast((progress, state.epochs))
