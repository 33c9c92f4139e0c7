"""The options of `train`, validated before any work is done."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from millsight.api.task_types import ColumnOptions
from millsight.core.errors import ConfigError
from millsight.core.schema import StrictModel
from millsight.methods.registry import DEFAULT_MINUTES, get_method_task
from millsight.runtime.manifest import Task

SettingsT = TypeVar("SettingsT", bound=StrictModel)

_MAX_SEED = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The keywords of `millsight.train`, which describes them."""

    method: str | None = None
    minutes: float | None = None
    epochs: float | None = None
    seed: int = 0
    start_from: str | Path | None = None
    backbone_weights: str | Path | None = None
    harmless: Sequence[str] = ()
    false_alarms: float | None = None
    denoise: bool = False
    test_share: bool = False
    resplit: bool = False
    scale: float | None = None
    background: str | None = None
    columns: tuple[int, int] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    table_columns: ColumnOptions = ColumnOptions()
    start_time: float = field(default_factory=time.monotonic)
    """When the time budget begins."""

    def __post_init__(self) -> None:
        positive_options = {"minutes": self.minutes, "epochs": self.epochs, "scale": self.scale}
        for name, value in positive_options.items():
            if value is not None and not 0 < value < math.inf:
                raise ConfigError(f"{name} must be above 0, not {value}")
        if self.false_alarms is not None and not 0 <= self.false_alarms <= 1:
            raise ConfigError(f"false_alarms must lie between 0 and 1, not {self.false_alarms}")
        if not 0 <= self.seed <= _MAX_SEED:
            raise ConfigError(f"seed must lie between 0 and {_MAX_SEED}, not {self.seed}")

    @property
    def task(self) -> Task | None:
        """The task of `method`, if one is given. An unknown method is an error."""
        return get_method_task(self.method) if self.method else None

    @property
    def budget_seconds(self) -> float:
        return 60 * (self.minutes or DEFAULT_MINUTES)

    @property
    def holds_out_test_split(self) -> bool:
        return self.test_share or self.resplit


def parse_settings(settings_class: type[SettingsT], values: Mapping[str, Any]) -> SettingsT:
    """Return `values` as a `settings_class`, or raise a `ConfigError` for the first bad one."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        subject = f"setting {detail['loc'][0]}" if detail["loc"] else "settings"
        field_names = ", ".join(settings_class.model_fields)
        raise ConfigError(
            f"{subject}: {detail['msg']} (given: {detail['input']!r}). There are: {field_names}"
        ) from error
