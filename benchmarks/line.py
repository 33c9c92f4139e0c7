"""The line's false defects, roll-mark pitch and memory, on simulated strip."""

import shutil
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import cv2
import line_strips as strips
import numpy as np
import psutil
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser

import millsight
from millsight.core.arrays import Array
from millsight.core.boxes import as_boxes, compute_pairwise_intersection
from millsight.core.coil_grading import PeriodicSeries
from millsight.core.coils import Coil, CoilDefect
from millsight.grading.periodic import find_periodic_series
from millsight.imaging.strip_simulation import SimulatedStrip

PIXEL_MM = 0.17


def run_line(options: Namespace, source: Any, live: bool = False, **config: Any) -> Any:
    shutil.rmtree(output_directory := options.work / "line-out", ignore_errors=True)
    output_directory.mkdir()
    settings = {"pixel_mm": PIXEL_MM, "wait_seconds": 0} | config
    return millsight.line(
        source,
        output_directory,
        config=settings,
        model=options.loaded_model,
        store=output_directory,
        live=live,
    )


def load_sparse_frames(options: Namespace) -> list[Array]:
    return strips.load_simulated_frames(options.work, "sparse", strips.SPARSE, strips.SPARSE_FRAMES)


def measure_false_defects(options: Namespace, board: Scoreboard) -> None:
    for quantile in options.quantiles:
        strip = strips.fit_clean_strip(
            strips.load_clean_crops(options.data, options.work, "train"), quantile
        )
        summary = run_line(options, map(strip.render_frame, range(options.frames)))
        print(f"grain {strip.grain:.4f}, mottle {strip.mottle:.4f}, streaks {strip.streaks:.4f}")
        name = f"simulated, texture quantile {quantile}: false defects per 100 megapixels"
        board.show(name, 100 * len(summary.coils[0].defects) / summary.megapixels, max_value=1)
        board.show(
            f"  fraction inspected, of {summary.megapixels:.0f} megapixels",
            summary.coils[0].coverage,
        )
    crops = strips.load_clean_crops(options.data, options.work, "test")
    defect_count = sum(len(record.defects) for record in options.loaded_model.inspect_many(crops))
    board.show(
        f"{len(crops)} real clean crops: defects per 100 megapixels",
        1e8 * defect_count / np.size(crops),
    )
    boxes = as_boxes(
        [defect.box for defect in run_line(options, load_sparse_frames(options)).coils[0].defects]
    )
    planted = as_boxes(
        [
            defect.box
            for index in range(strips.SPARSE_FRAMES)
            for defect in strips.SPARSE.generate_defects(index)
        ]
    )
    board.show(
        f"fraction found of {len(planted)} planted defects",
        compute_pairwise_intersection(planted, boxes).any(axis=1).mean(),
    )


def measure_pitch(options: Namespace, board: Scoreboard) -> None:
    strip = SimulatedStrip(1024, 1024, roll_pitch=2345.6, defects_per_megapixel=0.5)
    series = run_line(options, map(strip.render_frame, range(70))).coils[0].grading.periodic
    errors = [abs(entry.pitch / (strip.roll_pitch * PIXEL_MM) - 1) for entry in series]
    board.show("from simulated frames: pitch error, %", 100 * max(errors, default=1), max_value=1)
    rng = np.random.default_rng(0)
    template = CoilDefect(0, "pit", 1, (0, 0, 1, 1), False, "top", "", (0, 0), (0, 0), 1000, "")

    def find_series(along: Array, across: Array) -> list[PeriodicSeries]:
        positions = enumerate(zip(along.tolist(), across.tolist(), strict=True))
        defects = [
            replace(template, id=index, along=(y, y + 0.005), across=(x, x + 4))
            for index, (y, x) in positions
        ]
        return find_periodic_series(Coil("", 200, 1000, defects=defects))

    errors, false_series_count = [], 0
    for _ in range(200):
        true_pitch, count = rng.uniform(0.3, 4), int(10 ** rng.uniform(1, 3.3))
        background = np.array([rng.uniform(0, 200, count), rng.uniform(0, 990, count)])
        background[1, : count // 10] = rng.normal(300, 2, count // 10)  # In the marks' own lane.
        marks = [
            5 + true_pitch * rng.permutation(45)[:30] + rng.normal(0, 0.001, 30),
            rng.normal(300, 1, 30),
        ]
        series = find_series(*np.hstack([background, marks]))
        errors.append(
            max((abs(entry.pitch / 1000 / true_pitch - 1) for entry in series), default=1)
        )
        false_series_count += len(find_series(*background))
    board.show(
        "200 defect lists with marks: fraction with the pitch within 1 %",
        np.mean(np.less(errors, 0.01)),
        min_value=1,
    )
    board.show("the same lists without marks: series reported", false_series_count, max_value=0)
    started = time.perf_counter()
    find_series(rng.uniform(0, 2000, 100_000), rng.uniform(0, 990, 100_000))
    board.show("searching 100,000 defects: seconds", time.perf_counter() - started)


def measure_memory(options: Namespace, board: Scoreboard) -> None:
    """The command on the live simulator, with a coil a minute."""
    shutil.rmtree(output_directory := options.work / "memory-out", ignore_errors=True)
    output_directory.mkdir()
    rows = options.pace * 1e6 / strips.WIDTH
    (output_directory / "line.toml").write_text(
        f"pixel_mm = 1\nspeed_m_per_min = {0.06 * rows}\n"
        f"coils = {{ begin = 'length', length_m = {0.06 * rows} }}\n"
        f"simulator = {{ live = true_pitch, width = {strips.WIDTH}, frame_rows = 2048, "
        f"frames = {round(60 * options.minutes * rows / 2048)} }}\n"
    )
    flags = [
        "--out",
        output_directory,
        "--config",
        output_directory / "line.toml",
        "--store",
        output_directory,
    ]
    flags += ["--model", options.model] if options.model else []
    process, sizes = psutil.Popen([*MILLSIGHT_COMMAND, "line", "simulator", *flags]), []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes.append(
                sum(member.memory_info().rss for member in (process, *process.children())) / 1e6
            )
        time.sleep(2)
    board.show("exit code", process.wait(), max_value=0)
    board.show(f"{options.minutes:g} minutes, all processes: peak MB", max(sizes), max_value=1000)
    show_growth(board, sizes)


def measure_memory_unpaced(options: Namespace, board: Scoreboard) -> None:
    """6,000 frames as fast as they go, in this process, less the frames' own memory."""
    frames, sizes = load_sparse_frames(options), []

    def generate_frames() -> Iterator[Array]:
        for frame in islice(cycle(frames), 6000):
            sizes.append((psutil.Process().memory_info().rss - len(frames) * frame.size) / 1e6)
            yield frame

    summary = run_line(options, generate_frames(), coils={"begin": "length", "length_m": 30})
    board.show(f"{summary.megapixels:,.0f} megapixels: peak MB", max(sizes), max_value=1000)
    show_growth(board, sizes)


def show_growth(board: Scoreboard, sizes: list[float]) -> None:
    sixths = [float(np.median(part)) for part in np.array_split(sizes, 6)]
    print("median MB in each sixth of the run:", *map(round, sixths))
    growth = 100 * (sixths[5] / sixths[1] - 1)
    board.show("growth from the second sixth to the last, %", growth, max_value=5)


JOBS = {
    "false_defects": measure_false_defects,
    "pitch": measure_pitch,
    "memory": measure_memory,
    "memory_unpaced": measure_memory_unpaced,
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--model", help="a bundle, in place of the starter")
    parser.add_argument("--frames", type=int, default=80, help="of each clean texture")
    parser.add_argument("--quantiles", type=float, nargs="+", default=(0.25, 0.5, 0.75))
    parser.add_argument("--minutes", type=float, default=30, help="for the memory run")
    parser.add_argument("--pace", type=float, default=20, help="its megapixels a second")
    options, board = parser.parse_args(), Scoreboard()
    options.work.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)  # As the command does.
    options.loaded_model = millsight.load(options.model)
    for name in options.jobs:
        JOBS[name](options, board)
    board.exit()


if __name__ == "__main__":
    main()
