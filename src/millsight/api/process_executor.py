"""A large `inspect` job in worker processes, since the GIL bounds one process to a few cores.

This module is also the workers' entry point.
"""

import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from queue import SimpleQueue
from typing import Any

from millsight.core.batching import split_into_batches
from millsight.core.child_process import ChildProcess, ParentConnection
from millsight.core.errors import BundleError, MillsightError
from millsight.core.parallel import WORKER_COUNT, ordered_map
from millsight.core.reasons import ReasonCode
from millsight.core.records import Defect, Inspection, Region
from millsight.core.resources import (
    build_worker_environment,
    count_allowed_cores,
    get_available_memory,
)
from millsight.runtime.bundle import Bundle
from millsight.runtime.image_source import JobImage, assign_job_bit_depth, estimate_source_bytes
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.model import ImageModel, inspect_chunk, validate_min_score

logger = logging.getLogger(__name__)

_WORKER_MODULE = "millsight.api.process_executor"
_MIN_PROCESS_COUNT = 3
# Threads finish a smaller job in about the time that the workers take to start.
_MIN_IMAGE_COUNT = 2000
_WORKER_BYTES = 400 * 2**20
_WORKER_BYTES_PER_GRAPH_BYTE = 8
_MAX_CHUNK_IMAGE_COUNT = 16
_MAX_CHUNK_BYTES = 3 * 2**19
_LIBRARY_ENVIRONMENT = {"OPENCV_FOR_THREADS_NUM": "1", "OPENBLAS_NUM_THREADS": "1"}

_JobFile = tuple[str, int | None]
"""A path, and its job's bit depth."""


def choose_process_count(model: ImageModel, image_count: int) -> int:
    """Return how many processes should run `model` on `image_count` files. 0 means threads."""
    if image_count < _MIN_IMAGE_COUNT or model.device != "cpu":
        return 0
    core_count = count_allowed_cores()
    if core_count < _MIN_PROCESS_COUNT or not _is_unchanged_on_disk(model.bundle):
        return 0
    graph_bytes = sum(len(model.bundle.parts[step.graph]) for step in model.bundle.manifest.steps)
    worker_bytes = _WORKER_BYTES + _WORKER_BYTES_PER_GRAPH_BYTE * graph_bytes
    process_count = min(core_count, get_available_memory() // worker_bytes - 1)
    return process_count if process_count >= _MIN_PROCESS_COUNT else 0


def _is_unchanged_on_disk(bundle: Bundle) -> bool:
    try:
        return Bundle.open(bundle.directory) == bundle
    except BundleError:
        return False


def inspect_in_processes(
    model: ImageModel, paths: Sequence[str], min_score: float | None, process_count: int
) -> Iterator[Inspection]:
    """Yield what `model.inspect_many(paths, min_score=min_score)` does, in the same order.

    `process_count` workers share the allowed cores, and each loads the bundle from its directory.
    """
    validate_min_score(min_score)
    logger.info("Inspecting %d files in %d processes", len(paths), process_count)
    metal = model.options.metal
    job = {
        "directory": str(model.bundle.directory.resolve()),
        "bundle_id": model.id,
        "harmless": model.harmless_names,
        "options": asdict(model.options) | {"metal": metal and metal.model_dump(mode="json")},
        "min_score": min_score,
    }
    idle_workers: SimpleQueue[_Worker] = SimpleQueue()

    def run_task(chunks: list[list[_JobFile]]) -> list[Inspection]:
        worker = idle_workers.get()
        try:
            return worker.inspect_chunks(chunks)
        finally:
            idle_workers.put(worker)

    cores_per_worker = -(-count_allowed_cores() // process_count)
    tasks = split_into_batches(_split_into_chunks(model, paths), len, cores_per_worker, sys.maxsize)
    with ExitStack() as stack:
        for _ in range(process_count):
            idle_workers.put(stack.enter_context(closing(_Worker(job, process_count))))
        # With spare threads, a task is waiting whenever a worker becomes idle.
        for records in ordered_map(run_task, tasks, 2 * process_count):
            yield from records


def _split_into_chunks(model: ImageModel, paths: Sequence[str]) -> Iterator[list[_JobFile]]:
    images = paths if model.pipeline.preprocessing.bits else assign_job_bit_depth(paths)
    files = (
        (path, image.job_bits if isinstance(image, JobImage) else None)
        for path, image in zip(paths, images, strict=True)
    )
    return split_into_batches(
        files, lambda file: estimate_source_bytes(file[0]), _MAX_CHUNK_IMAGE_COUNT, _MAX_CHUNK_BYTES
    )


class _Worker:
    def __init__(self, job: dict[str, Any], process_count: int) -> None:
        environment = _LIBRARY_ENVIRONMENT | build_worker_environment(process_count)
        # In its own process group, a worker that is still importing does not receive Ctrl+C.
        self._process = ChildProcess(_WORKER_MODULE, (), environment, process_group=0)
        self._replies = self._process.read_messages()
        self._process.send_message(json.dumps(job))

    def inspect_chunks(self, chunks: list[list[_JobFile]]) -> list[Inspection]:
        self._process.send_message(json.dumps(chunks))
        line = next(self._replies, None)
        if line is None:
            raise MillsightError(
                f"a worker process ended with code {self._process.wait_for_exit()} on the files "
                f"from {chunks[0][0][0]}. If memory ran out, lower MILLSIGHT_CORES"
            )
        reply = json.loads(line)
        if "error" in reply:
            raise MillsightError(reply["error"])
        return list(map(_restore_record, reply["records"]))

    def close(self) -> None:
        self._process.kill()


def _restore_record(fields: dict[str, Any]) -> Inspection:
    """Unlike `Inspection.from_dict`, this keeps integer coordinates, so the files are identical."""
    del fields["format"]
    fields["code"] = fields["code"] and ReasonCode(fields["code"])
    fields["defects"] = tuple(
        Defect(**defect | {"box": tuple(defect["box"])}) for defect in fields["defects"]
    )
    fields["uninspected"] = tuple(
        Region(tuple(region["box"]), region["reason"], ReasonCode(region["code"]))
        for region in fields["uninspected"]
    )
    return Inspection(**fields)


def _load_model(job: dict[str, Any]) -> ImageModel:
    bundle = Bundle.open(job["directory"])
    if bundle.id != job["bundle_id"]:
        raise BundleError(f"{bundle.directory}: the bundle was replaced while the job started")
    metal = job["options"]["metal"]
    options = job["options"] | {"metal": metal and MetalConfig.model_validate(metal)}
    return ImageModel(bundle, job["harmless"]).with_options(**options)


def _serve_tasks(parent: ParentConnection) -> None:
    job = json.loads(parent.read_message())
    model = _load_model(job)

    def inspect_files(files: list[_JobFile]) -> list[Inspection]:
        names = [path.replace(os.sep, "/") for path, _ in files]
        return inspect_chunk(model, names, [JobImage(*file) for file in files], job["min_score"])

    while True:
        chunks = json.loads(parent.read_message())
        if len(chunks) > 1:
            results = ordered_map(inspect_files, chunks, WORKER_COUNT)
        else:
            results = map(inspect_files, chunks)
        records = [record.to_dict() for result in results for record in result]
        parent.send_message(json.dumps({"records": records}, default=lambda value: value.tolist()))


def _run_worker_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent kills its workers.
    gc.set_threshold(100_000)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Slow to import.
    parent = ParentConnection()
    try:
        _serve_tasks(parent)
    except MillsightError as error:
        parent.send_message(json.dumps({"error": str(error)}))


if __name__ == "__main__":
    _run_worker_process()
