"""The runtime's resizing and exposure steps, as ONNX nodes. Images are float32, (C, H, W)."""

import numpy as np

from millsight.imaging.conversion import MAX_LINEAR_REDUCTION
from millsight.runtime.manifest import STRIDE
from millsight.runtime.segmentation.network_input import (
    MIN_BRIGHTNESS,
    SAMPLES_PER_SIDE,
    TARGET_BRIGHTNESS,
)
from millsight.runtime.steps.segmentation import PATCH_SIZE
from millsight.standalone.builder import Value

_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]


def _round_half_up(values: Value) -> Value:
    return values.graph.Floor(values + 0.5)


def convert_to_grey(image: Value) -> Value:
    """Return the RGB `image` with one channel."""
    return _round_half_up(image.graph.ReduceSum(image * _GREY_WEIGHTS, [0]))


def resize_regions(image: Value, regions: Value, size: Value) -> Value:
    """Return `regions` (N, 4) of `image` at `size` (height, width), as uint8 (N, h, w, C).

    It matches `resize_image`. Each output pixel is the mean over a window of the source: one
    pixel wide for linear interpolation, and otherwise as wide as the output pixel.
    """
    graph = image.graph
    starts, ends = regions.take([1, 0], axis=1), regions.take([3, 2], axis=1)
    steps = (ends - starts) / size
    is_area = graph.ReduceMax(steps, [1]) > MAX_LINEAR_REDUCTION
    windows = graph.Where(is_area, steps, 1.0)

    def build_weights(axis: int) -> Value:
        """Return (N, 1, output length, source length)."""
        start, end, step, window = (
            values.take(axis, axis=1).add_axes(1, 2, 3) for values in (starts, ends, steps, windows)
        )
        centres = start + step * graph.Range(0.5, size.take(axis), 1.0).add_axes(1)
        low, high = graph.Max(centres - window / 2.0, start), graph.Min(centres + window / 2.0, end)
        pixels = graph.Range(0.0, image.get_size(1, 2).take(axis), 1.0)
        return graph.Relu(graph.Min(high, pixels + 1.0) - graph.Max(low, pixels)) / (high - low)

    resized = build_weights(0) @ image @ graph.Transpose(build_weights(1), perm=[0, 1, 3, 2])
    return graph.Transpose(_round_half_up(resized), perm=[0, 2, 3, 1]).cast(np.uint8)


def resize_full_image(image: Value, size: Value) -> Value:
    """Return `image` at `size` (height, width), as a batch of one, uint8 (1, h, w, C)."""
    region = image.graph.Concat([0.0, 0.0], image.get_size(2, 1), axis=0)
    return resize_regions(image, region.add_axes(0), size)


def compute_tile_size(image: Value, scale: float) -> Value:
    """Return the height and width of the single tile that `plan_tiles` gives `image` at `scale`."""
    graph = image.graph
    lengths = image.get_size(1, 2).cast(np.float64) * np.array(scale) / np.array(float(STRIDE))
    return graph.Max(graph.Round(lengths).cast(np.float32), 1.0) * float(STRIDE)


def create_segmenter_input(image: Value, scale: float, channel_count: int) -> Value:
    """Return `pack_patches(create_network_input(image, scale))`; `image` has `channel_count`."""
    graph = image.graph
    pixels = _normalize_exposure(_rescale_batch(image.add_axes(0), scale))
    padding = graph.Mod(graph.Neg(graph.Shape(pixels, start=2)), STRIDE)
    pixels = graph.Pad(pixels, graph.Concat([0] * 6, padding, axis=0), mode="reflect")
    batch = graph.Transpose(pixels.cast(np.uint8), perm=[0, 2, 3, 1])
    return graph.Reshape(batch, [0, 0, -1, PATCH_SIZE * channel_count])


def _rescale_batch(batch: Value, scale: float) -> Value:
    graph = batch.graph
    while scale <= 0.5:
        size = graph.Round(batch.get_size(2, 3) * 0.5).cast(np.int64)
        halved = graph.AveragePool(batch, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
        batch, scale = _round_half_up(graph.Slice(halved, [0, 0], size, [2, 3])), 2 * scale
    if scale == 1:
        return batch
    # Resize rounds its output size down, and OpenCV to the nearest integer.
    size = graph.Round(batch.get_size(2, 3) * scale).cast(np.int64)
    padded = graph.Pad(batch, [0] * 6 + [2, 2], mode="edge")
    resized = graph.Resize(padded, None, [1.0, 1.0, scale, scale], mode="linear")
    return _round_half_up(graph.Slice(resized, [0, 0], size, [2, 3]))


def _normalize_exposure(batch: Value) -> Value:
    graph = batch.graph
    size = graph.Shape(batch, start=2)
    sample = graph.Slice(batch, [0, 0], size, [2, 3], size / SAMPLES_PER_SIDE + 1)
    brightness = graph.ReduceSumSquare(sample) / (graph.ReduceSum(sample) + 1.0)
    gain = graph.Div(float(TARGET_BRIGHTNESS), graph.Max(brightness, float(MIN_BRIGHTNESS)))
    return graph.Min(graph.Round(batch * gain), 255.0)
