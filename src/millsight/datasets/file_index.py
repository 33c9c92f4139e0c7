"""The files below a dataset's root, and which image each label file refers to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Literal

from millsight.core.errors import DataError
from millsight.datasets.directory_labels import DirectoryLabel, label_directories
from millsight.datasets.directory_names import (
    CONTAINER_DIRECTORIES,
    LABEL_DIRECTORIES,
    MASK_DIRECTORIES,
    normalize_file_name,
    parse_split_name,
)
from millsight.datasets.types import Split
from millsight.imaging.files import is_image_file, walk_files

MASK_SUFFIX_PATTERN = re.compile(r"[_.-](mask|gt|label)$", re.IGNORECASE)
# CVAT and LabelMe export these beside the class masks: instance masks, and overlays to look at.
_DERIVED_DIRECTORY_PATTERN = re.compile(r"segmentationobject\w*|\w+visualization")
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".bmp")

_DirectoryKind = Literal["derived", "masks", "labels"]


class DatasetFileIndex:
    """The files below `root`, listed once. `extra_files` are label files outside it."""

    def __init__(self, root: Path, extra_files: Sequence[Path] = ()) -> None:
        def raise_walk_error(error: OSError) -> None:
            raise DataError(f"{error.filename}: {error.strerror}")

        self.root = root
        self.extra_files = extra_files
        self._root_depth = len(root.parts)
        files = dict.fromkeys([*extra_files, *map(Path, walk_files(str(root), raise_walk_error))])
        self._suffixes = {path: path.suffix.lower() for path in files}
        self._file_names = {normalize_file_name(path.name) for path in files}
        self.images, masks = self._separate_masks([p for p in files if is_image_file(p.name)])
        self.label_candidates = [*(p for p in files if not is_image_file(p.name)), *masks]
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in self.images:
            self._images_by_stem[normalize_file_name(image.stem)].append(image)
        directories = set(map(self.get_directory_names, self.images))
        self._image_directory_keys = set(map(_get_directory_key, directories))
        self._directory_labels = label_directories(directories)

    def _separate_masks(self, paths: list[Path]) -> tuple[list[Path], list[Path]]:
        """Split image files into those of a surface and their masks."""
        directory_kinds = {
            names: _classify_directory(names) for names in set(map(self.get_directory_names, paths))
        }
        kinds = [directory_kinds[self.get_directory_names(path)] for path in paths]
        candidates = [path for path, kind in zip(paths, kinds, strict=True) if kind is None]
        stems = {normalize_file_name(path.stem) for path in candidates}
        photos = {
            (self.get_directory_names(path), path.stem)
            for path in candidates
            if self._suffixes[path] in _PHOTO_SUFFIXES
        }

        def is_mask(path: Path, kind: _DirectoryKind | None) -> bool:
            stem, suffix_count = MASK_SUFFIX_PATTERN.subn("", path.stem)
            if kind == "masks":
                return True
            if kind == "labels" or suffix_count:
                return normalize_file_name(stem) in stems
            is_png = self._suffixes[path] == ".png"
            return is_png and (self.get_directory_names(path), stem) in photos

        images: list[Path] = []
        masks: list[Path] = []
        for path, kind in zip(paths, kinds, strict=True):
            if kind != "derived":
                (masks if is_mask(path, kind) else images).append(path)
        return images, masks

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files with one of the lower-case `suffixes`, such as ".txt"."""
        return [path for path, suffix in self._suffixes.items() if suffix in suffixes]

    def find_by_name(self, *names: str) -> list[Path]:
        """Return the files with one of the lower-case `names`."""
        return [path for path in self._suffixes if path.name.lower() in names]

    def has_sidecar_file(self, image: Path, suffix: str) -> bool:
        """Return whether any file has the stem of `image` and this `suffix`."""
        return normalize_file_name(image.stem + suffix) in self._file_names

    def get_directory_names(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories between the root and the file `path`."""
        return path.parts[self._root_depth : -1]

    def get_split(self, path: Path) -> Split | None:
        """Return the split that the innermost directory above `path` names, if any does."""
        splits = map(parse_split_name, reversed(self.get_directory_names(path)))
        return next(filter(None, splits), None)

    def get_directory_label(self, image: Path) -> DirectoryLabel:
        """Return what the directories above `image`, one of `images`, say about its class."""
        return self._directory_labels[self.get_directory_names(image)]

    def find_images_by_stem(self, label_file: Path, stem: str) -> list[Path]:
        """Return the images named `stem` that lie closest to `label_file`."""
        candidates = self._images_by_stem.get(normalize_file_name(stem))
        if not candidates:
            return []
        label_key = _get_directory_key(self.get_directory_names(label_file))
        keys = {path: _get_directory_key(self.get_directory_names(path)) for path in candidates}
        # A label file beside its own images never describes an image in another directory.
        if label_key in self._image_directory_keys:
            candidates = [path for path in candidates if set(label_key) <= set(keys[path])]
        candidates = [path for path in candidates if keys[path] == label_key] or candidates
        return self._select_closest(candidates, set(label_key), self.get_split(label_file))

    def find_images_by_reference(self, reference: str, label_file: Path) -> list[Path]:
        """Return the images that `label_file` may mean by `reference`, a path from any system."""
        reference_path = PureWindowsPath(reference.strip())
        name = reference_path.name
        stem = reference_path.stem if is_image_file(name) else name
        candidates = self._images_by_stem.get(normalize_file_name(stem), [])
        if len(candidates) > 1:
            key = normalize_file_name(name)
            candidates = [p for p in candidates if normalize_file_name(p.name) == key] or candidates
            relative_path = label_file.parent.joinpath(*reference_path.parts)
            candidates = [path for path in candidates if path == relative_path] or candidates
        directories = reference_path.parts[:-1]
        hints = set(map(normalize_file_name, (*directories, *self.get_directory_names(label_file))))
        split = (
            next(filter(None, map(parse_split_name, directories)), None)
            or self.get_split(label_file)
            or parse_split_name(label_file.stem)
        )
        return self._select_closest(candidates, hints, split)

    def _select_closest(
        self, candidates: list[Path], hints: set[str], split: Split | None
    ) -> list[Path]:
        """The `candidates` whose directory names agree best with `hints`."""

        def score_proximity(path: Path) -> tuple[int, int]:
            directories = set(map(normalize_file_name, self.get_directory_names(path)))
            return len(directories & hints), -len(directories - hints - CONTAINER_DIRECTORIES)

        if split:  # A label of one split never describes an image of the same name in another.
            in_split = [path for path in candidates if self.get_split(path) == split]
            candidates = in_split or [path for path in candidates if self.get_split(path) is None]
        if len(candidates) < 2:
            return list(candidates)
        best_score = max(map(score_proximity, candidates))
        return [path for path in candidates if score_proximity(path) == best_score]


def _get_directory_key(names: tuple[str, ...]) -> tuple[str, ...]:
    """Equal for `train/images` and `train/labels`."""
    keys = map(normalize_file_name, names)
    return tuple(key for key in keys if key not in CONTAINER_DIRECTORIES)


def _classify_directory(names: tuple[str, ...]) -> _DirectoryKind | None:
    keys = set(map(normalize_file_name, names))
    if any(map(_DERIVED_DIRECTORY_PATTERN.fullmatch, keys)):
        return "derived"
    if keys & MASK_DIRECTORIES:
        return "masks"
    return "labels" if keys & LABEL_DIRECTORIES else None
