"""ONNX graphs through OpenVINO, on the CPU or on an Intel GPU or NPU."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import lru_cache, partial
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, Self
from weakref import WeakValueDictionary

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import BundleError
from millsight.core.parallel import MAX_WORKER_COUNT
from millsight.core.resources import count_allowed_cores
from millsight.core.telemetry import block_telemetry
from millsight.runtime.backends.base import InferenceSession, PendingOutputs

logger = logging.getLogger(__name__)

Shape = tuple[int, ...]

_STATIC_SHAPE_CALL_COUNT = 500
_QUEUED_CALL_COUNT = 4
_COUNTING_WINDOW_SECONDS = 20
_KERNEL_CACHE_SIZE = 5000
_MAX_STATIC_SHAPE_COUNT = 2
_MAX_COUNTED_SHAPE_COUNT = 1000
_MAX_CACHED_SHAPE_COUNT = 32
_WARM_UP_SIDE = 64
_OUTPUT_TOLERANCE = 1e-4
_FIRST_CALL_LOCK = Lock()


class InferRequestPool:
    """A pool of one compiled graph's inference requests. It grows to the number in use at once."""

    def __init__(self, compiled_model: Any) -> None:
        self._compiled_model = compiled_model
        self._idle_requests: SimpleQueue[Any] = SimpleQueue()

    def acquire(self) -> Any:
        """Return an idle request, or a new one."""
        try:
            return self._idle_requests.get_nowait()
        except Empty:
            return self._compiled_model.create_infer_request()

    def release(self, request: Any) -> None:
        """Return `request` to the pool."""
        self._idle_requests.put(request)

    def infer(self, batch: Array) -> Sequence[Array]:
        """Return the graph's outputs for `batch`."""
        request = self.acquire()
        try:
            return request.infer(batch, share_inputs=True).to_tuple()
        finally:
            self.release(request)


_DYNAMIC_POOLS: WeakValueDictionary[tuple[object, ...], Future[InferRequestPool]] = (
    WeakValueDictionary()
)
"""Sessions of one graph share its compilation, for as long as one of them exists."""


class OpenVinoSession(InferenceSession):
    """A graph compiled for dynamic shapes, and again for each of its most frequent input shapes.

    A static shape is about 6 % faster. It is used only if it gives the same outputs, since OpenVINO
    fuses some INT8 layers differently, and a result must not depend on the length of its job.
    """

    def __init__(
        self,
        graph: bytes,
        static_shape_call_count: int = _STATIC_SHAPE_CALL_COUNT,
        eager: bool = True,
        kernel_cache_size: int = _KERNEL_CACHE_SIZE,
        device: str = "CPU",
    ) -> None:
        """Compile the ONNX model `graph` in the background: now if `eager`, or else on first use.

        A shape gets a static graph after `static_shape_call_count` calls in a short time. OpenVINO
        keeps `kernel_cache_size` kernels, each for one layer at one shape. `device` is one of
        `list_devices`.
        """
        self._static_shape_call_count = static_shape_call_count
        self._compile = partial(
            _compile_graph,
            _create_core(),
            graph,
            kernel_cache_size=kernel_cache_size,
            device=device,
        )
        self._call_counts: Counter[Shape] = Counter()
        self._counting_start_time = time.monotonic()
        self._static_pools: dict[Shape, Future[InferRequestPool]] = {}
        self._compilation_key = graph, kernel_cache_size, device, count_allowed_cores()
        self._dynamic_pool = self._start_compilation() if eager else None
        self._max_static_shape_count = _MAX_STATIC_SHAPE_COUNT
        self._lock = Lock()

    def __call__(self, batch: Array) -> Sequence[Array]:
        return self._get_request_pool(batch).infer(batch)

    def start_inference(self, batch: Array) -> PendingOutputs:
        """Queue `batch` on OpenVINO's own threads."""
        pool = self._get_request_pool(batch)
        request = pool.acquire()
        request.start_async(batch, share_inputs=True)

        def wait_for_outputs(_input_kept_alive: Array = batch) -> Sequence[Array]:
            request.wait()
            outputs = [tensor.data.copy() for tensor in request.output_tensors]
            pool.release(request)
            return outputs

        return wait_for_outputs

    def without_specialization(self) -> Self:
        """Return a session that shares this one's graphs, and compiles no further static graph."""
        session = copy(self)
        session._max_static_shape_count = 0
        return session

    def _start_compilation(self) -> Future[InferRequestPool]:
        pool = _DYNAMIC_POOLS.get(self._compilation_key) or _run_in_background(self._compile)
        _DYNAMIC_POOLS[self._compilation_key] = pool
        return pool

    def _get_request_pool(self, batch: Array) -> InferRequestPool:
        shape = batch.shape
        static_pool = self._static_pools.get(shape)
        if static_pool and static_pool.done():
            return static_pool.result()
        with self._lock:
            dynamic_pool = self._dynamic_pool or self._start_compilation()
            self._dynamic_pool = dynamic_pool
            if shape not in self._static_pools and self._count_call(shape, dynamic_pool.done()):
                compile_static = partial(self._compile_static, batch.copy(), dynamic_pool)
                self._static_pools[shape] = _run_in_background(compile_static)
        return dynamic_pool.result()

    def _count_call(self, shape: Shape, is_compiled: bool) -> bool:
        """Return whether this call makes `shape` frequent enough for a static graph."""
        if (
            len(self._static_pools) >= self._max_static_shape_count
            or len(self._call_counts) >= _MAX_COUNTED_SHAPE_COUNT
        ):
            return False
        # A slow line gains nothing from a static graph, whose memory would be added hours in.
        if time.monotonic() - self._counting_start_time > _COUNTING_WINDOW_SECONDS:
            self._call_counts, self._counting_start_time = Counter(), time.monotonic()
        self._call_counts[shape] += 1
        # Calls that queue up behind the first compilation mean a long job and an idle core.
        required_count = self._static_shape_call_count if is_compiled else _QUEUED_CALL_COUNT
        return self._call_counts[shape] == required_count

    def _compile_static(
        self, batch: Array, dynamic_pool: Future[InferRequestPool]
    ) -> InferRequestPool:
        """Return a pool for the shape of `batch`, or `dynamic_pool` if their outputs differ."""
        static_pool = self._compile(static_shape=batch.shape)
        pairs = zip(static_pool.infer(batch), dynamic_pool.result().infer(batch), strict=True)
        if all(np.allclose(a, b, _OUTPUT_TOLERANCE, _OUTPUT_TOLERANCE) for a, b in pairs):
            return static_pool
        logger.debug("the static graph for shape %s gives other outputs: not used", batch.shape)
        return dynamic_pool.result()


class StaticShapeSession(InferenceSession):
    """For a device that takes no dynamic shapes: a graph for each input size, with a batch of 1."""

    def __init__(self, graph: bytes, device: str) -> None:
        """Prepare the ONNX model `graph` for `device`. Each size is compiled on first use."""
        compile_graph = partial(_compile_graph, _create_core(), graph, device=device)
        self._get_request_pool = lru_cache(_MAX_CACHED_SHAPE_COUNT)(compile_graph)
        self._lock = Lock()

    def __call__(self, batch: Array) -> Sequence[Array]:
        with self._lock:
            pool = self._get_request_pool((1, *batch.shape[1:]))
        outputs = [pool.infer(item[None]) for item in batch]
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def list_devices() -> list[str]:
    """Return OpenVINO's names for this computer's devices, such as "CPU" and "GPU.1"."""
    return list(_create_core().available_devices)


def _create_core() -> Any:
    block_telemetry()
    # Work is spread by image. OpenCV's own pool would halve the rate by spinning beside it.
    cv2.setNumThreads(1)
    # With Intel AMX, OpenVINO crashes on small INT8 inputs of dynamic shape, so exclude AMX.
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_FP16")
    import openvino

    return openvino.Core()


def _run_in_background(compile_graph: Callable[[], InferRequestPool]) -> Future[InferRequestPool]:
    """Compiling takes half a second, in which the caller can list and decode files."""
    executor = ThreadPoolExecutor(1)
    try:
        return executor.submit(compile_graph)
    finally:
        executor.shutdown(wait=False)


def _compile_graph(
    core: Any,
    graph: bytes,
    static_shape: Shape | None = None,
    kernel_cache_size: int = _KERNEL_CACHE_SIZE,
    device: str = "CPU",
) -> InferRequestPool:
    start_time = time.monotonic()
    options = {"PERFORMANCE_HINT": "THROUGHPUT"}
    if not device.startswith("NPU"):  # An NPU has no float32.
        # Otherwise bf16 on a CPU, or float16 on a GPU, would round box coordinates to 3 digits.
        options["INFERENCE_PRECISION_HINT"] = "f32"
    if device == "CPU":
        # One stream for each core is faster than splitting a small network over the cores.
        stream_count = str(min(count_allowed_cores(), MAX_WORKER_COUNT))
        options |= {
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": stream_count,
            "ENABLE_CPU_PINNING": "NO",
            "CPU_RUNTIME_CACHE_CAPACITY": str(kernel_cache_size),
        }
    try:
        model = core.read_model(graph)
        if static_shape:
            model.reshape(list(static_shape))
        compiled_model = core.compile_model(model, device, options)
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise BundleError(f"OpenVINO cannot load the model's graph on {device}: {cause}") from error
    pool = InferRequestPool(compiled_model)
    port = compiled_model.input()
    sides = [side.get_length() if side.is_static else _WARM_UP_SIDE for side in port.partial_shape]
    warm_up_batch = np.zeros(static_shape or [1, *sides[1:]], port.element_type.to_dtype())
    # OpenVINO's bindings set up NumPy on first use, and can deadlock if two threads get there.
    with _FIRST_CALL_LOCK:
        pool.infer(warm_up_batch)
    seconds = time.monotonic() - start_time
    logger.debug("compiled a graph for shape %s in %.2f s", static_shape or "dynamic", seconds)
    return pool
