"""Trains the starter's backbone, which ships in the package, on every set's training split.

A detector learns all sets together, under the starter's classes.
"""

import shutil
import tempfile
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import create_argument_parser, write_clean_crops
from derived_data import select_random, write_once, write_yolo
from training_runs import train_once

from millsight.core.output import open_output_directory
from millsight.datasets.loader import load_dataset
from millsight.datasets.splits import split_samples
from millsight.datasets.types import Sample, filter_by_split
from millsight.runtime.bundle import MANIFEST_FILE, STARTER_BACKBONE_DIRECTORY, Bundle, stage_bundle
from millsight.runtime.manifest import Manifest
from millsight.training.split_digests import read_split_digests

SEED = 0
SCALE = 0.8
STARTER_CLASS_SETS = "neu-det", "cr7-det"
SET_NAMES = *STARTER_CLASS_SETS, "magnetic-tile", "gc10", "severstal"
# GC10-DET's defects span its frames, which are therefore shrunk to one tile.
MAX_SIDE_BY_SET = {"gc10": 400}
# Each starter class, and the other sets' classes that look most like it.
ALIASES_BY_CLASS = {
    "inclusion": ("inclusions",),
    "scratches": ("3",),
    "patches": ("4", "MT_Fray"),
    "dents": ("waist folding", "MT_Break"),
    "oil spots": ("oil spot", "water spot"),
    "pits": ("1", "rolled pit", "MT_Blowhole"),
    "punching": ("punching hole", "crescent gap"),
    "linear": ("2", "welding line", "crease", "MT_Crack"),
    "macular": ("silk spot", "MT_Uneven"),
}
CLASS_BY_ALIAS = {alias: name for name, aliases in ALIASES_BY_CLASS.items() for alias in aliases}
# Defective and clean images of each other set, so that none outweighs the starter's own.
MAX_IMAGE_COUNTS = {"train": (500, 300), "val": (40, 20)}
# Training windows hold much clean strip anyway. Thresholds, though, need every crop there is.
TRAINING_CROP_INTERVAL = 15


def write_relabelled(samples: list[Sample], directory: Path, max_side: int | None = None) -> None:
    samples = [
        replace(sample, labels=tuple(CLASS_BY_ALIAS.get(label, label) for label in sample.labels))
        for sample in samples
    ]
    names = sorted({label for sample in samples for label in sample.labels})
    write_yolo(samples, names, directory, max_side)


def split_like_starter(samples: list[Sample]) -> list[Sample]:
    """Split `samples` so that no image that the installed starter has learnt is held out."""
    digests = read_split_digests([Bundle.open(None)])
    if not any(sample.digest in digests["val"] for sample in samples):
        return split_samples(samples, SEED)
    # That split is by image. With their groups, the neighbours of its images would be dropped.
    return [
        replace(
            sample,
            split="train" if sample.digest in digests["train"] else "val",
            group=sample.digest,
        )
        for sample in samples
    ]


def write_set(source: Path, name: str, directory: Path) -> None:
    samples = split_like_starter(load_dataset(source).samples)
    for split, (defective_count, clean_count) in MAX_IMAGE_COUNTS.items():
        members = filter_by_split(samples, split)
        if name not in STARTER_CLASS_SETS:
            defective = select_random([s for s in members if s.labels], defective_count)
            members = defective + select_random([s for s in members if not s.labels], clean_count)
        write_relabelled(members, directory / "images" / split, MAX_SIDE_BY_SET.get(name))
        if name == "cr7-det":
            interval = TRAINING_CROP_INTERVAL if split == "train" else 1
            write_clean_crops(members[::interval], directory / "crops" / split / "good")


def list_sources(args: Namespace) -> list[Path]:
    """Return the prepared directories of every set except `args.leave_out`."""
    sources = []
    for name in SET_NAMES:
        if name != args.leave_out:
            write_files = partial(write_set, args.data / name / "train", name)
            sources += write_once(args.work / "starter-data" / name, write_files).iterdir()
    return sorted(sources)


def get_pretrained_directory(args: Namespace) -> Path:
    return args.work / (f"pretrained-without-{args.leave_out}" if args.leave_out else "pretrained")


def pretrain_backbone(args: Namespace) -> None:
    train_once(
        list_sources(args),
        get_pretrained_directory(args),
        method="detector",
        epochs=args.epochs,
        minutes=args.minutes,
        seed=SEED,
        scale=SCALE,
        false_alarms=0.05,
        start_from=args.start_from,
        backbone_weights=None if args.start_from else "imagenet",
    )


def install_bundle(manifest: Manifest, parts: dict[str, bytes], directory: Path) -> None:
    """Replace the bundle in the package's `directory`."""
    with (
        tempfile.TemporaryDirectory() as root,
        open_output_directory(Path(root), "train", [MANIFEST_FILE]) as output,
    ):
        staged = stage_bundle(output, manifest, parts)
        for file in directory.glob("*"):
            if file.suffix != ".md":
                file.unlink()
        shutil.copytree(staged.directory, directory, dirs_exist_ok=True)


def install_backbone(args: Namespace) -> None:
    trained = Bundle.open(get_pretrained_directory(args))
    install_bundle(trained.manifest, trained.parts, STARTER_BACKBONE_DIRECTORY)


CASES = {"pretrain": pretrain_backbone, "install": install_backbone}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--leave-out", choices=SET_NAMES, help="a set to omit")
    parser.add_argument("--start-from", help="for pretrain; by default, ImageNet's weights")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--minutes", type=float)
    options = parser.parse_args()
    CASES[options.case](options)
