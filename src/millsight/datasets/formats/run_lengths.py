"""Run-length masks in column-major order, as Severstal and COCO store them."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Box


@dataclass(frozen=True, slots=True)
class RunLengthMask:
    """Sorted, disjoint runs of a `width` x `height` mask. Offsets count from 0, ends exclusive."""

    bounds: Array
    """The start and end offset of each run, interleaved."""
    width: int
    height: int

    @classmethod
    def from_runs(cls, starts: Array, lengths: Array, width: int, height: int) -> Self:
        """Accept 0-based runs in any order; they may overlap."""
        if ((starts < 0) | (lengths < 1) | (lengths > width * height - starts)).any():
            raise ValueError(f"a run lies outside the {width} x {height} image")
        order = np.argsort(starts, kind="stable")
        bounds = np.column_stack([starts[order], (starts + lengths)[order]]).ravel()
        return cls(np.maximum.accumulate(bounds), width, height)

    @classmethod
    def from_coco_counts(cls, counts: str | list[int], width: int, height: int) -> Self:
        """`counts` alternate between background and mask, as a list or in COCO's compression."""
        lengths = _decompress_counts(counts) if isinstance(counts, str) else np.array(counts)
        if lengths.dtype.kind != "i" or lengths.min() < 0 or lengths.sum() != width * height:
            raise ValueError(f"the mask's counts do not cover the {width} x {height} image")
        run_lengths, run_ends = lengths[1::2], lengths.cumsum()[1::2]
        is_run = run_lengths > 0
        return cls.from_runs((run_ends - run_lengths)[is_run], run_lengths[is_run], width, height)

    @classmethod
    def from_mask(cls, mask: Array) -> Self:
        """Encode the boolean height x width `mask`."""
        bounds = np.flatnonzero(np.diff(mask.ravel(order="F"), prepend=False, append=False))
        return cls(bounds, mask.shape[1], mask.shape[0])

    def to_coco_counts(self) -> list[int]:
        """Return the uncompressed counts, which alternate between background and mask."""
        return list(map(int, np.diff(self.bounds, prepend=0, append=self.width * self.height)))

    def decode_columns(self) -> tuple[int, Array]:
        """The first column that has a run, and the boolean mask from there to the last one."""
        if not len(self.bounds):
            return 0, np.zeros((self.height, 0), bool)
        first_column, end_column = self.bounds[0] // self.height, -(-self.bounds[-1] // self.height)
        lengths = np.diff(
            self.bounds, prepend=first_column * self.height, append=end_column * self.height
        )
        columns = (np.arange(len(lengths)) % 2).astype(np.uint8).repeat(lengths)
        return int(first_column), cv2.transpose(columns.reshape(-1, self.height)).view(bool)

    def compute_box(self) -> Box:
        """Return the bounding box of the runs, in pixels."""
        first_column, columns = self.decode_columns()
        x, y, width, height = cv2.boundingRect(columns.view(np.uint8))
        return first_column + x, y, first_column + x + width, y + height

    def draw_on(self, canvas: Array) -> None:
        """Set the mask's pixels in a boolean `height` x `width` array."""
        first_column, columns = self.decode_columns()
        canvas[:, first_column : first_column + columns.shape[1]] |= columns


def _decompress_counts(text: str) -> Array:
    """Signed little-endian groups of 5 bits; from the fourth, a count is relative to two before."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("the mask's counts are not in COCO's compressed form")
    last_indices = np.flatnonzero(codes & 32 == 0)
    group_counts = np.diff(last_indices, prepend=-1)
    first_indices = last_indices - group_counts + 1
    shifts = 5 * (np.arange(len(codes)) - first_indices.repeat(group_counts))
    counts = np.add.reduceat((codes & 31) << shifts, first_indices)
    counts -= (codes[last_indices] >> 4 & 1) << (5 * group_counts)
    for parity in (1, 2):
        counts[parity::2] = counts[parity::2].cumsum()
    return counts
