"""The settings of `gan-ocsvm`. The first four are the paper's."""

from pydantic import Field

from millsight.training.tasks.anomaly import AnomalyTaskSettings


class GanOcsvmSettings(AnomalyTaskSettings):
    rounds: int = Field(8000, ge=1)
    """Training ends here, or when the time is up."""
    rate: float = Field(1e-3, gt=0, le=1)
    batch: int = Field(64, ge=6, le=4096)
    dropout: float = Field(0.5, ge=0, lt=1)
    gamma: float = Field(0.5, gt=0, le=1)
    """The diversity ratio: the discriminator's loss on real patches over that on generated ones."""
    feature_penalty: float = Field(0.5, ge=0, le=100)
    pull_away: float = Field(0.1, ge=0, le=100)
    nu: float = Field(0.05, gt=0, le=1)
    """The SVM's bound on the share of clean patches outside its boundary."""
    width: int = Field(16, ge=8, le=128, multiple_of=8)
    clean_only: bool = False
    """The variant that the paper compares with: the generator learns clean patches."""
