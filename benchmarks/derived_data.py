"""Data sets that the benchmarks derive from the public ones."""

import csv
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from training_runs import lock_path

from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.imaging.conversion import resize_image
from millsight.imaging.io import read_image

FOLD_COUNT = 3
_PATCH_SIZE = 128
# The clean and the defective patches of each split. The paper's defects are as few.
_PATCH_COUNTS = {"train": (3000, 200), "test": (600, 600)}
_MIN_PATCH_BRIGHTNESS = 20


def write_once(directory: Path, write_files: Callable[[Path], None]) -> Path:
    """Return `directory`, which `write_files` fills unless an earlier call completed it."""
    with lock_path(directory):
        if not directory.exists():
            staging_directory = directory.with_name(f"{directory.name}.partial")
            shutil.rmtree(staging_directory, ignore_errors=True)
            write_files(staging_directory)
            staging_directory.rename(directory)
    return directory


def select_random(samples: Sequence[Sample], count: int, seed: int = 0) -> list[Sample]:
    return [samples[i] for i in np.random.default_rng(seed).permutation(len(samples))[:count]]


def write_groups(directory: Path, groups: dict[str, str]) -> None:
    with (directory / "groups.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "group"), *groups.items()])


def write_yolo(
    samples: Iterable[Sample], names: Sequence[str], directory: Path, max_side: int | None = None
) -> None:
    """Write `samples` with the classes `names`, shrinking images longer than `max_side`."""
    for part in ("images", "labels"):
        (directory / part).mkdir(parents=True, exist_ok=True)
    (directory / "classes.txt").write_text("\n".join(names))
    groups = {}
    for sample in samples:
        size, path = (
            np.array([sample.width, sample.height]),
            directory / "images" / sample.path.name,
        )
        if max_side and size.max() > max_side:
            width, height = (size * max_side / size.max()).round().astype(int).tolist()
            path = path.with_suffix(".png")
            cv2.imwrite(str(path), resize_image(read_image(sample.path), width, height))
        else:
            shutil.copyfile(sample.path, path)
        corners = sample.boxes.reshape(-1, 2, 2) / size
        rows = np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]]).tolist()
        lines = (
            " ".join(map(str, [names.index(label), *row]))
            for label, row in zip(sample.labels, rows, strict=True)
        )
        (directory / "labels" / f"{path.stem}.txt").write_text("\n".join(lines))
        groups[f"images/{path.name}"] = sample.group
    write_groups(directory, groups)


def write_image_labels(source: Path, directory: Path) -> None:
    """Copy the images of `source`, with a table of their classes in place of masks and boxes."""
    directory.mkdir(parents=True)
    rows = [("image", "label")]
    for sample in load_dataset(source).samples:
        shutil.copy(sample.path, directory)
        rows += [(sample.path.name, label) for label in sorted(set(sample.labels)) or ["good"]]
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def write_part_fold(source: Path, fold: int, clean_only: bool, directory: Path) -> None:
    """Split the images and masks of `source` by part, with `fold` as `directory`/test."""
    samples = load_dataset(source).samples
    classes, groups = [min(s.labels, default="") for s in samples], [s.group for s in samples]
    splitter = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0)
    folds = list(splitter.split(classes, classes, groups))
    for split, indices in zip(("train", "test"), folds[fold], strict=True):
        group_by_file = {}
        for sample in (samples[index] for index in indices):
            if clean_only and split == "train" and sample.labels:
                continue
            relative_path = sample.path.resolve().relative_to(source.resolve())
            target_directory = directory / split / relative_path.parent
            target_directory.mkdir(parents=True, exist_ok=True)
            for file in sample.path.parent.glob(f"{sample.path.stem}.*"):
                shutil.copy(file, target_directory)
            group_by_file[relative_path.as_posix()] = sample.group
        write_groups(directory / split, group_by_file)


def write_strip_patches(source: Path, directory: Path) -> None:
    """Cut one patch, with its mask, from each of some frames of both splits of `source`."""
    rng = np.random.default_rng(0)
    for split, (clean_count, defective_count) in _PATCH_COUNTS.items():
        samples = load_dataset(source / split).samples
        clean = select_random([s for s in samples if not s.labels], clean_count)
        for sample in clean + select_random([s for s in samples if s.labels], defective_count):
            pixels, mask = read_image(sample.path), sample.read_defect_mask()
            candidates = np.flatnonzero(mask if sample.labels else pixels > _MIN_PATCH_BRIGHTNESS)
            if not len(candidates):
                continue
            centre = np.array(np.unravel_index(rng.choice(candidates), mask.shape))
            y, x = np.clip(centre - _PATCH_SIZE // 2, 0, np.array(mask.shape) - _PATCH_SIZE)
            window = np.s_[y : y + _PATCH_SIZE, x : x + _PATCH_SIZE]
            path = directory / split / ("flaw" if sample.labels else "good") / sample.path.name
            path.parent.mkdir(parents=True, exist_ok=True)
            jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, 100]
            cv2.imwrite(str(path.with_suffix(".jpg")), pixels[window], jpeg_options)
            cv2.imwrite(str(path.with_suffix(".png")), mask[window] * np.uint8(255))
