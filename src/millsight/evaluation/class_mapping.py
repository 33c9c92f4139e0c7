"""Renaming the classes of labels to those of a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from millsight.core.arrays import Array
from millsight.core.class_names import normalize_class_name
from millsight.core.config_files import read_toml
from millsight.core.errors import ConfigError
from millsight.datasets.types import Sample

ClassMapSource = str | Path | Mapping[str, str] | Sequence[str] | None
"""A dictionary from label to class, a TOML file of one, or a list of files and "LABEL=CLASS"."""


class ClassMapping:
    """Several labels may map to one class. A label that is not mapped keeps its name."""

    def __init__(self, source: ClassMapSource, class_names: Iterable[str]) -> None:
        """Read `source`, whose targets must be among a model's `class_names`."""
        self._class_by_key = {normalize_class_name(name): name for name in class_names}
        self._target_by_key: dict[str, str] = {}
        self.pairs: dict[str, str] = {}
        """The class of each label, as it was given."""
        for label, target in _read_pairs(source):
            name = self._class_by_key.get(normalize_class_name(target))
            if name is None:
                raise ConfigError(
                    f"the class mapping gives {label!r} the class {target!r}, which the model "
                    f"lacks. Map each label to one of: {', '.join(self._class_by_key.values())}"
                )
            if self._target_by_key.setdefault(normalize_class_name(label), name) != name:
                raise ConfigError(f"the class mapping gives {label!r} two different classes")
            self.pairs[label] = name

    def map_label(self, label: str) -> str:
        """Return the class of `label`, in the model's spelling if the model has it."""
        key = normalize_class_name(label)
        return self._target_by_key.get(key) or self._class_by_key.get(key, label)

    def map_sample(self, sample: Sample) -> Sample:
        """Return `sample` with its labels and the keys of its class masks mapped."""
        if not self.pairs:
            return sample
        class_masks = sample.class_masks and partial(self._map_masks, sample.class_masks)
        labels = tuple(map(self.map_label, sample.labels))
        return replace(sample, labels=labels, class_masks=class_masks)

    def _map_masks(self, read_masks: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        masks: dict[str, Array] = {}
        for label, mask in read_masks().items():
            key = normalize_class_name(self.map_label(label))
            masks[key] = masks[key] | mask if key in masks else mask
        return masks


def _read_pairs(source: ClassMapSource) -> list[tuple[str, str]]:
    if isinstance(source, Mapping):
        return [(str(label), str(target)) for label, target in source.items()]
    pairs = []
    for entry in [source] if isinstance(source, str | Path) else source or ():
        if isinstance(entry, str) and "=" in entry and not entry.lower().endswith(".toml"):
            label, _, target = entry.partition("=")
            pairs.append((label.strip(), target.strip()))
        else:
            pairs += _read_pairs(read_toml(entry))
    return pairs
