"""What the starter's recipe gives on a set that it has not seen, against ImageNet's weights.

First run `starter_recipe.py DATA pretrain --leave-out SET`. The gain decides a default, so it is
measured on other images of the training split.
"""

from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

from common import create_argument_parser
from derived_data import select_random, write_once, write_yolo
from starter_recipe import SET_NAMES, get_pretrained_directory
from training_runs import train_once

import millsight
from millsight.datasets.loader import load_dataset

VALIDATION_IMAGE_COUNT = 1500


def write_subset(source: Path, count: int, seed: int, is_held_out: bool, directory: Path) -> None:
    """Write `count` images of `source`; or, if `is_held_out`, images from other groups."""
    dataset = load_dataset(source)
    samples = select_random(dataset.samples, count, seed)
    if is_held_out:
        groups = {sample.group for sample in samples}
        others = [sample for sample in dataset.samples if sample.group not in groups]
        samples = select_random(others, VALIDATION_IMAGE_COUNT, seed)
    write_yolo(samples, dataset.classes, directory)


def measure_gain(args: Namespace) -> None:
    source, name = args.data / args.leave_out, f"{args.leave_out}-{args.count}-{args.seed}"
    write_files = partial(write_subset, source / "train", args.count, args.seed)
    data = write_once(args.work / "transfer" / name / "data", partial(write_files, False))
    held_out = write_once(data.with_name("held-out"), partial(write_files, True))
    weights_by_name = {
        "starter": get_pretrained_directory(args),
        "imagenet": "imagenet",
    }
    models = [
        train_once(
            data,
            data.with_name(weights_name),
            method="detector",
            epochs=args.seen_count / args.count,
            seed=args.seed,
            backbone_weights=weights,
        )
        for weights_name, weights in weights_by_name.items()
    ]
    comparison = millsight.compare(held_out, models)
    for model_name, result in comparison["models"].items():
        keys = "map30", "map50", "map50_interval", "recall_at_5", "auroc"
        print(name, model_name, {key: result["figures"][key] for key in keys})
    print(*comparison["differences"], *comparison["conclusions"], sep="\n")


def measure_false_alarms(args: Namespace) -> None:
    model = millsight.load(get_pretrained_directory(args))
    samples = load_dataset(args.data / args.leave_out / "test").samples
    records = model.inspect_many(sample.path for sample in samples)
    counts = Counter(
        ("defective" if sample.labels else "clean", record.verdict)
        for sample, record in zip(samples, records, strict=True)
    )
    for (kind, verdict), count in sorted(counts.items()):
        print(f"{kind} images of {args.leave_out} called {verdict}: {count}")


CASES = {"gain": measure_gain, "false-alarms": measure_false_alarms}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("leave_out", choices=SET_NAMES, help="the set to measure on")
    parser.add_argument("--count", type=int, default=50, help="of labelled images")
    parser.add_argument(
        "--seen-count", type=int, default=6000, help="epochs times --count, in each fine-tuning"
    )
    parser.add_argument("--seed", type=int, default=0, help="selects the labelled images")
    options = parser.parse_args()
    CASES[options.case](options)
