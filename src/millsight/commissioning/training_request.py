"""What a round's training needs to know. It can be sent to another process as JSON."""

import math
from pathlib import Path

from millsight.commissioning.state import CatalogueClass, CommissioningSettings, CommissioningState
from millsight.core.errors import ConfigError, require_packages
from millsight.core.schema import StrictModel
from millsight.store.request_errors import ConflictError

DEFAULT_ROUND_MINUTES = 2.0
MIN_DEFECTIVE_FRAME_COUNT = 3


class TrainingRequest(StrictModel):
    dataset_directory: Path
    model_directory: Path
    """Holds the previous round's bundle, if any, which the new one replaces."""
    classes: tuple[CatalogueClass, ...]
    settings: CommissioningSettings
    minutes: float
    round_count: int
    """The last round that has a labelled frame."""
    fingerprint: str


def require_training() -> None:
    """Raise `MissingDependencyError` unless the packages that a round's training needs exist."""
    require_packages("torch", "timm", "onnxscript", "nncf", extra="train", feature="commissioning")


def explain_untrainable(state: CommissioningState) -> str | None:
    """Return why `state` has too few labels to train on, and what to do; None if it has enough."""
    count = sum(map(state.is_defective, state.iterate_labelled("train")))
    if count >= MIN_DEFECTIVE_FRAME_COUNT:
        return None
    if any(frame.is_unfinished for frame in state.frames.values()):
        advice = "Label the candidates, and confirm their frames."
    else:
        advice = (
            "Select more frames. If the line shows no defects, export the data set: from clean "
            "frames alone, `millsight train` makes a model that reports anything unusual."
        )
    return (
        f"Training needs {MIN_DEFECTIVE_FRAME_COUNT} labelled frames with a defect, besides the "
        f"random held-out ones, and has {count}. {advice}"
    )


def build_training_request(
    state: CommissioningState, minutes: float, dataset_directory: Path, model_directory: Path
) -> TrainingRequest:
    """Return the request to train on `state` for `minutes`, or raise if that is not possible."""
    if not 0 < minutes < math.inf:
        raise ConfigError(f"minutes must be above 0, not {minutes}")
    if reason := explain_untrainable(state):
        raise ConflictError(reason)
    return TrainingRequest(
        dataset_directory=dataset_directory,
        model_directory=model_directory,
        classes=state.classes,
        settings=state.settings,
        minutes=minutes,
        round_count=max(frame.round for frame in state.iterate_labelled("train")),
        fingerprint=state.compute_fingerprint(),
    )
