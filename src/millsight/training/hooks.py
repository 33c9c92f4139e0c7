"""What happens around a training step: EMA, stages, schedules, validation and checkpoints."""

import copy
import logging
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn

from millsight.core.progress import Progress
from millsight.nn.recipe import TwoStageSchedule
from millsight.training.checkpoint import CheckpointFile, restore_checkpoint, serialize_checkpoint
from millsight.training.state import TrainerState
from millsight.training.trainer import Trainer, TrainerHook

logger = logging.getLogger(__name__)

NetworkT = TypeVar("NetworkT", bound=nn.Module)

# The average spans the last twelfth of the steps so far, however many there are.
_EMA_WINDOWS_PER_RUN = 12
# The first epochs on a small set are a few steps each, too noisy to show a plateau.
_MIN_PLATEAU_STEP = 120
# Validation is denser towards the end, where the best model is.
_VALIDATION_PROGRESS = (0.05, 0.25, 0.45, 0.6, 0.75, 0.88, 0.95, 1.0)
_MAX_VALIDATION_BUDGET_FRACTION = 0.05
_CHECKPOINT_INTERVAL_SECONDS = 30
# A large network is saved less often: the interval grows by this multiple of the time to save.
_CHECKPOINT_BACKOFF_FACTOR = 30
_LOSS_HISTORY_LENGTH = 100


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class EmaHook(TrainerHook, Generic[NetworkT]):
    """Keeps `averaged_network`, an exponential moving average of weights and buffers."""

    def __init__(self, network: NetworkT, enabled: bool = True) -> None:
        """Average `network`. Unless `enabled`, the copy just holds the latest weights."""
        self.averaged_network = copy.deepcopy(network).eval()
        self._enabled = enabled
        self._averaged_tensors = _list_float_tensors(self.averaged_network)
        self._current_tensors = _list_float_tensors(network)

    def after_step(self, trainer: Trainer) -> None:
        step = trainer.state.step
        decay = max(1 - _EMA_WINDOWS_PER_RUN / step, 0.0) if self._enabled else 0.0
        update_average = get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
        update_average(self._averaged_tensors, self._current_tensors, step)


class LearningRateHook(TrainerHook):
    """Scales each parameter group's initial learning rate after every step."""

    def __init__(self, compute_factor: Callable[[], float]) -> None:
        """`compute_factor` returns the scale for the next step."""
        self._compute_factor = compute_factor
        self._schedulers: list[LambdaLR] = []

    def before_train(self, trainer: Trainer) -> None:
        # The schedule follows the trainer's progress, so the scheduler's step count is unused.
        self._schedulers = [
            LambdaLR(optimizer, lambda _step: self._compute_factor())
            for optimizer in trainer.optimizers
        ]

    def after_step(self, trainer: Trainer) -> None:
        for scheduler in self._schedulers:
            scheduler.step()


class TwoStageHook(TrainerHook):
    """Freezes the backbone in stage 1, then ends training or unfreezes it for stage 2."""

    def __init__(
        self,
        network: nn.Module,
        schedule: TwoStageSchedule,
        compute_metric: Callable[[], float],
        reporter: Progress,
    ) -> None:
        """Create the hook.

        Args:
            network: Its trainable parameters under `backbone` are frozen in stage 1.
            schedule: When stage 1 ends.
            compute_metric: Validates the network, once in each epoch of stage 1.
            reporter: Receives a message if training ends in stage 1.
        """
        self._schedule = schedule
        self._compute_metric = compute_metric
        self._reporter = reporter
        self._backbone_weights = [
            weight
            for name, weight in network.named_parameters()
            if name.startswith("backbone.") and weight.requires_grad
        ]

    def before_step(self, trainer: Trainer) -> None:
        for weight in self._backbone_weights:
            weight.requires_grad_(trainer.state.stage == 2)

    def after_step(self, trainer: Trainer) -> None:
        state = trainer.state
        if state.stage == 1:
            if trainer.distributed.is_main_process:
                self._update_stage(state)
            state.stage, state.progress = trainer.distributed.broadcast(
                (state.stage, state.progress)
            )

    def _update_stage(self, state: TrainerState) -> None:
        metrics = state.first_stage_metrics
        if int(state.epochs) > len(metrics):
            metrics.append(round(self._compute_metric(), 4))
            if metrics[-1] > self._schedule.early_stop_metric:
                self._reporter.say(f"The first stage reached {metrics[-1]:.1%}, so it ends.")
                state.progress = 1.0
                return
        has_stalled = max(metrics[-2:], default=0) < max(metrics[:-2], default=0)
        is_plateau = has_stalled and state.step > _MIN_PLATEAU_STEP
        if is_plateau or state.progress >= self._schedule.first_stage_fraction:
            logger.info("Unfreezing the backbone at step %d", state.step)
            state.stage = 2


class LossHistoryHook(TrainerHook):
    """Appends a row to `state.losses` for each hundredth of the schedule."""

    def __init__(self, build_row: Callable[[], tuple[float, ...]]) -> None:
        """`build_row` returns the position in the schedule, followed by the losses."""
        self._build_row = build_row

    def after_step(self, trainer: Trainer) -> None:
        previous_row = int(trainer.previous_progress * _LOSS_HISTORY_LENGTH)
        if int(trainer.state.progress * _LOSS_HISTORY_LENGTH) > previous_row:
            trainer.state.losses.append(self._build_row())


class ValidationHook(TrainerHook, Generic[NetworkT]):
    """Validates at fixed points of the schedule, and keeps the best weights in `best_network`."""

    def __init__(
        self,
        network: NetworkT,
        validate: Callable[[NetworkT], tuple[float, ...]],
        tolerance: float = 0.0,
        budget_seconds: float | None = None,
    ) -> None:
        """Create the hook.

        Args:
            network: The network to validate, in evaluation mode.
            validate: Returns at least two metrics. The sum of the first two ranks the weights.
            tolerance: Later weights replace the best unless their sum is lower by more than this.
            budget_seconds: Once validation has used 5 % of it, only the last one still runs.
        """
        self.best_network = copy.deepcopy(network)
        self._network = network
        self._validate = validate
        self._tolerance = tolerance
        self._seconds_left = _MAX_VALIDATION_BUDGET_FRACTION * (budget_seconds or math.inf)

    def after_step(self, trainer: Trainer) -> None:
        state = trainer.state
        is_due = any(
            trainer.previous_progress < point <= state.progress for point in _VALIDATION_PROGRESS
        )
        if is_due and (self._seconds_left >= 0 or state.progress >= 1):
            start = trainer.get_elapsed_seconds()
            self._keep_if_best(state)
            state.validation_seconds = trainer.get_elapsed_seconds() - start
            self._seconds_left -= state.validation_seconds

    def _keep_if_best(self, state: TrainerState) -> None:
        first, second, *_ = self._validate(self._network)
        logger.info("Validation at epoch %.2f: %.4f, %.4f", state.epochs, first, second)
        state.validations.append((round(state.epochs, 2), round(first, 4), round(second, 4)))
        if first + second >= state.best_metric - self._tolerance:
            state.best_metric = max(state.best_metric, first + second)
            self.best_network.load_state_dict(self._network.state_dict())


class CheckpointHook(TrainerHook):
    """Saves the trainer after its first and last steps, and periodically in between."""

    def __init__(self, file: CheckpointFile) -> None:
        """`file` is read and written by the main process only."""
        self._file = file
        self._next_save_time = 0.0

    def resume(self, trainer: Trainer, reporter: Progress) -> None:
        """Restore `trainer` from the checkpoint, if there is one, and tell `reporter`."""
        content = self._file.read() if trainer.distributed.is_main_process else None
        content = trainer.distributed.broadcast(content)
        if content is not None:
            trainer.state = restore_checkpoint(content, trainer.networks, trainer.optimizers)
            trainer.resumed_seconds = trainer.state.elapsed_seconds
            logger.info("Resumed %s at step %d", self._file.path, trainer.state.step)
            reporter.say(f"Resuming an interrupted run at {trainer.state.progress:.0%}.")

    def before_train(self, trainer: Trainer) -> None:
        self._next_save_time = trainer.get_elapsed_seconds() + _CHECKPOINT_INTERVAL_SECONDS

    def after_step(self, trainer: Trainer) -> None:
        state, now = trainer.state, trainer.get_elapsed_seconds()
        is_due = now > self._next_save_time or state.step == 1 or state.progress >= 1
        if is_due and trainer.distributed.is_main_process:
            state.elapsed_seconds = now
            self._file.write(serialize_checkpoint(trainer.networks, trainer.optimizers, state))
            backoff = _CHECKPOINT_BACKOFF_FACTOR * (trainer.get_elapsed_seconds() - now)
            self._next_save_time = now + _CHECKPOINT_INTERVAL_SECONDS + backoff


class ProgressHook(TrainerHook):
    """Reports the progress after every step."""

    def __init__(self, reporter: Progress, format_status: Callable[[], str]) -> None:
        """`reporter` receives the progress, with the line that `format_status` returns."""
        self._reporter = reporter
        self._format_status = format_status

    def after_step(self, trainer: Trainer) -> None:
        state = trainer.state
        seconds_left = trainer.budget.estimate_seconds_left(state, trainer.get_elapsed_seconds())
        self._reporter.advance(state.progress, self._format_status(), seconds_left)
