"""`inspect --ray`: the same pipeline, on the workers of a Ray cluster.

The driver reads the files and sends their bytes, so workers need neither the archive nor the
bundle, and cannot inspect another file of the same name.
"""

import logging
import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import millsight
from millsight.core.batching import split_into_batches
from millsight.core.errors import ConfigError, ImageError, MillsightError, require_packages
from millsight.core.records import Inspection
from millsight.core.resources import CORES_VARIABLE
from millsight.runtime.image_source import estimate_job_bit_depth
from millsight.runtime.model import ImageModel, validate_min_score

logger = logging.getLogger(__name__)

_MAX_IMAGES_PER_TASK = 16
_MAX_BYTES_PER_TASK = 2**22
_TASKS_PER_CPU = 4
_MAX_PENDING_BYTES = 2**30
_MAX_RETRIES = 5
_CONNECT_TIMEOUT_SECONDS = 10
_WAIT_TIMEOUT_SECONDS = 60


class _EncodedFile(NamedTuple):
    name: str
    content: bytes


class _ModelKey(NamedTuple):
    """All that distinguishes two loaded models."""

    bundle_id: str
    harmless_names: tuple[str, ...]
    screen: bool
    bits: int | None


class _RemoteJob(NamedTuple):
    version: str
    model_key: _ModelKey
    bundle_reference: Any
    """Nested in a tuple, it is fetched only by a worker that has yet to load the model."""
    min_score: float | None
    job_bits: int | None


class _PendingTask(NamedTuple):
    result: Any
    """Ray's reference to the records, or the record of a file that cannot be opened."""
    files: list[_EncodedFile]


_model_cache: dict[_ModelKey, ImageModel] = {}


def inspect_on_ray(
    address: str, model: ImageModel, paths: Sequence[str], min_score: float | None = None
) -> Iterator[Inspection]:
    """Yield what `model.inspect_many(paths, min_score=min_score)` does, in the same order.

    `address` is the head of the cluster, as HOST:PORT.
    """
    require_packages("ray", extra="ray", feature="--ray")
    if model.device != "cpu":
        raise ConfigError(f"Ray's workers use only the device 'cpu', not {model.device!r}")
    validate_min_score(min_score)
    _require_listener(address)
    return _inspect_on_cluster(address, model, paths, min_score)


def _require_listener(address: str) -> None:
    """Ray itself would retry a wrong address for a quarter of an hour."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("give it as HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"no Ray cluster answers at {address}: {cause}") from error


def _inspect_on_cluster(
    address: str, model: ImageModel, paths: Sequence[str], min_score: float | None
) -> Iterator[Inspection]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        yield from _distribute_tasks(model, paths, min_score)
    except (ray.exceptions.RayError, RuntimeError, ConnectionError) as error:
        cause = str(getattr(error, "cause", None) or error).strip().splitlines()[-1]
        raise MillsightError(f"the Ray cluster at {address} failed: {cause}") from error
    finally:
        if owns_connection:
            ray.shutdown()


def _distribute_tasks(
    model: ImageModel, paths: Sequence[str], min_score: float | None
) -> Iterator[Inspection]:
    import ray

    options = model.options
    job = _RemoteJob(
        version=millsight.__version__,
        model_key=_ModelKey(model.id, tuple(model.harmless_names), options.screen, options.bits),
        bundle_reference=ray.put(model.bundle),
        min_score=min_score,
        job_bits=None if model.pipeline.preprocessing.bits else estimate_job_bit_depth(paths),
    )
    task = ray.remote(num_cpus=1, max_retries=_MAX_RETRIES)(_inspect_on_worker)
    cpu_count = ray.cluster_resources().get("CPU", 0)
    logger.info("Inspecting %d files on %g CPUs of a Ray cluster", len(paths), cpu_count)
    max_pending_count = _TASKS_PER_CPU * max(1, cpu_count)
    pending: deque[_PendingTask] = deque()
    for batch in _batch_files(model, paths):
        if isinstance(batch, Inspection):
            pending.append(_PendingTask(batch, []))
        else:
            pending.append(_PendingTask(task.remote(job, batch), batch))
        while len(pending) > max_pending_count or _count_bytes(pending) > _MAX_PENDING_BYTES:
            yield from _collect_results(model, pending.popleft())
    while pending:
        yield from _collect_results(model, pending.popleft())


def _count_bytes(tasks: Sequence[_PendingTask]) -> int:
    return sum(len(file.content) for task in tasks for file in task.files)


def _batch_files(
    model: ImageModel, paths: Sequence[str]
) -> Iterator[list[_EncodedFile] | Inspection]:
    """Yield batches of files, and between them the record of each file that cannot be opened."""

    def read_file(path: str) -> Any:
        try:
            return _EncodedFile(path.replace(os.sep, "/"), Path(path).read_bytes())
        except (OSError, ValueError):
            return model.inspect(path)

    for item_type, items in groupby(map(read_file, paths), type):
        if item_type is Inspection:
            yield from items
        else:
            yield from split_into_batches(
                items, lambda file: len(file.content), _MAX_IMAGES_PER_TASK, _MAX_BYTES_PER_TASK
            )


def _collect_results(model: ImageModel, task: _PendingTask) -> list[Inspection]:
    import ray

    if isinstance(task.result, Inspection):
        return [task.result]
    while not ray.wait([task.result], timeout=_WAIT_TIMEOUT_SECONDS)[0]:
        if not ray.cluster_resources().get("CPU"):
            raise RuntimeError("it has no worker with a CPU")
    try:
        return ray.get(task.result)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        logger.info("Ray gave up on the batch from %s", task.files[0].name, exc_info=True)
        error = ImageError(f"{_MAX_RETRIES + 1} workers died on this image or one sent with it")
        return [model.build_inspection(file.name, error) for file in task.files]


def _inspect_on_worker(job: _RemoteJob, files: list[_EncodedFile]) -> list[Inspection]:
    import ray

    if job.version != millsight.__version__:
        raise MillsightError(f"a worker has Millsight {millsight.__version__}, not {job.version}")
    key = job.model_key
    if key not in _model_cache:
        os.environ[CORES_VARIABLE] = "1"  # Ray starts a worker for each core.
        bundle = ray.get(job.bundle_reference)
        _model_cache[key] = ImageModel(bundle, key.harmless_names, screen=key.screen, bits=key.bits)
    return _model_cache[key].inspect_encoded(files, job.min_score, job.job_bits)
