"""YOLO's `data.yaml`: the class names, and where each split's images are."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import yaml

from millsight.core.errors import DataError
from millsight.datasets.text import read_text

YAML_SUFFIXES = (".yaml", ".yml")
# Train comes last: where `val` names the same location, the data has no validation split.
_SPLIT_KEYS = ("test", "val", "valid", "train")


class DataYaml(NamedTuple):
    path: Path
    names: dict[int, str]
    base_directory: str
    """The key `path`, to which `entries` are relative."""
    entries: list[tuple[str, str]]
    """The split key, and a directory or list file as it is written."""

    def resolve_entry(self, entry: str, root: Path) -> Path | None:
        """Return the file or directory below `root` that `entry` means.

        Paths are often another machine's, so the longest tail that exists counts.
        """
        written = PureWindowsPath(self.base_directory, entry)
        parts = [part for part in written.parts if part not in ("..", written.anchor)]
        for start in range(len(parts) or 1):
            for directory in (self.path.parent, root):
                location = directory.joinpath(*parts[start:])
                if location.is_relative_to(root) and os.path.exists(location):
                    return location
        return None

    def find_dataset_root(self) -> Path:
        """Return the directory that the key `path` names, or else that of this file."""
        directory = self.path.parent
        base = Path(os.path.normpath(directory / self.base_directory.replace("\\", "/")))
        if not self.entries or not os.path.exists(base / self.entries[-1][1].replace("\\", "/")):
            return directory
        # A copied dataset still names its original's directory.
        if not base.is_relative_to(directory) and self.resolve_entry(
            self.entries[-1][1], directory
        ):
            return directory
        return base


def read_data_yaml(path: Path) -> DataYaml | None:
    """Return the content of the YAML file at `path`, or None if it has no `names`."""
    try:
        # Every value stays text, so a class called "no" or "01" keeps its name.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from error
    if not isinstance(content, dict):
        return None
    content = {key.lower(): value for key, value in content.items()}
    if "names" not in content:
        return None
    entries = []
    for key in _SPLIT_KEYS:
        values = content.get(key) or []
        for value in values if isinstance(values, list) else [values]:
            entries.append((key, _require_text(path, key, value)))
    base_directory = _require_text(path, "path", content.get("path", ""))
    return DataYaml(path, _parse_names(path, content["names"]), base_directory, entries)


def _require_text(path: Path, key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise DataError(f"{path}: `{key}` must be a path, not a {type(value).__name__}")
    return value


def _parse_names(path: Path, names: Any) -> dict[int, str]:
    message = f"{path}: `names` must be a list, or map numbers to names"
    if isinstance(names, str):
        raise DataError(message)
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): name.strip() for index, name in pairs}
    except (ValueError, AttributeError) as error:
        raise DataError(message) from error
