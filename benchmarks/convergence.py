"""Every image method, trained for a fixed number of epochs and scored on a test split.

Each run resumes, may be its own process, and writes WORK/results/NAME.json.
"""

import json
import sys
from argparse import Namespace
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import compute_peer_map, create_argument_parser, run_peer
from derived_data import FOLD_COUNT, write_once, write_part_fold, write_strip_patches, write_yolo
from methods import FUZZY_PARTS, measure_throughput
from training_runs import train_once

import millsight
from millsight.datasets.loader import load_dataset

NEU, TILES, PATCHES = "neu-det", "magnetic-tile", "severstal-patches"
_METADATA_KEYS = "epochs steps minutes stages branches map50_by_precision map50_by_stage".split()


@dataclass(frozen=True)
class Run:
    data: str
    method: str
    epochs: float | None
    """None where the method's own settings fix the schedule."""
    settings: dict[str, Any] = field(default_factory=dict)
    scale: float | None = None
    detector: str | None = None
    """The run whose detector a hybrid keeps."""
    fold: int | None = None
    """Score this fold of the training split's parts, and not the test split."""
    clean_only: bool = False


_SIZE = {"size": 224}
_WITH_NMS = {"answer_with": "one-to-many"}
_PAPER = {"preset": "paper"}
_FUSION = {"size": 224, "freeze_early_layers": False}
_FUSION_ABLATIONS = {
    "no-filter": {"filter": False},
    "no-cnn-cascade": {"fusion": "hog-lbp"},
    "no-descriptors": {"fusion": "cnn"},
    "equal-weights": {"fusion": "equal"},
    "no-window": {"region": "activation"},
    "frozen": {"freeze_early_layers": True},
}
RUNS = {
    "detector": Run(NEU, "detector", 100),
    "detector-flips": Run(NEU, "detector", 100, _SIZE | {"width": 96, "flips": True}),
    "detector-accurate": Run(NEU, "detector", 80, _SIZE | {"preset": "accurate"}),
    "yolov10": Run(NEU, "yolov10", 80, _SIZE),
    "faster-rcnn": Run(NEU, "faster-rcnn", 60, _SIZE),
    "centernet": Run(NEU, "centernet", 80, _SIZE),
    "yolov4": Run(NEU, "yolov4", 100, _SIZE),
    "fuzzy-yolo": Run(NEU, "fuzzy-yolo", 60, _WITH_NMS),
    "fuzzy-hybrid": Run(NEU, "fuzzy-hybrid", 60, detector="fuzzy-yolo"),
    "fuzzy-paper": Run(NEU, "fuzzy-yolo", 30, _PAPER | {"rate_scale": 10}),
    "fuzzy-paper-stated-rates": Run(NEU, "fuzzy-yolo", 30, _PAPER),
    "fuzzy-paper-hybrid": Run(
        NEU, "fuzzy-hybrid", 30, _PAPER | {"rate_scale": 10}, None, "fuzzy-paper"
    ),
    "severstal-plain": Run(
        "severstal", "fuzzy-yolo", 8, _WITH_NMS | dict.fromkeys(FUZZY_PARTS, 0), 0.5
    ),
    "severstal-fuzzy": Run("severstal", "fuzzy-yolo", 8, _WITH_NMS, 0.5),
    "severstal-softmax": Run(
        "severstal", "fuzzy-hybrid", 8, {"head": "softmax"}, detector="severstal-fuzzy"
    ),
    "severstal-hybrid": Run("severstal", "fuzzy-hybrid", 8, detector="severstal-fuzzy"),
    "severstal-yolov10": Run("severstal", "yolov10", 8, scale=0.5),
    "gan": Run(TILES, "gan-ocsvm", None),
    "gan-half-scale": Run(TILES, "gan-ocsvm", None, {"width": 32}, 0.5),
    "gan-clean-only": Run(TILES, "gan-ocsvm", None, {"clean_only": True}),
    "gan-severstal": Run(PATCHES, "gan-ocsvm", None),
    "fusion": Run(TILES, "hog-lbp-fusion", 100, _FUSION),
    **{
        f"fusion-{name}": Run(TILES, "hog-lbp-fusion", 100, _FUSION | settings)
        for name, settings in _FUSION_ABLATIONS.items()
    },
    **{
        f"anomaly-{name}-{fold}": Run(TILES, "anomaly", 30, fold=fold, clean_only=name == "clean")
        for name in ("clean", "defects")
        for fold in range(FOLD_COUNT)
    },
}
# A method that ends by its own setting needs a budget that does not end it sooner.
_UNLIMITED_EPOCHS = 10_000


def prepare_data(args: Namespace, run: Run) -> Path:
    """Return the directory that holds the `train` and `test` splits of `run`."""
    if run.data == PATCHES:
        return write_once(
            args.work / PATCHES, partial(write_strip_patches, args.data / "severstal")
        )
    if run.fold is not None:
        directory = args.work / f"{run.data}-fold-{run.fold}{'-clean' * run.clean_only}"
        source = args.data / run.data / "train"
        return write_once(directory, partial(write_part_fold, source, run.fold, run.clean_only))
    return args.data / run.data


def train_model(args: Namespace, name: str) -> millsight.Model:
    run = RUNS[name]
    return train_once(
        prepare_data(args, run) / "train",
        args.work / name,
        method=run.method,
        epochs=args.epochs or run.epochs or _UNLIMITED_EPOCHS,
        minutes=args.minutes,
        scale=run.scale,
        backbone_weights="imagenet" if run.method == "detector" else None,
        settings=run.settings | ({"keep_detector": True} if run.detector else {}),
        start_from=run.detector and train_model(args, run.detector).bundle.directory,
    )


def select_scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if isinstance(value, int | float) or (key.endswith("_interval") and value)
    }


def save_result(args: Namespace, name: str, result: dict[str, Any]) -> None:
    (args.work / "results").mkdir(parents=True, exist_ok=True)
    (args.work / "results" / f"{name}.json").write_text(json.dumps(result))
    print(name, json.dumps(result), flush=True)


def measure_run(args: Namespace, name: str) -> None:
    model = train_model(args, name)
    metadata = model.bundle.manifest.training
    result = {key: metadata[key] for key in _METADATA_KEYS if key in metadata}
    result["validation"] = metadata["validation"]
    metrics = millsight.evaluate(prepare_data(args, RUNS[name]) / "test", model)
    result["test"] = select_scalars(metrics)
    result["classes"] = {key: select_scalars(value) for key, value in metrics["classes"].items()}
    save_result(args, name, result)


def score_ultralytics(args: Namespace, epochs: int) -> tuple[float, float]:
    """Train the peer's YOLOv10n on NEU-DET for `epochs`. Return its mAP50 and mAP50:95."""
    train, test = (load_dataset(args.data / "neu-det" / split) for split in ("train", "test"))
    yolo_directory, work = args.work / "neu-det-yolo", args.work / f"yolov10-{epochs}.peer"
    write_yolo(train.samples, train.classes, yolo_directory / "train")
    write_yolo(test.samples, train.classes, yolo_directory / "test")
    peer = run_peer(args.peer, "train", yolo_directory, work, "--epochs", epochs, "--size", 224)
    return compute_peer_map(peer, test.samples)


def measure_ultralytics(args: Namespace) -> None:
    epochs = int(args.epochs or RUNS["yolov10"].epochs)
    map50, map50_95 = score_ultralytics(args, epochs)
    save_result(
        args, "ultralytics", {"epochs": epochs, "test": {"map50": map50, "map50_95": map50_95}}
    )


def compare_severstal(args: Namespace) -> None:
    """The fuzzy paper's claims, with intervals paired over the test frames."""
    models = [train_model(args, f"severstal-{name}") for name in ("hybrid", "fuzzy", "plain")]
    comparison = millsight.compare(args.data / "severstal" / "test", models)
    result = {key: comparison[key] for key in ("differences", "conclusions")}
    for model, (name, entry) in zip(models, comparison["models"].items(), strict=True):
        counts = np.array(entry["figures"]["confusion"]["counts"])[:-1, :-1]
        result[name] = select_scalars(entry["figures"]) | {
            "class_accuracy": counts.trace() / max(counts.sum(), 1),
            "epochs": model.bundle.manifest.training["epochs"],
        }
    save_result(args, "severstal-claims", result)


def print_detector_table(args: Namespace) -> None:
    """Accuracy from the saved results, and speed measured now, which needs a quiet machine."""
    samples = load_dataset(args.data / NEU / "test").samples
    keys = "map30", "map50", "map75", "map50_95"
    print(f"| model | epochs | {' | '.join(keys)} | images a second |\n{'|---' * 7}|")
    for name, run in RUNS.items():
        path = args.work / "results" / f"{name}.json"
        if run.data == NEU and path.exists():
            result, speed = json.loads(path.read_text()), ""
            if (args.work / name / "manifest.json").exists():
                speed = f"{measure_throughput(millsight.load(args.work / name), samples):.0f}"
            cells = [name, result["epochs"], *(f"{result['test'][key]:.3f}" for key in keys), speed]
            print(f"| {' | '.join(map(str, cells))} |")


CASES = {name: partial(measure_run, name=name) for name in RUNS} | {
    "ultralytics": measure_ultralytics,
    "severstal-claims": compare_severstal,
    "table": print_detector_table,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--epochs", type=float, help="in place of each run's own")
    parser.add_argument("--minutes", type=float, help="a limit on each training, beside its epochs")
    parser.add_argument(
        "--peer", type=Path, default=sys.executable, help="a Python that has Ultralytics"
    )
    options = parser.parse_args()
    options.work = options.work.resolve()
    for case in options.cases:
        CASES[case](options)
