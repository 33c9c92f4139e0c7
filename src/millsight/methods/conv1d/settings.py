"""The settings of `conv1d`."""

from pydantic import Field

from millsight.tabular.method import TabularSettings


class Conv1dSettings(TabularSettings):
    epochs: int = Field(100, ge=1, le=10_000)
    batch: int = Field(32, ge=1)
    rate: float = Field(2e-3, gt=0, le=1)
    channels: int = Field(16, ge=1, le=256)
    fusion: bool = False
    """Then train on for half as long, with the dense layer fed by all three convolutions."""
