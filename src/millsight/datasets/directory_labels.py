"""Which class, or clean surface, the directories above an image stand for."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from millsight.datasets.directory_names import (
    is_clean_directory_name,
    is_defect_directory_name,
    is_descriptive_name,
    normalize_file_name,
)

DirectoryNames = tuple[str, ...]


class DirectoryLabel(NamedTuple):
    name: str | None
    """The directory that names the class; None if no name is descriptive."""
    is_clean: bool = False
    overruled_name: str | None = None
    """A directory with a clean name that holds this class, as `normal` in `normal/scratch`."""


def label_directories(
    directories: Collection[DirectoryNames],
) -> dict[DirectoryNames, DirectoryLabel]:
    """Return the label of each of `directories`, given as its names from the dataset's root.

    A clean directory covers its subdirectories (`good/coil17`), except those that are classes:
    named like a defect, beside another clean directory, or named like a class beside it.
    """
    paths = {names: tuple(filter(is_descriptive_name, names)) for names in directories}
    children: dict[DirectoryNames, set[str]] = defaultdict(set)
    for path in paths.values():
        for depth, name in enumerate(path):
            children[path[:depth]].add(normalize_file_name(name))
    clean_parents = {
        parent for parent, names in children.items() if any(map(is_clean_directory_name, names))
    }

    def find_clean_depth(path: DirectoryNames) -> int | None:
        depths = [depth for depth, name in enumerate(path) if is_clean_directory_name(name)]
        return depths[-1] if depths else None

    def is_class_below(path: DirectoryNames, clean_depth: int) -> bool:
        return any(
            is_defect_directory_name(name)
            or path[:depth] in clean_parents
            or normalize_file_name(name) in children[path[:clean_depth]]
            for depth, name in enumerate(path)
            if depth > clean_depth
        )

    labels = {}
    # Names such as `camera1` in `good/camera1`, which are not classes elsewhere either.
    neutral_names: set[str] = set()
    for names, path in paths.items():
        clean_depth = find_clean_depth(path)
        if clean_depth is None:
            continue
        if is_class_below(path, clean_depth):
            labels[names] = DirectoryLabel(path[-1], overruled_name=path[clean_depth])
        else:
            labels[names] = DirectoryLabel(path[clean_depth], is_clean=True)
            neutral_names.update(map(normalize_file_name, path[clean_depth + 1 :]))
    for names, path in paths.items():
        if names not in labels:
            candidates = [name for name in path if normalize_file_name(name) not in neutral_names]
            labels[names] = DirectoryLabel(next(reversed(candidates or path), None))
    return labels
