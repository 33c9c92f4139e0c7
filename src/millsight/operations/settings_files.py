"""The files that a settings file depends on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from millsight.core.config_files import read_toml
from millsight.streaming.plc.config import PlcConfig
from millsight.streaming.publishers.opcua import OpcUaConfig

ENVIRONMENT_FILE = "millsight.env"
"""Beside a settings file, it has the variables of the services."""
_LIVE_FILE_KEYS = {"id_file"}  # The plant writes these.


def list_referenced_paths(config_path: Path) -> list[Path]:
    """Return the existing files and models that the TOML file at `config_path` refers to."""
    content = read_toml(config_path)
    for table_name, fields in (
        ("opcua", OpcUaConfig.model_fields),
        ("plc", PlcConfig.model_fields),
    ):
        if isinstance(table := content.get(table_name), dict):
            for key in ("certificate_file", "key_file"):
                table.setdefault(key, fields[key].default)
    names = dict.fromkeys([ENVIRONMENT_FILE, *_find_path_values(content)])
    paths = [config_path.parent / Path(name).expanduser() for name in names]
    return [path for path in paths if path.exists()]


def _find_path_values(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for inner_key, inner_value in value.items():
            yield from _find_path_values(inner_value, inner_key)
    elif isinstance(value, list):
        for item in value:
            yield from _find_path_values(item, key)
    elif isinstance(value, str) and value:
        is_path = key == "model" or (key.endswith("_file") and key not in _LIVE_FILE_KEYS)
        if is_path:
            yield value
