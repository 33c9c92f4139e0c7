"""Labelled frames as one run of the line: their pixels, and their labels on the coil."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from millsight.core.arrays import Array, Pixels
from millsight.core.coils import Coil
from millsight.core.errors import DataError, ImageError
from millsight.core.graph import label_connected_components
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample, find_bit_depth
from millsight.evaluation.acceptance.evidence import (
    MM_PER_M,
    LocatedDefect,
    StripEvidence,
    measure_size,
)
from millsight.evaluation.class_mapping import ClassMapping
from millsight.imaging.io import read_image
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.region import find_metal_region
from millsight.runtime.model import ImageModel
from millsight.streaming.config import LineConfig

# Labels of one class in consecutive frames are one defect if at most this many rows lie between.
_MAX_GAP_ROWS = 4


class LabelledRun:
    def __init__(
        self, samples: Sequence[Sample], root: Path, model: ImageModel, config: LineConfig
    ) -> None:
        """Prepare `samples`, which lie under `root`, for `model` on the one camera of `config`."""
        self._samples, self._root, self._camera = samples, root, config.camera[0]
        self._preprocessing = model.pipeline.preprocessing
        self._is_sideways = self._camera.head in ("left", "right")
        self._bits = self._camera.bits or self._preprocessing.bits or find_bit_depth(samples)
        overrides = self._camera.model_dump(include={"background", "columns"}, exclude_unset=True)
        self._metal = (self._preprocessing.metal or MetalConfig()).model_copy(update=overrides)
        self._column_size = config.mm_per_column
        self._row_size = config.m_per_row * (MM_PER_M if config.pixel_mm else 1)
        self._heights = [sample.width if self._is_sideways else sample.height for sample in samples]
        overlap_rows = self._camera.overlap_rows
        if min(self._heights) <= overlap_rows:
            raise DataError(f"{root}: a frame has no more rows than overlap_rows = {overlap_rows}")
        steps = (height - overlap_rows for height in self._heights[:-1])
        self._first_rows = list(accumulate(steps, initial=0))
        self._metal_widths: list[int] = []

    def read_frames(self) -> Iterator[Pixels]:
        """Yield the frames, and measure the width of the metal in each."""
        for pixels, metal_width in ordered_map(self._read_frame, self._samples):
            self._metal_widths.append(metal_width)
            yield pixels

    def _read_frame(self, sample: Sample) -> tuple[Pixels, int]:
        try:
            pixels = read_image(sample.path, self._preprocessing.colour, self._bits)
        except ImageError as error:
            raise DataError(f"{sample.path}: {error}") from error
        upright = np.ascontiguousarray(pixels.swapaxes(0, 1)) if self._is_sideways else pixels
        left, right = find_metal_region(upright, self._metal).outer_columns
        return pixels, right - left

    def build_evidence(self, coil: Coil, mapping: ClassMapping, consecutive: bool) -> StripEvidence:
        """Return the labels, after `mapping`, with the `coil` that the line made of the frames.

        If the frames are `consecutive`, a label may continue in the next frame.
        """
        references = [self._locate_labels(index, mapping) for index in range(len(self._samples))]
        reports = [
            self._locate_box(
                defect.label, defect.box, bisect_right(self._first_rows, defect.box[1]) - 1
            )
            for defect in coil.defects
            if not defect.harmless
        ]
        extents = [
            (row * self._row_size, (row + height) * self._row_size)
            for row, height in zip(self._first_rows, self._heights, strict=True)
        ]
        return StripEvidence(
            coil=coil,
            references=self._join_labels(references, consecutive),
            reports=reports,
            section=(0, extents[-1][1]),
            width=float(np.average(self._metal_widths, weights=self._heights)) * self._column_size,
            clean_frames=[
                extent for extent, labels in zip(extents, references, strict=True) if not labels
            ],
        )

    def _locate_labels(self, index: int, mapping: ClassMapping) -> list[LocatedDefect]:
        sample = self._samples[index]
        boxes: Array = sample.boxes[:, [1, 0, 3, 2] if self._is_sideways else [0, 1, 2, 3]]
        if self._camera.head in ("bottom", "right"):
            boxes[:, [1, 3]] = self._heights[index] - boxes[:, [3, 1]]
        boxes[:, [1, 3]] += self._first_rows[index]
        defects = [
            self._locate_box(mapping.map_label(label), box, index)
            for label, box in zip(sample.labels, boxes.tolist(), strict=True)
        ]
        return [item._replace(size=None) for item in defects] if sample.is_image_level else defects

    def _locate_box(self, label: str, pixel_box: Sequence[float], index: int) -> LocatedDefect:
        """`pixel_box` counts rows from the start of the run, and begins in frame `index`."""
        x0, x1 = (column * self._column_size for column in pixel_box[::2])
        y0, y1 = (row * self._row_size for row in pixel_box[1::2])
        box, path = (x0, y0, x1, y1), self._samples[index].path
        source = Path(os.path.relpath(path, self._root)).as_posix()
        return LocatedDefect(label, box, measure_size(box), None, source, cluster=source)

    def _join_labels(
        self, labels_by_frame: list[list[LocatedDefect]], consecutive: bool
    ) -> list[LocatedDefect]:
        defects = [defect for labels in labels_by_frame for defect in labels]
        if not consecutive:
            return defects
        starts = list(accumulate(map(len, labels_by_frame), initial=0))
        max_gap = _MAX_GAP_ROWS * self._row_size
        links = [
            (upper, lower)
            for upper_range, lower_range in pairwise(range(*pair) for pair in pairwise(starts))
            for upper in upper_range
            for lower in lower_range
            if _is_continuation(defects[upper], defects[lower], max_gap)
        ]
        joined: dict[int, LocatedDefect] = {}
        for root, defect in zip(
            label_connected_components(len(defects), links), defects, strict=True
        ):
            first = joined.setdefault(root, defect)
            (x0, y0, x1, y1), other = first.box, defect.box
            box = min(x0, other[0]), min(y0, other[1]), max(x1, other[2]), max(y1, other[3])
            joined[root] = first._replace(box=box, size=measure_size(box) if first.size else None)
        return list(joined.values())


def _is_continuation(upper: LocatedDefect, lower: LocatedDefect, max_gap: float) -> bool:
    return (
        upper.label == lower.label
        and bool(upper.size and lower.size)
        and lower.box[1] - upper.box[3] <= max_gap
        and upper.box[0] < lower.box[2]
        and lower.box[0] < upper.box[2]
    )
