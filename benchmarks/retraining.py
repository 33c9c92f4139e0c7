"""Retraining without the parent's images: what is forgotten, and what is learnt.

A parent is retrained as the station does it, from a few correct reviews and with no replay.
"""

import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from common import Scoreboard, create_argument_parser

import millsight
from millsight.api.retrain import retrain_model
from millsight.core.progress import Progress
from millsight.core.reasons import ReasonCode
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.evaluation.registry import evaluate_model
from millsight.runtime.model import ImageModel
from millsight.training.split_digests import read_split_digests

MAX_MAP_LOSS = 0.03
MAX_RATE_INCREASE = 0.02


def write_reviews(samples: list[Sample], directory: Path) -> None:
    directory.mkdir()
    images = []
    for sample in samples:
        shutil.copy(sample.path, directory)
        objects = list(zip(sample.labels, sample.boxes.tolist(), strict=True))
        images.append(AnnotatedImage(sample.path.name, sample.width, sample.height, objects))
    (directory / "annotations.json").write_bytes(encode_coco_json(images, "The set's own labels"))


def load_held_out(options: Namespace, name: str, parent: ImageModel) -> list[Sample]:
    """Return the test split, or training-split images that `parent` was not trained on."""
    trained_digests = read_split_digests([parent.bundle])["train"]
    samples = load_dataset(options.data / name / options.split).samples
    return [sample for sample in samples if sample.digest not in trained_digests]


def measure_model(model: ImageModel, samples: list[Sample]) -> dict[str, float]:
    result = evaluate_model(model, samples, bootstrap_count=0)
    codes = [{region.code for region in record.uninspected} for record in result.inspections]
    metrics = {
        "mAP50": result.resampled["mAP50"][0],
        "recall at 5 % false alarms": result.resampled["recall at 5 % false alarms"][0],
        "defective, passed as ok": result.metrics["missed_share"],
        "clean, not ok": result.metrics["false_alarm_share"],
        "unfamiliar": np.mean([ReasonCode.OUT_OF_DISTRIBUTION in entry for entry in codes]),
    }
    return {name: value for name, value in metrics.items() if value is not None and value >= 0}


def measure_retraining(options: Namespace, board: Scoreboard) -> None:
    parent = millsight.load(options.parent)
    assert isinstance(parent, ImageModel)
    candidates = load_dataset(options.data / options.new / "train").samples
    order = np.random.default_rng(options.seed).permutation(len(candidates))
    reviews = [candidates[index] for index in order[: options.reviews]]
    output_directory = options.work / f"retrained-{parent.id}-{options.new}-{options.reviews}"
    with tempfile.TemporaryDirectory() as directory:
        write_reviews(reviews, Path(directory, "export"))
        comparison = retrain_model(
            parent,
            Path(directory, "export"),
            output_directory,
            work_directory=Path(directory),
            minutes=None if options.epochs else options.minutes,
            epochs=options.epochs,
            progress=Progress(),
        )
    model = millsight.load(output_directory)
    assert isinstance(model, ImageModel)
    board.show("training steps", model.bundle.manifest.training["steps"])
    lost_names = {entry.name for entry in parent.classes} - {entry.name for entry in model.classes}
    board.show("classes lost", len(lost_names), max_value=0)
    reviewed_groups = {sample.group for sample in reviews}
    for name in dict.fromkeys((options.old, options.new)):
        samples = [
            s for s in load_held_out(options, name, parent) if s.group not in reviewed_groups
        ]
        samples = samples[:: len(samples) // options.max_images + 1]
        before, after = measure_model(parent, samples), measure_model(model, samples)
        for metric, value in before.items():
            bounds = {}
            if name == options.old and metric.startswith(("mAP", "recall")):
                bounds["min_value"] = value - MAX_MAP_LOSS
            elif name == options.old:
                bounds["max_value"] = value + MAX_RATE_INCREASE
            board.show(f"{name}, {len(samples)} images: {metric}, before", value)
            board.show(f"{name}, {len(samples)} images: {metric}, after", after[metric], **bounds)
    for concern in comparison.concerns:
        print(f"concern: {concern}")


if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("--parent", help="a bundle that knows --old; by default the starter")
    parser.add_argument("--old", default="neu-det", help="the set that must not be forgotten")
    parser.add_argument("--new", default="cr7-det", help="the set that the reviews come from")
    parser.add_argument("--reviews", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--epochs", type=float, help="in place of --minutes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-images", type=int, default=2000, help="to evaluate, of each set")
    parser.add_argument(
        "--split", choices=("test", "train"), default="test", help="train: its held-out images"
    )
    scoreboard = Scoreboard()
    measure_retraining(parser.parse_args(), scoreboard)
    scoreboard.exit()
