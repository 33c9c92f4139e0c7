"""The part of a training run that its checkpoint stores beside the tensors."""

from dataclasses import dataclass, field


@dataclass
class TrainerState:
    """Field names are checkpoint keys: raise `CHECKPOINT_FORMAT` when they change."""

    step: int = 0
    epochs: float = 0.0
    progress: float = 0.0
    """The completed fraction of the schedule. Training ends at 1."""
    elapsed_seconds: float = 0.0
    """Time used up to the last checkpoint, interrupted attempts included."""
    smoothed_loss: float = 0.0
    validation_seconds: float = 0.0
    """The duration of the last validation."""
    best_metric: float = -1.0
    stage: int = 2
    """1 while the backbone is frozen. A schedule of one stage stays at 2."""
    first_stage_metrics: list[float] = field(default_factory=list)
    """One value for each epoch of stage 1."""
    losses: list[tuple[float, ...]] = field(default_factory=list)
    """Rows of a position in the schedule, followed by the losses there."""
    validations: list[tuple[float, ...]] = field(default_factory=list)
    """Rows of an epoch, followed by the two validation metrics."""
