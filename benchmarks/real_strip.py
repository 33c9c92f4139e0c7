"""Accuracy, speed, latency and memory on real frames. Needs a quiet machine.

DATA holds severstal and gc10, each with train and test. A model that is already in the work
directory is not trained again.
"""

import json
import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser, measure_command, run_peer
from derived_data import write_image_labels, write_once
from servers import HOST, MosquittoServer
from training_runs import train_once

import millsight
from millsight.core.arrays import Array
from millsight.core.parallel import ordered_map
from millsight.datasets.loader import load_dataset
from millsight.imaging.io import read_image
from millsight.runtime.metal.findings import SurfaceFindings
from millsight.runtime.view import load_view

FRAME_COUNT = 4000
DEFECTIVE_INTERVAL = 20
REPEAT_COUNT = 3
LINE_CONFIG = {"camera": [{"kind": "area"}], "wait_seconds": 0}
LATENCY_SECONDS = 15


def get_model_path(options: Namespace, board: Scoreboard, data_name: str, preset: str = "") -> Path:
    """Return the model's directory, after training it if it does not exist."""
    path = options.work / "-".join(filter(None, [data_name, preset, f"{options.minutes:g}"]))
    if not (path / "manifest.json").exists():
        command = ["train", options.data / data_name / "train", "--out", path]
        command += ["--minutes", options.minutes, *(["--set", f"preset={preset}"] * bool(preset))]
        seconds, megabytes = measure_command(*MILLSIGHT_COMMAND, *command)
        board.show(f"{path.name}: minutes of training", seconds / 60, max_value=options.minutes)
        board.show(f"{path.name}: MB to train", megabytes, max_value=4000)
    return path


def measure_severstal_accuracy(options: Namespace, board: Scoreboard) -> None:
    path = get_model_path(options, board, "severstal", options.preset)
    metrics = millsight.evaluate(options.data / "severstal" / "test", path)
    min_recall, min_dice = (0.80, 0.91) if options.minutes <= 10 else (0.90, 0.93)
    if options.preset == "fast":
        min_recall, min_dice = min_recall - 0.05, 0
    for key, target in (("recall_at_2", None), ("recall_at_5", min_recall), ("dice", min_dice)):
        board.show(f"{key}, interval {metrics[f'{key}_interval']}", metrics[key], target or None)
    defective = metrics["defective_pictures"]
    board.show("clean frames not ok", metrics["false_alarm_share"], max_value=0.03)
    board.show("defective frames called defect", defective["defect"] / sum(defective.values()), 0.7)
    print("clean:", metrics["clean_pictures"], "defective:", defective)


def measure_image_labels(options: Namespace, board: Scoreboard) -> None:
    """Train on one label a frame, and score against the test split's masks."""
    source = options.data / "severstal"
    data = write_once(options.work / "image-labels", partial(write_image_labels, source / "train"))
    directory = options.work / f"image-labels-{options.minutes:g}"
    metrics = millsight.evaluate(
        source / "test", train_once(data, directory, minutes=options.minutes)
    )
    for key in (
        "recall_at_2",
        "recall_at_5",
        "dice",
        "false_alarm_share",
        "missed_share",
        "located_share",
    ):
        board.show(f"{key}, interval {metrics.get(f'{key}_interval')}", metrics[key])
    print("defects found, by size:", metrics["recall_by_size"])


def measure_gc10_accuracy(options: Namespace, board: Scoreboard) -> None:
    path = get_model_path(options, board, "gc10")
    metrics = millsight.evaluate(options.data / "gc10" / "test", path)
    board.show(f"map50, interval {metrics['map50_interval']}", metrics["map50"], 0.6)


@cache
def list_frame_paths(data: Path) -> dict[str, list[Path]]:
    """Return test frames of which one in twenty is defective, and frames that all are."""
    samples = load_dataset(data / "severstal" / "test").samples
    clean = [sample.path for sample in samples if not sample.labels]
    defective = [sample.path for sample in samples if sample.labels]
    mixed = [
        clean[index % len(clean)]
        if index % DEFECTIVE_INTERVAL
        else defective[index // DEFECTIVE_INTERVAL]
        for index in range(FRAME_COUNT)
    ]
    return {"mixed": mixed, "defective": defective * 2}


def load_frames(paths: list[Path]) -> list[Array]:
    return list(map(cache(read_image), paths))


def measure_median_seconds(job: Callable[[], object]) -> float:
    """Return the median time of `job`."""
    durations = []
    for _ in range(REPEAT_COUNT):
        started = time.perf_counter()
        job()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def run_line(options: Namespace, source: Any, model: Any, live: bool = False, **config: Any) -> Any:
    shutil.rmtree(output_directory := options.work / "line-out", ignore_errors=True)
    output_directory.mkdir()
    settings = {"config": LINE_CONFIG | config, "store": output_directory, "live": live}
    return millsight.line(source, output_directory, model=model, **settings)


def measure_line_rate(options: Namespace, frames: list[Array], model: millsight.Model) -> float:
    """Return the median frames a second, from the first frame to the last result in the store."""
    runs = [run_line(options, frames, model).seconds for _ in range(REPEAT_COUNT)]
    return len(frames) / statistics.median(runs)


def measure_speed(options: Namespace, board: Scoreboard) -> None:
    path = get_model_path(options, board, "severstal", options.preset)
    model, paths = millsight.load(path), list_frame_paths(options.data)
    if not (directory := options.work / "mixed-frames").exists():
        directory.mkdir()
        for index, source in enumerate(paths["mixed"]):
            shutil.copyfile(source, directory / f"{index:05}.jpg")
    frames = {name: load_frames(members) for name, members in paths.items()}
    height, width = frames["mixed"][0].shape
    size = [round(side * model.pipeline.preprocessing.scale) for side in (height, width)]
    peer = run_peer(options.peer, "speed", directory, options.work / "peer-strip", "--size", *size)

    def show_rate(name: str, rate: float, peer_rate: float, min_ratio: float | None) -> None:
        board.show(f"{name}: megapixels a second", rate * height * width / 1e6)
        board.show("  times Ultralytics' fastest setting", rate / peer_rate, min_ratio)

    for origin in ("memory", "files"):
        for setting, rate in peer[origin].items():
            board.show(
                f"Ultralytics {setting}, {origin}: megapixels a second", rate * height * width / 1e6
            )
    memory_rate, file_rate = (max(peer[origin].values()) for origin in ("memory", "files"))
    list(model.inspect_many(frames["mixed"][:1000]))
    for name, min_ratio in (("mixed", 20 if options.preset == "fast" else 10), ("defective", 6)):
        seconds = measure_median_seconds(lambda name=name: list(model.inspect_many(frames[name])))
        show_rate(f"{name}, inspect_many", len(frames[name]) / seconds, memory_rate, min_ratio)
        rate = measure_line_rate(options, frames[name], model)
        show_rate(f"{name}, line", rate, memory_rate, min_ratio)

    output = "--out", options.work / "speed-out", "--model", path
    seconds, megabytes = measure_command(
        *MILLSIGHT_COMMAND, "inspect", directory, *output, "--no-report"
    )
    show_rate("mixed JPEG files, the inspect command", FRAME_COUNT / seconds, file_rate, 4)
    board.show("  MB", megabytes, max_value=600)
    shutil.rmtree(options.work / "speed-out")
    (config := options.work / "line.toml").write_text('wait_seconds = 0\n[[camera]]\nkind = "area"')
    store = "--store", options.work / "speed-out" / "store.db", "--config", config
    seconds, _ = measure_command(*MILLSIGHT_COMMAND, "line", directory, *output, *store)
    show_rate("mixed JPEG files, the line command", FRAME_COUNT / seconds, file_rate, 4)
    shutil.rmtree(options.work / "speed-out")
    started = time.perf_counter()
    sum(1 for _ in ordered_map(read_image, paths["mixed"]))
    show_rate("decoding them alone", FRAME_COUNT / (time.perf_counter() - started), file_rate, None)


def measure_surface_checks(options: Namespace, board: Scoreboard) -> None:
    """What the checks cost: clean frames that they flag, and the line's rate without them."""
    model = millsight.load(get_model_path(options, board, "severstal", options.preset))
    preprocessing = model.pipeline.preprocessing
    samples = load_dataset(options.data / "severstal" / "test").samples
    views = (load_view(sample.path, preprocessing) for sample in samples if not sample.labels)
    findings = [view.check_surface(preprocessing.metal) for view in views]
    flagged_count = sum(bool(entry.defects or entry.uninspected) for entry in findings)
    board.show(
        f"of {len(findings)} clean frames, flagged", flagged_count, max_value=len(findings) / 100
    )
    frames = load_frames(list_frame_paths(options.data)["mixed"])
    no_findings, losses = SurfaceFindings(), []
    for _ in range(REPEAT_COUNT):  # In pairs, since the machine's speed drifts.
        seconds = run_line(options, frames, model).seconds
        with mock.patch("millsight.runtime.view.check_surface", lambda *_: no_findings):
            losses.append(1 - run_line(options, frames, model).seconds / seconds)
    board.show("fraction of the line's rate", statistics.median(losses), max_value=0.1)


def measure_latency(options: Namespace, board: Scoreboard) -> None:
    """From the time at which a defect's last frame is due to its message from Mosquitto."""
    from paho.mqtt.client import CallbackAPIVersion, Client

    model = millsight.load(get_model_path(options, board, "severstal", options.preset))
    frames = load_frames(list_frame_paths(options.data)["mixed"])
    due_times: list[float] = []
    received: list[tuple[float, bytes]] = []

    def generate_paced_frames(rate: float) -> Iterator[Array]:
        started = time.monotonic()
        for index in range(round(LATENCY_SECONDS * rate)):
            due_times.append(started + index / rate)
            if (delay := due_times[-1] - time.monotonic()) > 0:
                time.sleep(delay)
            yield frames[index % len(frames)]

    with MosquittoServer() as broker:
        port = broker.port
        mqtt = {"host": HOST, "port": port}
        # The load is relative to this very setup, which copies each frame and sends messages.
        rate = 0.8 * len(frames) / run_line(options, iter(frames), model, mqtt=mqtt).seconds
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda *call: received.append((time.monotonic(), call[2].payload))
        client.connect(HOST, port)
        client.subscribe("millsight/line/defect")
        client.loop_start()
        (coil,) = run_line(options, generate_paced_frames(rate), model, live=True, mqtt=mqtt).coils
        time.sleep(0.2)
        client.disconnect()
    delays = [
        timestamp - due_times[int((json.loads(payload)["defect"]["box"][3] - 1) // len(frames[0]))]
        for timestamp, payload in received
    ]
    dropped = [span.along for span in coil.uninspected if "keep up" in span.reason]
    board.show(
        f"live at {rate:.0f} frames a second: rows dropped",
        np.diff(dropped or [0, 0]).sum(),
        max_value=0,
    )
    board.show(f"{len(delays)} messages: median ms", 1000 * np.median(delays))
    board.show("99th percentile, ms", 1000 * np.quantile(delays, 0.99), max_value=100)


JOBS = {
    "severstal": measure_severstal_accuracy,
    "image-labels": measure_image_labels,
    "gc10": measure_gc10_accuracy,
    "speed": measure_speed,
    "checks": measure_surface_checks,
    "latency": measure_latency,
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--minutes", type=float, default=10, help="of training")
    parser.add_argument("--preset", default="", help="of the segmenter")
    parser.add_argument("--peer", type=Path, help="the Python of an environment with Ultralytics")
    options, board = parser.parse_args(), Scoreboard()
    if "speed" in options.jobs and not options.peer:
        parser.error("speed needs --peer")
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.jobs:
        JOBS[name](options, board)
    board.exit()


if __name__ == "__main__":
    main()
