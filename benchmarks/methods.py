"""The published detectors and the classifier. A model already in the work directory is kept."""

import shutil
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    MILLSIGHT_COMMAND,
    Scoreboard,
    create_argument_parser,
    measure_command,
)

import millsight
from millsight.core.boxes import compute_pairwise_iou
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.evaluation.average_precision import compute_mean_ap
from millsight.evaluation.bootstrap import compute_estimate, generate_bootstrap_weights
from millsight.evaluation.matching import (
    AT_50,
    DetectionMatches,
    match_detections,
    predict_for_evaluation,
)
from millsight.imaging.masks import polygons_to_mask
from millsight.methods.centernet.network import CenterNet
from millsight.methods.faster_rcnn.network import FasterRcnn
from millsight.methods.registry import load_method
from millsight.methods.yolov4.network import YoloV4
from millsight.runtime.pipelines.detection import DetectionPipeline
from millsight.training.export.torch_session import TorchSession
from millsight.training.weights import load_bundle_weights

FUZZY_PARTS = (
    "membership_input fuzzy_convolution piecewise_pooling piecewise_interpolation fuzzy_centres "
    "class_memberships mask_weight variance_weight"
).split()
ALL_PARTS_OFF = [f"{part}=0" for part in FUZZY_PARTS]
FIRST_STAGE_MINUTES = 33
COMPARED_DETECTORS = {"faster-rcnn": FasterRcnn, "yolov4": YoloV4, "centernet": CenterNet}


def load_or_train(
    args: Namespace,
    name: str,
    data: Path,
    minutes: float,
    method: str,
    *settings: str,
    detector: millsight.Model | None = None,
) -> millsight.Model:
    """A second stage on top of a detector gets a third of the minutes."""
    minutes = args.minutes or minutes
    directory = args.work / f"{data.parent.name}-{minutes:g}-minutes" / name
    if not (directory / "manifest.json").exists():
        options = [argument for setting in settings for argument in ("--set", setting)]
        if detector:
            minutes /= 3
            options += [
                "--set",
                "keep_detector=true",
                "--start-from",
                str(detector.bundle.directory),
            ]
        cli_arguments = "train", data, "--out", directory, "--method", method, "--minutes", minutes
        measure_command(*MILLSIGHT_COMMAND, *cli_arguments, *options)
    return millsight.load(directory)


def load_or_train_hybrid(args: Namespace, name: str = "hybrid", *settings: str) -> millsight.Model:
    """All second stages share one detector, so that only they differ."""
    data = args.data / "neu-det" / "train"
    fuzzy = load_or_train(args, "fuzzy", data, FIRST_STAGE_MINUTES, "fuzzy-yolo")
    return load_or_train(
        args, name, data, FIRST_STAGE_MINUTES, "fuzzy-hybrid", *settings, detector=fuzzy
    )


def match_predictions(model: millsight.Model, samples: list[Sample]) -> DetectionMatches:
    results = [result.detections for result in predict_for_evaluation(model.pipeline, samples)]
    return match_detections(samples, results, [entry.name for entry in model.classes])


def count_false_detections(matches: DetectionMatches, weights: np.ndarray, recall: float) -> float:
    """How many wrong boxes outrank the one that brings recall at IoU 0.5 to `recall`."""
    counted, hits = weights[matches.image_indices], matches.hits[AT_50]
    reached = (counted * hits).cumsum() >= recall * weights @ matches.target_counts.sum(axis=1)
    return (counted * ~hits)[: reached.argmax()].sum() if reached.any() else np.nan


def measure_throughput(model: millsight.Model, samples: list[Sample]) -> float:
    paths = [sample.path for sample in samples]
    list(model.inspect_many(paths[:32]))
    start_time = time.perf_counter()
    return len(list(model.inspect_many(paths))) / (time.perf_counter() - start_time)


def show_comparison(args: Namespace, board: Scoreboard, models: list, name: str) -> dict[str, Any]:
    results = millsight.compare(args.data / "neu-det" / "test", models, out=args.work / name)
    for title, model in results["models"].items():
        for metric_name, entry in model["main"].items():
            board.show(
                f"{title}: {metric_name}, interval {entry['value_interval']}", entry["value"]
            )
        board.show(f"{title}: images a second", model["pictures_a_second"])
        print(
            {
                name: entry["ap50"]
                for name, entry in model["figures"]["classes"].items()
                if entry["boxes"]
            }
        )
    print("\n".join(results["conclusions"]))
    return results["models"]


def run_ablation(args: Namespace, board: Scoreboard) -> None:
    data = args.data / "neu-det"
    models = {
        name: load_or_train(
            args, name, data / "train", FIRST_STAGE_MINUTES, "fuzzy-yolo", *settings
        )
        for name, settings in (("plain", ALL_PARTS_OFF), ("fuzzy", ()))
    }
    models |= {
        "softmax": load_or_train_hybrid(args, "softmax", "head=softmax"),
        "hybrid": load_or_train_hybrid(args),
    }
    hybrid, samples = models["hybrid"], load_dataset(data / "test").samples
    metrics = show_comparison(args, board, list(models.values()), "ablation")["hybrid"]["figures"]
    board.show("hybrid: mAP50", metrics["map50"], min_value=0.75)
    results = np.array(metrics["confusion"]["counts"])[:-1, :-1]
    board.show("hybrid: found defects with the right class", results.trace() / results.sum(), 0.92)
    matches_by_model = {name: match_predictions(model, samples) for name, model in models.items()}
    true_positives = matches_by_model["hybrid"].hits[AT_50].cumsum()
    precise_count = true_positives[
        true_positives / np.arange(1, len(true_positives) + 1) >= 0.92
    ].max(initial=0)
    board.show(
        "hybrid: recall at precision 0.92",
        precise_count / matches_by_model["hybrid"].target_counts.sum(),
        0.4,
    )
    bootstrap_weights = np.concatenate(
        list(generate_bootstrap_weights([sample.group for sample in samples], 500))
    )
    false_counts = {
        n: np.array([count_false_detections(m, row, 0.6) for row in bootstrap_weights])
        for n, m in matches_by_model.items()
    }
    for name in list(models)[1:]:
        reduction = compute_estimate(1 - false_counts[name] / false_counts["plain"])
        title = f"{name}: fewer false boxes at recall 0.6, {reduction['value_interval']}"
        board.show(title, reduction["value"] or 0, 0.2 if name == "hybrid" else None)
    show_centre_widths(board, hybrid, samples)
    board.show("hybrid: images a second", measure_throughput(hybrid, samples), min_value=25)


def show_centre_widths(board: Scoreboard, model: millsight.Model, samples: list[Sample]) -> None:
    rows = []
    for sample, record in zip(samples, model.inspect_many(s.path for s in samples), strict=True):
        for defect in record.defects:
            box = np.array(defect.box)
            overlaps = compute_pairwise_iou(box[None], sample.boxes)[0]
            if overlaps.max() >= 0.3:
                error = abs((box - sample.boxes[overlaps.argmax()]).reshape(2, 2).mean(axis=0))
                rows += zip(defect.centre_width, error, box[2:] - box[:2], strict=True)
    widths, errors, sides = np.transpose(rows)

    def compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
        return np.corrcoef(first.argsort().argsort(), second.argsort().argsort())[0, 1]

    board.show("true centres within the width", (errors <= widths).mean())
    board.show(
        "rank correlation of the width with the error", compute_rank_correlation(widths, errors)
    )
    board.show("the same for the box's side alone", compute_rank_correlation(sides, errors))
    board.show(
        "the same with both as shares of the side",
        compute_rank_correlation(widths / sides, errors / sides),
    )


def run_magnetic_tile(args: Namespace, board: Scoreboard) -> None:
    data = args.data / "magnetic-tile"
    model = load_or_train(args, "hybrid", data / "train", 45, "fuzzy-hybrid")
    metrics = millsight.evaluate(data / "test", model)
    board.show("clean images not ok", metrics["false_alarm_share"], max_value=0.05)
    board.show("defective images flagged", 1 - metrics["missed_share"], min_value=0.8)
    samples = [sample for sample in load_dataset(data / "test").samples if sample.labels]
    overlaps = []
    for sample, record in zip(samples, model.inspect_many(s.path for s in samples), strict=True):
        if record.defects:
            boxes = [[[d.box[i] for i in (0, 1, 2, 1, 2, 3, 0, 3)]] for d in record.defects]
            targets, masks = sample.mask(), [defect.mask for defect in record.defects]
            predicted_masks = (
                polygons_to_mask(shapes, sample.width, sample.height) for shapes in (masks, boxes)
            )
            overlaps.append(
                [
                    (predicted_mask & targets).sum() / (predicted_mask | targets).sum()
                    for predicted_mask in predicted_masks
                ]
            )
    for title, mean in zip(("masks", "filled boxes"), np.mean(overlaps, axis=0), strict=True):
        board.show(f"IoU of the {title}, on flagged defective pictures", mean)


def run_paper_preset(args: Namespace, board: Scoreboard) -> None:
    data = args.data / "neu-det"
    model = load_or_train(args, "paper", data / "train", 45, "fuzzy-hybrid", "preset=paper")
    for key in ("minutes", "epochs"):
        board.show(key, model.bundle.manifest.training[key])
    board.show("mAP50", millsight.evaluate(data / "test", model)["map50"])


def build_pytorch_pipeline(model: millsight.Model) -> DetectionPipeline:
    manifest = model.bundle.manifest
    settings = load_method(manifest.method).settings_class(**manifest.settings)
    network = COMPARED_DETECTORS[manifest.method](settings, len(model.classes), 1, False).eval()
    load_bundle_weights(network, model.bundle, [entry.name for entry in model.classes])
    return DetectionPipeline(
        TorchSession(network), manifest.preprocessing, model.classes, suppress=network.needs_nms
    )


def run_three_detectors(args: Namespace, board: Scoreboard) -> None:
    data = args.data / "neu-det"
    models = [load_or_train(args, name, data / "train", 60, name) for name in COMPARED_DETECTORS]
    models.append(load_or_train(args, "detector", data / "train", 10, "detector"))
    models.append(load_or_train_hybrid(args))
    start_time = time.perf_counter()
    model_results = show_comparison(args, board, models, "three-detectors")
    inference = sum(300 / model["pictures_a_second"] for model in model_results.values())
    board.show(
        "compare: seconds beyond inference",
        time.perf_counter() - start_time - inference,
        max_value=15,
    )
    samples = load_dataset(data / "test").samples
    for name, model in zip(COMPARED_DETECTORS, models, strict=False):
        metadata, exported = model.bundle.manifest.training, model_results[name]["figures"]["map50"]
        full = 0.68 if metadata["pretrained"] else 0.6
        board.show(f"{name}: mAP50", exported, 0.3 if (args.minutes or 60) <= 10 else full)
        pipeline = build_pytorch_pipeline(model)
        start_time = time.perf_counter()
        results = [result.detections for result in predict_for_evaluation(pipeline, samples)]
        speed = len(samples) / (time.perf_counter() - start_time)
        original = compute_mean_ap(
            match_detections(samples, results, [entry.name for entry in model.classes])
        )[0]
        board.show(f"{name}: mAP50 lost in export", original - exported, max_value=0.01)
        board.show(
            f"{name}: times PyTorch's speed",
            measure_throughput(model, samples) / speed,
            min_value=2,
        )


def write_neu_class_directories(args: Namespace) -> Path:
    """NEU-DET as class directories, by the class in each file's name."""
    directory = args.work / "neu-classes"
    for split in ("train", "test"):
        for sample in load_dataset(args.data / "neu-det" / split).samples:
            target = directory / split / sample.path.stem.rpartition("_")[0] / sample.path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, target)
    return directory


def run_classifier(args: Namespace, board: Scoreboard) -> None:
    directory = write_neu_class_directories(args)
    model = load_or_train(args, args.method, directory / "train", 3, args.method)
    metrics = millsight.evaluate(directory / "test", model)
    board.show(f"accuracy, interval {metrics['accuracy_interval']}", metrics["accuracy"], 0.993)
    board.show("calibration error", metrics["calibration_error"])
    board.show(
        "pictures a second",
        measure_throughput(model, load_dataset(directory).samples * 4),
        min_value=1500,
    )


CASES = {
    "ablation": run_ablation,
    "magnetic-tile": run_magnetic_tile,
    "paper-preset": run_paper_preset,
    "three-detectors": run_three_detectors,
    "classifier": run_classifier,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--minutes", type=float, help="for each training, in place of the target's")
    parser.add_argument("--method", default="classifier", help="for the classifier case")
    options = parser.parse_args()
    scoreboard = Scoreboard()
    CASES[options.case](options, scoreboard)
    scoreboard.exit()
