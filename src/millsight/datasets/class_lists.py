"""Files that name class indices and colours: `classes.txt`, `data.yaml` and `labelmap.txt`."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError
from millsight.datasets.data_yaml import YAML_SUFFIXES, read_data_yaml
from millsight.datasets.directory_names import is_clean_directory_name, parse_split_name
from millsight.datasets.file_index import DatasetFileIndex
from millsight.datasets.text import read_lines

CLASS_LIST_NAMES = (
    "labelmap.txt",
    "class_names.txt",
    "classes.txt",
    "obj.names",
    "classes.names",
    "labels.txt",
)
IGNORE_LABEL = "__ignore__"
"""LabelMe's name for what is neither a defect nor known to be clean."""
BACKGROUND_LABELS = ("_background_", "__background__")

_LABEL_MAP_LINE = re.compile(r"(.*?):\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:.*)?")


@dataclass(frozen=True, slots=True)
class ClassList:
    path: Path
    names: dict[int, str]
    colours: dict[int, int] = field(default_factory=dict)
    """By index, as 0xRRGGBB; only a label map has them."""


@dataclass(frozen=True, slots=True)
class MaskLegend:
    """The defect classes of a mask's values. Colours are 0xRRGGBB."""

    path: Path
    names_by_index: dict[int, str]
    names_by_colour: dict[int, str]
    background_colours: frozenset[int]

    def has_class(self, name: str) -> bool:
        """Return whether `name` is one of the defect classes."""
        return normalize_class_name(name) in map(normalize_class_name, self.names_by_index.values())


def find_class_list(
    directory: Path, file_index: DatasetFileIndex, outer_level_count: int = 2
) -> ClassList | None:
    """Return the class list nearest to the labels in `directory`, or else any in `file_index`.

    The search reaches `outer_level_count` levels above the root, where a split's list often lies.
    """
    level_count = len(directory.parts) - len(file_index.root.parts) + outer_level_count
    paths = list(file_index.extra_files)
    for parent in (directory, *directory.resolve().parents[:level_count]):
        paths += _list_candidates(parent)
    paths += [
        *file_index.find_by_name(*CLASS_LIST_NAMES),
        *file_index.find_by_suffix(*YAML_SUFFIXES),
    ]
    return next(filter(None, map(_read_class_list, paths)), None)


def _list_candidates(directory: Path) -> list[Path]:
    preferred_names = ("data.yaml", *CLASS_LIST_NAMES)
    try:
        paths = sorted(directory.iterdir())
    except PermissionError:
        return []
    paths_by_name = {path.name.lower(): path for path in paths}
    preferred = [paths_by_name[name] for name in preferred_names if name in paths_by_name]
    return preferred + [path for path in paths if path.suffix.lower() in YAML_SUFFIXES]


def _read_class_list(path: Path) -> ClassList | None:
    if path.suffix.lower() in YAML_SUFFIXES:
        content = read_data_yaml(path)
        return ClassList(path, content.names) if content and content.names else None
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    is_label_map = path.name.lower() == "labelmap.txt"
    if is_label_map:
        lines = [line for line in lines if not line.startswith("#")]
    matches = list(filter(None, map(_LABEL_MAP_LINE.fullmatch, lines)))
    if not (matches or (is_label_map and ":" in "".join(lines))):
        return ClassList(path, dict(enumerate(lines))) if lines else None
    if len(matches) < len(lines):
        line = next(line for line in lines if not _LABEL_MAP_LINE.fullmatch(line))
        raise DataError(f"{path}: the line {line!r} is not in the form name:red,green,blue::")
    names = [match[1].strip() for match in matches]
    colours = [int(match[2]) << 16 | int(match[3]) << 8 | int(match[4]) for match in matches]
    return ClassList(path, dict(enumerate(names)), dict(enumerate(colours)))


def find_mask_legend(directory: Path, file_index: DatasetFileIndex) -> MaskLegend | None:
    """Return the meaning of the values of the masks in `directory`, from the nearest class list.

    The value 0 is the background, whether or not the list in `file_index` starts with it.
    """
    # Masks need no list, so one above the root may well belong to another dataset.
    is_split = parse_split_name(file_index.root.resolve().name) is not None
    class_list = find_class_list(directory, file_index, outer_level_count=int(is_split))
    if class_list is None:
        return None
    names = class_list.names
    # LabelMe's labels.txt starts with __ignore__, which has the index -1.
    offset = -1 if names.get(0) == IGNORE_LABEL else 0
    first_name = names.get(-offset)
    if first_name and not (_is_background(first_name) or class_list.colours):
        offset += 1
    defects = {index: name for index, name in names.items() if not _is_background(name)}
    colours = class_list.colours
    return MaskLegend(
        class_list.path,
        names_by_index={index + offset: name for index, name in defects.items()},
        names_by_colour={colours[index]: name for index, name in defects.items() if colours},
        background_colours=frozenset(colours[index] for index in colours.keys() - defects.keys()),
    )


def _is_background(name: str) -> bool:
    is_reserved = name in (IGNORE_LABEL, *BACKGROUND_LABELS)
    return is_reserved or name.lower() in ("bg", "unlabeled") or is_clean_directory_name(name)
