"""Anomaly models on the test splits. What is already in the work directory is not trained again."""

import json
import shutil
import subprocess
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    BENCHMARK_DIRECTORY,
    MILLSIGHT_COMMAND,
    Scoreboard,
    create_argument_parser,
    measure_command,
    write_clean_crops,
)
from derived_data import write_groups
from PIL import Image

import millsight
from millsight.core.boxes import as_boxes, compute_pairwise_intersection
from millsight.core.records import UNKNOWN_LABEL
from millsight.datasets.clean_crops import CROP_SIZE
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample
from millsight.evaluation.roc import compute_auroc, compute_recall_at_rate, sum_by_score
from millsight.imaging.io import read_image
from millsight.imaging.simulation import generate_clean_strip

TILES = "magnetic-tile"
TIMED_COPIES = 6
HELD_OUT_CLASSES = ("punching", "macular", "dents")


def load_split(args: Namespace, data: str, split: str) -> list[Sample]:
    return load_dataset(args.data / data / split).samples


def write_clean_tiles(args: Namespace) -> Path:
    directory = args.work / f"{TILES}-clean"
    (directory / "good").mkdir(parents=True, exist_ok=True)
    clean = [sample for sample in load_split(args, TILES, "train") if not sample.labels]
    for sample in clean:
        shutil.copyfile(sample.path, directory / "good" / sample.path.name)
    write_groups(directory, {f"good/{sample.path.name}": sample.group for sample in clean})
    return directory


def write_strip_crops(args: Namespace, split: str) -> Path:
    """CR7-DET's clean crops; for testing, also a crop centred on each image's first box."""
    directory, samples = args.work / f"cr7-det-crops-{split}", load_split(args, "cr7-det", split)
    if not (directory / "groups.csv").exists():
        write_clean_crops(samples, directory / "good")
        for sample in samples if split == "test" else ():
            centre = (sample.boxes[0, :2] + sample.boxes[0, 2:]) / 2
            x, y = np.clip(
                centre - CROP_SIZE / 2, 0, (sample.width - CROP_SIZE, sample.height - CROP_SIZE)
            ).astype(int)
            (directory / sample.labels[0]).mkdir(exist_ok=True)
            crop = read_image(sample.path)[y : y + CROP_SIZE, x : x + CROP_SIZE]
            Image.fromarray(crop).save(
                directory / sample.labels[0] / f"{sample.path.stem}-{x}-{y}.png"
            )
        group_by_stem = {sample.path.stem: sample.group for sample in samples}
        crops = (path.relative_to(directory) for path in directory.rglob("*.png"))
        write_groups(
            directory, {p.as_posix(): group_by_stem[p.stem.rsplit("-", 2)[0]] for p in crops}
        )
    return directory


def load_or_train(
    args: Namespace, board: Scoreboard, name: str, data: Path, *options: str
) -> millsight.Model:
    directory = args.work / name
    if not (directory / "manifest.json").exists():
        seconds, memory = measure_command(
            *MILLSIGHT_COMMAND,
            "train",
            data,
            "--out",
            directory,
            "--minutes",
            args.minutes,
            *options,
        )
        board.show(f"{name}: minutes of training", seconds / 60, max_value=10)
        board.show(f"{name}: MB in training", memory, max_value=4000)
    return millsight.load(directory)


def show_metrics(
    board: Scoreboard, data: Path, model: millsight.Model, **minimums: float
) -> dict[str, Any]:
    metrics = millsight.evaluate(data, model)
    keys = "auroc recall_at_5 ap precision recall f1 pixel_auroc pixel_ap region_overlap"
    keys += " pixel_precision pixel_recall pixel_f1"
    for key in keys.split():
        if metrics[key] is not None:
            board.show(
                f"  {key} {metrics.get(f'{key}_interval') or ''}", metrics[key], minimums.get(key)
            )
    for name, class_metrics in metrics["classes"].items():
        board.show(f"  {name}: recall (AUROC {class_metrics['auroc']})", class_metrics["recall"])
    board.show("  clean images not ok", metrics["false_alarm_share"], max_value=0.08)
    return metrics


def run_anomalib(args: Namespace, job: str) -> dict[str, Any]:
    lists, result = args.work / "anomalib-lists.json", args.work / f"anomalib-{job}.json"
    if job == "speed" or not result.exists():
        train = [str(s.path) for s in load_split(args, TILES, "train") if not s.labels]
        test = [str(s.path) for s in load_split(args, TILES, "test")]
        lists.write_text(json.dumps({"train": train, "test": test}))
        subprocess.run(
            [args.peer, BENCHMARK_DIRECTORY / "anomalib_peer.py", job, lists, result], check=True
        )
    return json.loads(result.read_text())


def run_clean_only(args: Namespace, board: Scoreboard) -> None:
    model = load_or_train(args, board, "anomaly-clean", write_clean_tiles(args))
    own_auroc = show_metrics(board, args.data / TILES / "test", model, auroc=0.92)["auroc"]
    for job in ("padim", "patchcore")[: 2 if args.patchcore else 1] if args.peer else ():
        scores = np.array(run_anomalib(args, job)["scores"])
        is_defective = np.array([bool(sample.labels) for sample in load_split(args, TILES, "test")])
        board.show(f"{job}: auroc", compute_auroc(scores, is_defective), max_value=own_auroc)
        board.show(
            f"{job}: recall_at_5",
            compute_recall_at_rate(
                sum_by_score(scores, is_defective), sum_by_score(scores, ~is_defective), 0.05
            ),
        )


def run_with_defects(args: Namespace, board: Scoreboard) -> None:
    model = load_or_train(
        args, board, "anomaly-defects", args.data / TILES / "train", "--method", "anomaly"
    )
    show_metrics(board, args.data / TILES / "test", model, auroc=0.98, recall_at_5=0.9)


def run_strip(args: Namespace, board: Scoreboard) -> None:
    show_metrics(
        board,
        write_strip_crops(args, "test"),
        load_or_train(args, board, "anomaly-strip", write_strip_crops(args, "train")),
    )


def run_gan(args: Namespace, board: Scoreboard) -> None:
    results = []
    for name, clean in (("gan-ocsvm", "false"), ("gan-ocsvm-clean", "true")):
        options = "--method", "gan-ocsvm", "--set", f"clean_only={clean}"
        model = load_or_train(args, board, name, args.data / TILES / "train", *options)
        board.show(f"{name}: rounds", model.bundle.manifest.training["steps"])
        results.append(show_metrics(board, args.data / TILES / "test", model))
    for key in ("auroc", "f1"):
        board.show(
            f"lead over the clean-only variant in {key}",
            results[0][key] - results[1][key],
            min_value=0,
        )


def run_speed(args: Namespace, board: Scoreboard) -> None:
    """Needs a quiet machine, and the models of the cases `clean` and `gan`."""
    directory, samples = args.work / "anomaly-files", load_split(args, TILES, "test")
    directory.mkdir(exist_ok=True)
    for index, sample in enumerate(samples * TIMED_COPIES):
        shutil.copyfile(sample.path, directory / f"{index}.jpg")
    cli_arguments = "inspect", directory, "--out", args.work / "anomaly-out", "--no-report"
    seconds, memory = measure_command(
        *MILLSIGHT_COMMAND, *cli_arguments, "--model", args.work / "anomaly-clean"
    )
    rate = TIMED_COPIES * len(samples) / seconds
    board.show("anomaly, files to results with start-up: images a second", rate)
    board.show("anomaly: MB", memory)
    if args.peer:
        rates = run_anomalib(args, "speed")
        for setting, peer_rate in rates.items():
            board.show(f"  PatchCore in {setting}, warm", peer_rate)
        board.show("times PatchCore's highest rate", rate / max(rates.values()), min_value=4)
    frames = [generate_clean_strip(np.random.default_rng(0), 2048, 4096)] * 4
    for name, minimum in (("anomaly-clean", None), ("gan-ocsvm", 10)):
        model = millsight.load(args.work / name)
        model.inspect(frames[0][:1024, :1024])
        start_time = time.perf_counter()
        list(model.inspect_many(frames))
        megapixels = len(frames) * frames[0].size / 1e6
        board.show(
            f"{name}, simulated frames: megapixels a second",
            megapixels / (time.perf_counter() - start_time),
            minimum,
        )


def run_combined(args: Namespace, board: Scoreboard) -> None:
    """A detector that never saw some classes, alone and with the model of the case `strip`."""
    data, source = args.work / "cr7-det-fewer", args.data / "cr7-det" / "train"
    selected_samples = [
        s for s in load_split(args, "cr7-det", "train") if not set(s.labels) & set(HELD_OUT_CLASSES)
    ]
    for sample in selected_samples:
        for file in (sample.path, source / "labels" / f"{sample.path.stem}.txt"):
            (data / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, data / file.parent.name / file.name)
    shutil.copyfile(source / "classes.txt", data / "classes.txt")
    write_groups(data, {f"images/{sample.path.name}": sample.group for sample in selected_samples})
    detector = load_or_train(args, board, "detector-fewer", data)
    combined = millsight.combine(
        detector.bundle.directory, args.work / "anomaly-strip", args.work / "combined"
    )
    test = load_split(args, "cr7-det", "test")
    for title, model in (("alone", detector), ("combined", combined)):
        records = list(model.inspect_many(sample.path for sample in test))
        labels, is_detected, unknown = np.concatenate([sample.labels for sample in test]), [], []
        for sample, record in zip(test, records, strict=True):
            touches = (
                compute_pairwise_intersection(
                    sample.boxes, as_boxes([d.box for d in record.defects])
                )
                > 0
            )
            is_detected += touches.any(axis=1).tolist()
            unknown += (
                touches[:, [d.label == UNKNOWN_LABEL for d in record.defects]].any(axis=1).tolist()
            )
        for name, class_mask in (
            *((n, labels == n) for n in HELD_OUT_CLASSES),
            ("known classes", ~np.isin(labels, HELD_OUT_CLASSES)),
        ):
            board.show(
                f"{title}: {class_mask.sum()} boxes of {name} touched by a finding",
                np.mean(is_detected, where=class_mask),
            )
            board.show("  by an unknown one", np.mean(unknown, where=class_mask))
        clean = model.inspect_many(sorted((write_strip_crops(args, "test") / "good").iterdir()))
        board.show(
            f"{title}: clean crops not ok", np.mean([record.verdict != "ok" for record in clean])
        )


CASES = {
    "clean": run_clean_only,
    "defects": run_with_defects,
    "strip": run_strip,
    "beside": run_combined,
    "gan": run_gan,
    "speed": run_speed,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--minutes", type=float, default=9.8)
    parser.add_argument("--peer", type=Path, help="the Python of an environment with anomalib")
    parser.add_argument("--patchcore", action="store_true", help="fit PatchCore too, which is slow")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    scoreboard = Scoreboard()
    CASES[options.case](options, scoreboard)
    scoreboard.exit()
