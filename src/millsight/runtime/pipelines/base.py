"""What every pipeline does: decode images in chunks on all cores, and yield results in order."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import ClassVar

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.batching import split_into_batches
from millsight.core.errors import ImageError
from millsight.core.memory import release_free_memory
from millsight.core.parallel import THREAD_COUNT, ordered_map
from millsight.core.reasons import ReasonCode
from millsight.core.records import Region
from millsight.imaging.stuck_rows import find_stuck_regions
from millsight.runtime.image_source import (
    ImageSource,
    JobImage,
    assign_job_bit_depth,
    estimate_source_bytes,
)
from millsight.runtime.manifest import DefectClass, PreprocessingConfig
from millsight.runtime.results import PipelineResult
from millsight.runtime.surface_merge import merge_surface_findings
from millsight.runtime.view import MetalView, load_view

PipelineOutcome = PipelineResult | ImageError

_BATCH_PIXELS = 8 * 160 * 160
# Small images share the cost of each call to a worker; a large one is a chunk of its own.
_MAX_CHUNK_IMAGE_COUNT = 16
_MAX_CHUNK_BYTES = 3 * 2**19
# A small file can hold a large image, so a chunk is also split by its decoded size.
_MAX_DECODED_BYTES = 2**24
# The surface checks copy an image, and cannot reuse the memory that the network's threads freed.
_MIN_TRIMMED_BYTES = 2**25


def load_and_filter_image(source: ImageSource, preprocessing: PreprocessingConfig) -> Pixels:
    """Return `source` at its own size, after `preprocessing`, as training and inspection see it."""
    return load_view(source, preprocessing).pixels


class Pipeline(ABC):
    """Subclasses are frozen dataclasses, so several threads may share one."""

    thread_count: ClassVar[int] = THREAD_COUNT
    """How many threads should run chunks at once."""

    preprocessing: PreprocessingConfig
    classes: Sequence[DefectClass]

    @property
    def fragment_threshold_ratio(self) -> float:
        """On a line, a fragment continues a defect from this fraction of its class's threshold."""
        return 1.0

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.classes)

    @cached_property
    def thresholds(self) -> Array:
        """The score threshold of each class."""
        return _make_read_only([entry.threshold for entry in self.classes])

    @cached_property
    def harmless(self) -> Array:
        """Whether each class is harmless."""
        return _make_read_only([entry.harmless for entry in self.classes])

    def resolve_thresholds(self, min_score: float | None) -> Array:
        """Return `min_score` for each class, or `thresholds` if it is None."""
        return self.thresholds if min_score is None else np.full_like(self.thresholds, min_score)

    def load_image(self, source: ImageSource) -> Pixels:
        """Return `source` as this pipeline's first stage sees it, before resizing."""
        return load_and_filter_image(source, self.preprocessing)

    def run(
        self, sources: Iterable[ImageSource], min_score: float | None = None
    ) -> Iterator[PipelineOutcome]:
        """Yield an outcome for each of `sources`, in order. `min_score` replaces the thresholds."""
        images = sources if self.preprocessing.bits else assign_job_bit_depth(sources)
        chunks = split_into_batches(
            images, estimate_source_bytes, _MAX_CHUNK_IMAGE_COUNT, _MAX_CHUNK_BYTES
        )
        first_chunks = list(islice(chunks, 2))
        run_chunk = partial(self.run_chunk, score_thresholds=self.resolve_thresholds(min_score))
        if len(first_chunks) > 1:
            results = ordered_map(
                run_chunk,
                chain(first_chunks, chunks),
                self.thread_count,
                lambda chunk: estimate_source_bytes(chunk[0]),
            )
        else:  # A single chunk does not need threads.
            results = map(run_chunk, first_chunks)
        for outcomes in results:
            yield from outcomes

    def run_chunk(
        self,
        chunk: Sequence[ImageSource | JobImage],
        score_thresholds: Array,
        check_stuck_rows: bool = True,
    ) -> list[PipelineOutcome]:
        """Inspect the images of `chunk` on the calling thread, with `score_thresholds` by class.

        A line disables `check_stuck_rows`, since it checks the camera's rows before resampling.
        """
        outcomes: list[PipelineOutcome] = []
        loaded = map(self._try_load_view, chunk)
        for batch in split_into_batches(loaded, _get_view_bytes, len(chunk), _MAX_DECODED_BYTES):
            views = [item for item in batch if isinstance(item, MetalView)]
            results: Iterator[PipelineResult] = iter(self.run_views(views, score_thresholds))
            if check_stuck_rows:
                results = map(_flag_stuck_rows, results, views)
            outcomes += [item if isinstance(item, ImageError) else next(results) for item in batch]
        return outcomes

    def _try_load_view(self, source: ImageSource | JobImage) -> MetalView | ImageError:
        try:
            return load_view(source, self.preprocessing)
        except ImageError as error:
            return ImageError(str(error))  # The original's traceback would keep the pixels alive.

    def run_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> list[PipelineResult]:
        """Return the model's and the surface checks' result for each of `views`.

        `score_thresholds` has the lowest score to report for each class.
        """
        results = self.inspect_views(views, score_thresholds)
        if config := self.preprocessing.metal:
            if sum(map(_get_view_bytes, views)) > _MIN_TRIMMED_BYTES:
                release_free_memory()
            surfaces = [view.check_surface(config) for view in views]
            verdict_thresholds = np.maximum(self.thresholds, score_thresholds)
            verdict_thresholds[self.harmless] = np.inf
            results = [
                merge_surface_findings(result, view.region, surface, verdict_thresholds)
                for result, view, surface in zip(results, views, surfaces, strict=True)
            ]
        return [
            result if view.has_reliable_depth else _flag_unknown_bit_depth(result)
            for result, view in zip(results, views, strict=True)
        ]

    @abstractmethod
    def inspect_views(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> Iterable[PipelineResult]:
        """Return what the model alone finds in each of `views`, from `score_thresholds` up.

        A lazy result lets the surface checks run while the network does.
        """


class PipelineDecorator(Pipeline):
    """Adds to the results of another pipeline. Each image is still decoded only once."""

    inner: Pipeline

    @property
    def fragment_threshold_ratio(self) -> float:
        return self.inner.fragment_threshold_ratio

    def inspect_with_inner(
        self, views: Sequence[MetalView], score_thresholds: Array
    ) -> Iterable[PipelineResult]:
        """Run `inner` on `views`. `score_thresholds` begins with those of its classes."""
        colour = self.inner.preprocessing.colour
        inner_views = [view.convert_colour(colour) for view in views]
        return self.inner.inspect_views(inner_views, score_thresholds[: len(self.inner.classes)])


def batch_indices_by_shape(
    tiles: Sequence[Pixels], batch_pixels: int = _BATCH_PIXELS
) -> Iterator[list[int]]:
    """Yield indices of `tiles` that can be stacked, up to `batch_pixels` pixels at a time."""
    indices_by_shape = defaultdict(list)
    for index, tile in enumerate(tiles):
        indices_by_shape[tile.shape[:2]].append(index)
    for (height, width), indices in indices_by_shape.items():
        batch_size = max(1, batch_pixels // (height * width))
        for start in range(0, len(indices), batch_size):
            yield indices[start : start + batch_size]


def _make_read_only(values: Sequence[float]) -> Array:
    array = np.array(values)
    array.flags.writeable = False
    return array


def _get_view_bytes(item: MetalView | ImageError) -> int:
    return item.pixels.size if isinstance(item, MetalView) else 0


def _flag_unknown_bit_depth(result: PipelineResult) -> PipelineResult:
    region = Region.from_code((0, 0, result.width, result.height), ReasonCode.UNKNOWN_BIT_DEPTH)
    return replace(result, uninspected=(region, *result.uninspected))


def _flag_stuck_rows(result: PipelineResult, view: MetalView) -> PipelineResult:
    regions = find_stuck_regions(view.raw_pixels, result.width)
    return replace(result, uninspected=(*result.uninspected, *regions)) if regions else result
