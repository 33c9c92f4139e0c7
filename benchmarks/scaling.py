"""How the `inspect` command scales with cores, on real frames. Needs a quiet machine.

DATA holds severstal/test. The job grows with the number of cores, and start-up is included.
"""

import os
import shutil
from itertools import cycle, islice
from pathlib import Path

import psutil
from common import MILLSIGHT_COMMAND, Scoreboard, create_argument_parser, measure_command

from millsight.core.resources import count_allowed_cores

MIN_EFFICIENCY = 0.75
MAX_TARGET_CORE_COUNT = 16


def link_frames(sources: list[Path], directory: Path, frame_count: int) -> None:
    """Fill `directory` with `frame_count` hard links, which repeat copies of `sources`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for index, source in enumerate(islice(cycle(sources), frame_count)):
        path = directory / f"{index:07}.jpg"
        if index < len(sources):
            shutil.copyfile(source, path)
        else:
            os.link(directory / f"{index % len(sources):07}.jpg", path)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a bundle for Severstal")
    parser.add_argument("--frames-per-core", type=int, default=4000)
    options = parser.parse_args()
    sources = sorted((options.data / "severstal" / "test").rglob("*.jpg"))
    process, board = psutil.Process(), Scoreboard()
    # Linux numbers every physical core before the second hardware thread of any.
    cores = process.cpu_affinity()[: count_allowed_cores()]
    core_counts = sorted({*(2**power for power in range(len(cores).bit_length())), len(cores)})
    frame_directory, output_directory = options.work / "scaling-frames", options.work / "scaling"
    rates = {}
    for core_count in core_counts:
        frame_count = core_count * options.frames_per_core
        link_frames(sources, frame_directory, frame_count)
        process.cpu_affinity(cores[:core_count])  # The command inherits it.
        arguments = "--out", output_directory, "--model", options.model, "--no-report"
        seconds, _ = measure_command(*MILLSIGHT_COMMAND, "inspect", frame_directory, *arguments)
        rates[core_count] = frame_count / seconds
        board.show(f"{core_count} cores: frames a second", rates[core_count])
        min_efficiency = MIN_EFFICIENCY if core_count <= MAX_TARGET_CORE_COUNT else None
        if core_count > 1:
            efficiency = rates[core_count] / (core_count * rates[1])
            board.show("  fraction of linear scaling", efficiency, min_efficiency)
    shutil.rmtree(frame_directory)
    board.exit()


if __name__ == "__main__":
    main()
