"""`line.toml`: the line's own keys, and a table for each registered publisher and source."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import create_model, model_validator

from millsight.core.config_files import parse_config, read_toml
from millsight.core.errors import ConfigError
from millsight.streaming.config_sections import BaseLineConfig
from millsight.streaming.plc.config import PlcConfig
from millsight.streaming.publishers.base import PublisherConfig
from millsight.streaming.publishers.registry import PUBLISHERS
from millsight.streaming.sources.registry import SOURCES

_PART_KEYS = ("view", "deadline_ms", "part", "parts")


def _add_registered_tables() -> type[BaseLineConfig]:
    """Each table has its registry key as its name. A publisher runs only if its table is given."""
    fields: dict[str, Any] = {}
    for name, publisher_class in PUBLISHERS.items():
        fields[name] = publisher_class.config_class | None, None
    for name, source_class in SOURCES.items():
        if source_class.config_class:
            fields[name] = source_class.config_class, source_class.config_class()
    return create_model("_ConfigWithTables", __base__=BaseLineConfig, **fields)


if TYPE_CHECKING:
    _ConfigWithTables = BaseLineConfig
else:
    _ConfigWithTables = _add_registered_tables()


class LineConfig(_ConfigWithTables):
    """The content of `line.toml`."""

    plc: PlcConfig = PlcConfig()
    """The PLC's signals. Each is a node of its OPC UA server, or a topic at the `[mqtt]` broker."""

    @model_validator(mode="after")
    def _validate_signal_sources(self) -> Self:
        if self.coils.id_topic and "mqtt" not in self.publisher_configs:
            raise ValueError("coils.id_topic needs an [mqtt] table")
        if self.plc.topics and "mqtt" not in self.publisher_configs:
            raise ValueError(f"plc.{next(iter(self.plc.topics))}_topic needs an [mqtt] table")
        if self.coils.id_node and not self.plc.url:
            raise ValueError("coils.id_node needs plc.url")
        if (self.coils.begin == "weld") != self.plc.has_signal("weld"):
            raise ValueError(
                'coils.begin = "weld" and plc.weld_node or plc.weld_topic must be given together'
            )
        return self

    @model_validator(mode="after")
    def _validate_motion(self) -> Self:
        if self.line_rate_hz and not (self.speed_m_per_min or self.plc.has_signal("speed")):
            raise ValueError("line_rate_hz needs speed_m_per_min, or the speed from [plc]")
        if self.line_rate_hz and not self.pixel_mm:
            raise ValueError("line_rate_hz needs pixel_mm")
        has_line_camera = any(camera.kind == "line" for camera in self.camera)
        if self.follows_plc_motion and has_line_camera and not self.line_rate_hz:
            raise ValueError("a speed or stop from [plc] needs line_rate_hz or encoder")
        return self

    @property
    def follows_plc_motion(self) -> bool:
        """Whether the cameras run freely, and the PLC says how the strip moves."""
        return not self.encoder and (self.plc.has_signal("speed") or self.plc.has_signal("stop"))

    @property
    def rows_per_second(self) -> float | None:
        """The row rate, if the speed is constant."""
        return None if self.follows_plc_motion else super().rows_per_second

    @property
    def publisher_configs(self) -> dict[str, PublisherConfig]:
        """The publishers' tables that are given, by name."""
        return {name: table for name in PUBLISHERS if (table := getattr(self, name))}


def read_line_config(path: str | Path) -> LineConfig:
    """Read the TOML file at `path`. Paths in it are relative to its directory."""
    return _parse_line_config(read_toml(path), path, Path(path).parent)


def resolve_line_config(config: str | Path | Mapping[str, Any] | None) -> LineConfig:
    """Return the settings in `config`: the path of a `line.toml`, its content, or None."""
    if isinstance(config, str | Path):
        return read_line_config(config)
    return _parse_line_config(config or {}, "the line's settings", None)


def _parse_line_config(
    content: Mapping[str, Any], origin: str | Path, base_directory: Path | None
) -> LineConfig:
    if key := next((key for key in _PART_KEYS if key in content), None):
        raise ConfigError(
            f"{origin}: {key} is a key for discrete parts, and a line inspects strip: "
            "run `millsight parts --config parts.toml`"
        )
    return parse_config(LineConfig, content, origin, base_directory)
