"""The starter's speed and memory, beside Ultralytics on the same files. Needs a quiet machine."""

import shutil
import statistics
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import numpy as np
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser, measure_command, run_peer
from PIL import Image

import millsight
from millsight.imaging.io import read_image
from millsight.imaging.simulation import add_simulated_defect, generate_clean_strip

FILE_COUNT = 6_000
FRAME_COUNT, FRAME_WIDTH, FRAME_HEIGHT = 3, 4096, 16384


def write_copies(originals: list[Path], directory: Path, count: int) -> Path:
    if not (directory / f"{count - 1}.jpg").exists():
        directory.mkdir(parents=True, exist_ok=True)
        for index, original in zip(range(count), cycle(originals)):
            shutil.copyfile(original, directory / f"{index}.jpg")
    return directory


def write_simulated_frames(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for index in range(FRAME_COUNT):
        frame = generate_clean_strip(rng, FRAME_HEIGHT, FRAME_WIDTH)
        for kind in ("line", "hole", "spot"):
            add_simulated_defect(rng, frame, kind)
        Image.fromarray(frame).save(directory / f"{index}.tif")
    return directory


def measure_seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--peer", type=Path, help="the Python of an environment with Ultralytics")
    options = parser.parse_args()
    board, work = Scoreboard(), options.work
    originals = sorted((options.data / "neu-det").rglob("*.jpg"))
    directory = write_copies(originals, work / "files", FILE_COUNT)

    def inspect(path: Path, *options: str) -> tuple[float, float]:
        return measure_command(
            *MILLSIGHT_COMMAND, "inspect", path, "--out", work / "speed-out", *options
        )

    cold = statistics.median(inspect(originals[0])[0] for _ in range(5))
    board.show("one image with its report, new process: seconds", cold, max_value=1.5)
    seconds, memory = sorted(inspect(directory, "--no-report") for _ in range(3))[1]
    board.show(f"{FILE_COUNT} files, start-up included: images a second", FILE_COUNT / seconds)
    board.show(f"{FILE_COUNT} files: MB", memory, max_value=600)
    if options.peer:
        size = round(200 * millsight.load().pipeline.preprocessing.scale)
        peer = run_peer(options.peer, "speed", directory, work / "peer-speed", "--size", size)
        for setting, rate in peer["files"].items():
            board.show(f"  Ultralytics {setting}, warm: images a second", rate)
        best = max(peer["files"].values())
        board.show("times Ultralytics' highest rate", FILE_COUNT / seconds / best, min_value=3)
    board.show(
        f"{FILE_COUNT} files with the report: images a second", FILE_COUNT / inspect(directory)[0]
    )
    seconds, memory = inspect(
        write_copies(originals, work / "files-x10", 10 * FILE_COUNT), "--no-report"
    )
    board.show(f"{10 * FILE_COUNT} files: images a second", 10 * FILE_COUNT / seconds)
    board.show(f"{10 * FILE_COUNT} files: MB", memory, max_value=600)
    seconds, memory = inspect(write_simulated_frames(work / "frames"), "--no-report")
    megapixels = FRAME_COUNT * FRAME_WIDTH * FRAME_HEIGHT / 1e6
    board.show(
        f"simulated {FRAME_WIDTH} x {FRAME_HEIGHT} TIFFs: megapixels a second", megapixels / seconds
    )
    board.show("those frames: MB", memory)

    model = millsight.load()
    arrays = [read_image(path) for path in originals]
    for name, images in (("files", originals), ("arrays", arrays)):
        seconds = measure_seconds(lambda batch=images: list(model.inspect_many(batch)))
        board.show(f"Python, inspect_many on {name}: images a second", len(images) / seconds)
    single = statistics.median(
        measure_seconds(lambda a=array: model.inspect(a)) for array in arrays[::5]
    )
    board.show("Python, inspect on one array: milliseconds", 1000 * single)
    board.exit()


if __name__ == "__main__":
    main()
