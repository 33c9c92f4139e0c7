"""`inspect` for images: listing the files, and writing results, the report and pre-labels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from millsight.api.process_executor import choose_process_count, inspect_in_processes
from millsight.api.task_types import INSPECTION_PAGE, InspectOptions
from millsight.core.errors import ConfigError, DataError
from millsight.core.output import PRELABEL_PREFIX, OutputDirectory, open_output_directory
from millsight.core.paths import expand_wildcards
from millsight.core.progress import Progress
from millsight.core.records import Inspection
from millsight.core.table_files import TABLE_SUFFIXES
from millsight.imaging.files import is_image_file, walk_files
from millsight.report.results import (
    DEFECTS_FILE,
    RESULTS_FILE,
    Summary,
    read_results,
    write_results,
)
from millsight.runtime.model import ImageModel

_PROGRESS_INTERVAL = 50
_LARGE_IMAGE_COUNT = 1000


class _ImageListing(NamedTuple):
    paths: list[str]
    other_file_count: int


def inspect_images(
    paths: str | Path | Iterable[str | Path],
    output_directory: Path,
    model: ImageModel,
    options: InspectOptions,
    progress: Progress,
) -> Summary:
    """Run `model` on the files and directories `paths`, and write into `output_directory`.

    `options` selects the files to write, and `progress` receives the fraction done.
    """
    export_formats = _parse_export_formats(options.export)
    listing = _list_images([paths] if isinstance(paths, str | Path) else list(paths))
    records = _start_inspection(model, listing.paths, options)
    file_names = [RESULTS_FILE, DEFECTS_FILE]
    if options.report:  # Imported here, while the model compiles, and only if it is needed.
        from millsight.report.inspection_page import write_inspection_page

        file_names.append(INSPECTION_PAGE)

    with open_output_directory(output_directory, "inspect", file_names) as directory:
        prelabel_directories = {name: _claim_prelabels(directory, name) for name in export_formats}
        results_path = directory.get_staging_path(RESULTS_FILE)
        summary = write_results(
            _report_progress(records, len(listing.paths), progress),
            results_path,
            directory.get_staging_path(DEFECTS_FILE),
            options.measure,
        )
        summary.other_files = listing.other_file_count
        if options.report:
            page_path = directory.get_staging_path(INSPECTION_PAGE)
            write_inspection_page(
                page_path, results_path, summary, model, output_directory, options.notice
            )
            summary.report = output_directory / INSPECTION_PAGE
        for format_name, prelabel_directory in prelabel_directories.items():
            _stage_prelabels(prelabel_directory, format_name, results_path, model)
        for staged_directory in (directory, *prelabel_directories.values()):
            staged_directory.commit(last=RESULTS_FILE)
    return summary


def _start_inspection(
    model: ImageModel, paths: list[str], options: InspectOptions
) -> Iterator[Inspection]:
    if options.ray is not None:
        from millsight.api.ray_executor import inspect_on_ray

        return inspect_on_ray(options.ray, model, paths, options.min_score)
    if process_count := choose_process_count(model, len(paths)):
        return inspect_in_processes(model, paths, options.min_score, process_count)
    return model.inspect_many(paths, min_score=options.min_score)


def _parse_export_formats(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    from millsight.datasets.formats.registry import WRITERS

    format_names = list(dict.fromkeys(name.lower() for name in names))
    for name in format_names:
        if name not in WRITERS:
            raise ConfigError(f"cannot export {name!r}; choose from: {', '.join(WRITERS)}")
    return format_names


def _claim_prelabels(directory: OutputDirectory, format_name: str) -> OutputDirectory:
    """Refuse, before any image is inspected, to replace pre-labels that the user has edited."""
    name = PRELABEL_PREFIX + format_name
    prelabel_directory = directory.create_sibling(name)
    existing_files = filter(Path.is_file, (directory.root / name).rglob("*"))
    prelabel_directory.check_writable(
        path.relative_to(directory.root).as_posix() for path in existing_files
    )
    return prelabel_directory


def _stage_prelabels(
    directory: OutputDirectory, format_name: str, results_path: Path, model: ImageModel
) -> None:
    from millsight.report.prelabels import write_prelabels

    class_names = [entry.name for entry in model.classes]
    staging_path = directory.get_staging_path(PRELABEL_PREFIX + format_name)
    write_prelabels(format_name, read_results(results_path), class_names, staging_path)


def _list_images(paths: list[str | Path]) -> _ImageListing:
    """A path that cannot be read or listed stays in the result, and so gets an error record."""
    image_paths: list[str] = []
    other_file_count = 0

    def add_unlisted_directory(error: OSError) -> None:
        image_paths.append(error.filename)

    for path in map(str, paths):
        if not os.path.isdir(path):
            image_paths += expand_wildcards(path)
            continue
        for file in walk_files(path, add_unlisted_directory):
            if is_image_file(file):
                image_paths.append(file)
            else:
                other_file_count += 1
    if not image_paths:
        raise DataError(f"no images found in {', '.join(map(str, paths))}")
    if len(paths) == 1 and not os.path.lexists(image_paths[0]):
        raise DataError(f"{paths[0]}: no such file or directory")
    if all(path.lower().endswith(TABLE_SUFFIXES) for path in image_paths):
        raise DataError(
            f"{image_paths[0]}: this is a table, and the model reads images. "
            "Train a model on a labelled table, and name it with --model"
        )
    return _ImageListing(list(dict.fromkeys(image_paths)), other_file_count)


def _report_progress(
    records: Iterator[Inspection], total_count: int, progress: Progress
) -> Iterator[Inspection]:
    interval = 1 if total_count < _LARGE_IMAGE_COUNT else _PROGRESS_INTERVAL
    for count, record in enumerate(records, 1):
        if count % interval == 0:
            progress.advance(count / total_count, f"{count:,} of {total_count:,} images")
        yield record
