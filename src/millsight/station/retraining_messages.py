"""What the station and its retraining process send each other, as JSON lines."""

from pathlib import Path

from pydantic import BaseModel

from millsight.evaluation.retraining_comparison import RetrainingComparison

BUNDLE_DIRECTORY_NAME = "model"
"""The new bundle's directory, within the job's `work_directory`."""


class RetrainingJob(BaseModel):
    """The only message to the process. `store_location` may hold a password."""

    store_location: str
    base_model_directory: Path
    replay_paths: list[Path]
    minutes: float
    work_directory: Path


class RetrainingUpdate(BaseModel):
    """A message from the process. The last has `comparison` or `error`."""

    progress: float | None = None
    status: str = ""
    comparison: RetrainingComparison | None = None
    error: str | None = None
