"""Every feature but training, through each interface, small and large. Needs a quiet machine."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from common import MILLSIGHT_COMMAND, create_argument_parser, measure_command
from speed import measure_seconds, write_copies, write_simulated_frames
from station import MAX_COIL_DEFECT_COUNT, create_empty_directory, simulate_coil, start_station

import millsight
from millsight.store.database import Store

TimedCall = Callable[[], object]
TYPICAL_DEFECT_COUNT = 380
_FILES_PER_REQUEST = 50


def print_timings(
    title: str, cli_arguments: list[Any], python_call: TimedCall, http_call: TimedCall | None = None
) -> None:
    seconds, megabytes = measure_command(*MILLSIGHT_COMMAND, *cli_arguments)
    warm = (f"{measure_seconds(job):.2f}" if job else "" for job in (python_call, http_call))
    print(f"| {title} | {seconds:.2f} | {megabytes:.0f} | {' | '.join(warm)} |", flush=True)


def upload_files(client: httpx.Client, files: list[Path], batch_size: int) -> None:
    for start in range(0, len(files), batch_size):
        batch = files[start : start + batch_size]
        client.post("/picture-batches", files=[("files", (f.name, f.read_bytes())) for f in batch])


def time_images(options: Namespace, output_directory: Path) -> None:
    originals = sorted((options.data / "cr7-det" / "test").rglob("*.jpg"))
    directories = {
        f"{count:,} of CR7-DET's images": write_copies(
            originals, options.work / f"cr7-{count}", count
        )
        for count in (1, 200, 2000)
    }
    directories["3 simulated TIFFs of 67 megapixels"] = write_simulated_frames(
        options.work / "frames"
    )
    with start_station(create_empty_directory(options.work / "interfaces-station")) as (client, _):
        upload_files(client, originals[:2], 2)
        for title, directory in directories.items():
            files = sorted(directory.iterdir())
            print_timings(
                f"`inspect`, {title}",
                ["inspect", directory, "--out", output_directory],
                partial(millsight.inspect, directory, output_directory),
                partial(upload_files, client, files, 1 if "TIFF" in title else _FILES_PER_REQUEST),
            )


def time_labelled_images(options: Namespace, output_directory: Path) -> None:
    # The starter has learnt from the training split: only the time means anything there.
    for data in (options.data / "neu-det" / "test", options.data / "cr7-det" / "train"):
        title = f"{len(list(data.rglob('*.jpg'))):,} images"
        for verb in (millsight.check, millsight.evaluate):
            cli_arguments = [verb.__name__, data, "--out", create_empty_directory(output_directory)]
            print_timings(
                f"`{cli_arguments[0]}`, {title}",
                cli_arguments,
                partial(verb, data, out=output_directory),
            )
        model_copy = shutil.copytree(
            millsight.load().bundle.directory,
            create_empty_directory(options.work / "twin") / "twin",
        )
        print_timings(
            f"`compare`, two models, {title}",
            [
                "compare",
                data,
                "--model",
                "starter",
                "--model",
                model_copy,
                "--out",
                create_empty_directory(output_directory),
            ],
            partial(millsight.compare, data, ["starter", model_copy], out=output_directory),
        )


def time_tables(options: Namespace, output_directory: Path) -> None:
    plates, model = options.data / "steel-plates" / "faults.csv", options.work / "interfaces-plates"
    if not (model / "manifest.json").exists():
        millsight.train(plates, model, settings={"repeats": 1})
    header, *rows = plates.read_text().splitlines(keepends=True)
    for repeats in (1, 50):
        (table := options.work / "interfaces.csv").write_text(header + "".join(rows) * repeats)
        title, flags = (
            f"{len(rows) * repeats:,} rows",
            ["--model", model, "--out", output_directory],
        )
        for verb in (millsight.inspect, millsight.evaluate):
            create_empty_directory(output_directory)
            job = partial(verb, table, out=output_directory, model=model)
            print_timings(f"`{verb.__name__}`, {title}", [verb.__name__, table, *flags], job)


def time_lines(options: Namespace, output_directory: Path) -> None:
    frames = write_simulated_frames(options.work / "frames")
    (config := options.work / "interfaces.toml").write_text("wait_seconds = 0\n")
    for title, source in (("one such TIFF", frames / "0.tif"), ("the three", frames)):
        first, second = (
            create_empty_directory(output_directory / "first"),
            create_empty_directory(output_directory / "second"),
        )
        print_timings(
            f"`line`, {title}",
            ["line", source, "--out", first, "--store", first, "--config", config],
            partial(millsight.line, source, second, config=config, store=second),
        )


def time_coils(options: Namespace, output_directory: Path) -> None:
    def download_coil_files(client: httpx.Client, coil: int) -> None:
        for name in ("coil.json", "defects.csv", "report.html"):
            client.get(f"/coils/{coil}/{name}")

    directory, labels = (
        create_empty_directory(options.work / "interfaces-coils"),
        ["crazing", "patches", "scratches"],
    )
    with Store(directory) as store, store.write() as connection:
        ids = {
            size: simulate_coil(connection, size, labels)
            for size in (TYPICAL_DEFECT_COUNT, MAX_COIL_DEFECT_COUNT)
        }
    with start_station(directory, "--store", directory) as (client, _):
        for size, coil in ids.items():
            print_timings(
                f"`regrade` or download a simulated coil's files, {size:,} defects",
                ["regrade", f"S{size}", "--store", directory, "--out", output_directory],
                partial(millsight.regrade, f"S{size}", store=directory, out=output_directory),
                partial(download_coil_files, client, coil),
            )


CASES = {
    "images": time_images,
    "labelled": time_labelled_images,
    "tables": time_tables,
    "lines": time_lines,
    "coils": time_coils,
}

if __name__ == "__main__":
    parser = create_argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    print("| job | command, s | its MB | Python, s | HTTP, s |\n|---|---|---|---|---|")
    for name in options.cases:
        CASES[name](options, create_empty_directory(options.work / "interfaces-out"))
