"""What the benchmarks and the starter's recipe share."""

import argparse
import json
import platform
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from millsight.core.boxes import Detections
from millsight.datasets.clean_crops import extract_clean_crops
from millsight.datasets.types import Sample
from millsight.evaluation.average_precision import compute_mean_ap
from millsight.evaluation.matching import match_detections
from millsight.imaging.io import read_image

BENCHMARK_DIRECTORY = Path(__file__).parent
MILLSIGHT_COMMAND = [sys.executable, "-m", "millsight"]


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory that holds the data sets")
    parser.add_argument(
        "--work", type=Path, default=BENCHMARK_DIRECTORY / "work", help="for models and files"
    )
    return parser


def write_clean_crops(samples: Iterable[Sample], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        for (x, y), crop in extract_clean_crops(read_image(sample.path), sample.boxes).items():
            Image.fromarray(crop).save(
                directory / f"{sample.path.stem}-{x}-{y}.png", compress_level=1
            )


def measure_command(*command: Any) -> tuple[float, float]:
    """Run a command. Gives its seconds, start-up included, and its peak memory in MB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.NoSuchProcess:
            break
        time.sleep(0.02)
    if process.wait():
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - started, peak / 1e6


def run_peer(python: Path, job: str, data: Path, work: Path, *options: Any) -> dict[str, Any]:
    work.mkdir(parents=True, exist_ok=True)
    command = [python, BENCHMARK_DIRECTORY / "ultralytics_peer.py", job, data, work, *options]
    with (work / f"{job}.log").open("w") as log:
        subprocess.run([str(argument) for argument in command], check=True, stdout=log, stderr=log)
    return json.loads((work / f"{job}.json").read_text())


def compute_peer_map(peer: dict[str, Any], samples: list[Sample]) -> tuple[float, float]:
    """mAP50 and mAP50:95 of the peer's predictions, by the code that scores ours."""
    tables = (np.reshape(peer["rows"][sample.path.name], (-1, 6)) for sample in samples)
    detections = [Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)) for rows in tables]
    return compute_mean_ap(match_detections(samples, detections, peer["names"]))


class Scoreboard:
    """Prints each metric beside its target. The exit code says whether all were met."""

    def __init__(self) -> None:
        self.has_miss = False
        print(
            f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}"
        )

    def show(
        self,
        name: str,
        value: float,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        met = (min_value is None or value >= min_value) and (
            max_value is None or value <= max_value
        )
        target = (
            f">= {min_value:g}"
            if min_value is not None
            else f"<= {max_value:g}"
            if max_value is not None
            else ""
        )
        self.has_miss |= not met
        verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
        print(f"{name:<66}{value:>10.4g}  {verdict}", flush=True)

    def exit(self) -> None:
        sys.exit(int(self.has_miss))
