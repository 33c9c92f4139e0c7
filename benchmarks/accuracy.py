"""Accuracy on the test splits. A model that is in the work directory is not trained again."""

import json
from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    MILLSIGHT_COMMAND,
    Scoreboard,
    compute_peer_map,
    create_argument_parser,
    measure_command,
    run_peer,
)
from line_strips import load_clean_crops, prepare_clean_crops

import millsight
from millsight.datasets.loader import load_dataset

HAIRLINE_CROP_INTERVAL = 10
# Resizing keeps more of a line's contrast in some columns than in others.
HAIRLINE_COLUMNS = range(32, 96)


def get_trained_model(
    options: Namespace, board: Scoreboard, data: str, minutes: float, weights: str | None = None
) -> millsight.Model:
    directory = options.work / "-".join(filter(None, [data, f"{minutes:g}", weights]))
    if not (directory / "manifest.json").exists():
        source = options.data / data / "train"
        command = ["train", source, "--out", directory, "--minutes", minutes]
        command += ["--backbone-weights", weights] if weights else []
        seconds, _ = measure_command(*MILLSIGHT_COMMAND, *command)
        board.show(f"{data}: minutes that the command took", seconds / 60, max_value=minutes)
    return millsight.load(directory)


def show_map(
    board: Scoreboard, data: Path, model: millsight.Model, *min_values: float | None, **options: Any
) -> dict[str, Any]:
    metrics = millsight.evaluate(data / "test", model, **options)
    for key, target in zip(("map50", "map50_95"), min_values, strict=True):
        board.show(
            f"{data.name}: {key}, interval {metrics[f'{key}_interval']}", metrics[key], target
        )
    return metrics


def measure_false_alarm_rate(options: Namespace, model: millsight.Model) -> float:
    directory = prepare_clean_crops(options.data, options.work, "test")
    return millsight.evaluate(directory, model)["false_alarm_share"]


def measure_neu_short(options: Namespace, board: Scoreboard) -> None:
    model = get_trained_model(options, board, "neu-det", 10)
    show_map(board, options.data / "neu-det", model, 0.75, None)
    board.show(
        "clean crops of another mill (cr7-det) not ok", measure_false_alarm_rate(options, model)
    )


def measure_neu_long(options: Namespace, board: Scoreboard) -> None:
    model = get_trained_model(options, board, "neu-det", options.long_minutes)
    show_map(board, options.data / "neu-det", model, 0.78, 0.42)


def measure_cr7_short(options: Namespace, board: Scoreboard) -> None:
    model = get_trained_model(options, board, "cr7-det", 10)
    show_map(board, options.data / "cr7-det", model, None, None)


def measure_cr7(options: Namespace, board: Scoreboard) -> None:
    data, work = options.data / "cr7-det", options.work / "peer-cr7"
    model = get_trained_model(options, board, "cr7-det", 20)
    map50 = show_map(board, data, model, None, None)["map50"]
    if (work / "train.json").exists():
        peer = json.loads((work / "train.json").read_text())
    else:
        size = model.bundle.manifest.preprocessing.tile
        peer = run_peer(options.peer, "train", data, work, "--minutes", 20, "--size", size)
    peer_map50, peer_map50_95 = compute_peer_map(peer, load_dataset(data / "test").samples)
    board.show(f"YOLOv10n from scratch, {peer['epochs']} epochs: map50", peer_map50)
    board.show("YOLOv10n: map50_95", peer_map50_95)
    board.show("lead in map50", map50 - peer_map50, min_value=0.05)


def measure_hairlines(options: Namespace, board: Scoreboard, model: millsight.Model) -> None:
    """Draw a simulated line down each of some real clean crops."""
    crops = load_clean_crops(options.data, options.work, "test")[::HAIRLINE_CROP_INTERVAL]
    for width, gain in product((1, 2), (1.5, 0.6)):
        marked = np.array(crops, np.float32)
        for index, crop in enumerate(marked):
            column = HAIRLINE_COLUMNS[index % len(HAIRLINE_COLUMNS)]
            crop[:, column : column + width] *= gain
        records = model.inspect_many(list(marked.clip(max=255).astype(np.uint8)))
        name = f"{len(crops)} crops called ok with a line {width} px wide at {gain} times the metal"
        board.show(name, np.mean([record.verdict == "ok" for record in records]))


def measure_starter(options: Namespace, board: Scoreboard) -> None:
    model = millsight.load()
    for name, min_value in (("neu-det", 0.76), ("cr7-det", None)):
        class_map = {"inclusions": "inclusion"} if name == "cr7-det" else None
        metrics = show_map(board, options.data / name, model, min_value, None, class_map=class_map)
        board.show(f"{name}: images with a right box at IoU 0.3", metrics["located_share"], 0.95)
        for key in ("missed_share", "precision", "recall"):
            board.show(f"{name}: {key}", metrics[key])
    board.show(
        "cr7-det: clean crops not ok", measure_false_alarm_rate(options, model), max_value=0.05
    )
    measure_hairlines(options, board, model)
    size = sum(file.stat().st_size for file in model.bundle.directory.iterdir())
    board.show("size in MB", size / 1e6, max_value=12)


CASES = {
    "neu-short": measure_neu_short,
    "neu-long": measure_neu_long,
    "cr7-short": measure_cr7_short,
    "cr7": measure_cr7,
    "starter": measure_starter,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--long-minutes", type=float, default=90)
    parser.add_argument("--peer", type=Path, help="the Python of an environment with Ultralytics")
    options = parser.parse_args()
    if options.case == "cr7" and not options.peer:
        parser.error("cr7 needs --peer")
    scoreboard = Scoreboard()
    CASES[options.case](options, scoreboard)
    scoreboard.exit()
