"""Decoding a mask image into one boolean layer for each of its values or classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.datasets.class_lists import MaskLegend
from millsight.imaging.conversion import convert_to_uint8
from millsight.imaging.io import read_raw_image

MAX_LAYER_COUNT = 32
BLENDED_LAYER = ""
"""The key of the only layer of a mask whose values are intensities with soft edges."""

# Grey values below this are class indices; in a blended mask, they are noise.
_MIN_INTENSITY = 32
_HALF_INTENSITY = 128
_JPEG_BLOCK_SIDE = 8
_MAX_RINGING_RATIO = 0.3
_VOID_INDEX = 255
_VOID_COLOUR = 0xE0E0C0
_PNG_COLOUR_TYPE_OFFSET = 25
_PNG_PALETTE_TYPE = b"\x03"
_GREY_STEP = 0x010101


class MaskLayers(NamedTuple):
    size: tuple[int, int]
    """Width and height."""
    layers: dict[int | str, Array]
    """Boolean height x width arrays, by class name where the legend gives one.

    Other keys are a grey value or palette index, a colour as "#rrggbb", or `BLENDED_LAYER`.
    """


@dataclass(frozen=True, slots=True)
class MaskFileShape:
    """The layers `keys` of the mask image at `path`, which is read when it is drawn."""

    path: Path
    legend: MaskLegend | None
    keys: tuple[int | str, ...]

    def draw_on(self, canvas: Array) -> None:
        layers = read_mask_layers(self.path, self.legend).layers
        for key in self.keys:
            canvas |= layers[key]


def read_mask_layers(path: Path, legend: MaskLegend | None) -> MaskLayers:
    """Decode the mask image at `path`, naming its values by `legend` if there is one."""
    pixels = _apply_alpha(read_raw_image(path)[0])
    size = (pixels.shape[1], pixels.shape[0])
    intensity = pixels if pixels.ndim == 2 else pixels.max(axis=2)
    is_colour = pixels.ndim == 3 and not np.array_equal(pixels.min(axis=2), intensity)
    values = _pack_colours(pixels) if is_colour else intensity
    present = _list_values(values)
    if legend and 0 in legend.names_by_colour and not values.all():
        present.insert(0, 0)  # Black is a class here.
    if legend and legend.names_by_colour and (is_colour or 0 not in legend.background_colours):
        colours = {value: value if is_colour else value * _GREY_STEP for value in present}
        known_colours = {*legend.names_by_colour, *legend.background_colours, _VOID_COLOUR}
        if known_colours.issuperset(colours.values()):
            keys = {value: legend.names_by_colour.get(colours[value]) for value in present}
            return MaskLayers(size, _split_layers(values, keys))

    indices = _read_palette_indices(path, intensity, is_colour or bool(legend))
    if indices is not None:
        values, present, is_colour = indices, _list_values(indices), False
    elif _is_blended(values, present, intensity, path):
        foreground = _threshold_intensity(intensity)
        return MaskLayers(size, {BLENDED_LAYER: foreground} if foreground.any() else {})
    if is_colour:
        return MaskLayers(size, _split_layers(values, _name_colours(present, legend)))
    return MaskLayers(size, _split_layers(values, _name_indices(present, legend)))


def _apply_alpha(stored: Array) -> Array:
    """Grey or RGB pixels that are 0 wherever the mask is transparent."""
    if stored.dtype.kind == "f" and stored.min() >= 0 and stored.max() <= 1:
        stored = convert_to_uint8(stored, colour=stored.ndim == 3)
    if stored.ndim == 2:
        return stored.clip(0, 2**16 - 1).astype(np.uint16)
    if stored.dtype != np.uint8:
        stored = (stored >> 8 if stored.max() > 255 else stored).astype(np.uint8)
    channel_count = stored.shape[2]
    colours = stored[..., :3] if channel_count > 2 else stored[..., :1]
    if channel_count not in (2, 4) or stored[..., -1].min() == 255:
        return colours
    alpha = stored[..., -1]
    if (colours == colours[0, 0]).all():
        return alpha
    if alpha.min() == alpha.max():
        return colours
    visible = colours * (alpha > 0)[..., None]
    return np.asarray(visible if visible.any() else alpha)


def _pack_colours(rgb: Array) -> Array:
    return np.asarray(rgb.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32))


def _list_values(values: Array) -> list[int]:
    """The distinct `values` other than 0."""
    return list(map(int, np.unique(values[values != 0])))


def _read_palette_indices(path: Path, intensity: Array, has_classes: bool) -> Array | None:
    """The indices of a palette PNG, if they are class indices and not just its encoding."""
    with path.open("rb") as file:
        header = file.read(_PNG_COLOUR_TYPE_OFFSET + 1)
    if not (header.startswith(b"\x89PNG") and header.endswith(_PNG_PALETTE_TYPE)):
        return None
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(path) as image:
        indices = np.asarray(image)
    if indices.shape != intensity.shape or intensity[indices == 0].any():
        return None  # Index 0 is not the background.
    if not intensity.any():  # A palette without colours.
        return indices
    is_black_class = (indices != 0) & (intensity == 0)
    if is_black_class.mean() > 0.5:  # The background has another index.
        return None
    return indices if has_classes and len(_list_values(indices)) <= MAX_LAYER_COUNT else None


def _is_blended(values: Array, present: list[int], intensity: Array, path: Path) -> bool:
    """Whether some values come from anti-aliasing or compression, and are not labels."""
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return True
    if len(present) < 2 or present[-1] < _MIN_INTENSITY:
        return False
    if len(present) > MAX_LAYER_COUNT:
        return True
    if present[-2] < _MIN_INTENSITY and present[-1] in (_VOID_INDEX, _VOID_COLOUR):
        return False
    # A label's value fills an area, or lies apart from other values. An edge's value does neither.
    kernel = np.ones((3, 3), np.uint8)
    for value in present:
        layer = (values == value).view(np.uint8)
        if not cv2.erode(layer, kernel).any():
            others = ((intensity > 0) & (values != value)).view(np.uint8)
            if cv2.dilate(others, kernel)[layer > 0].mean() > 0.5:
                return True
    return False


def _threshold_intensity(intensity: Array) -> Array:
    """Cut each region at half of the full intensity, or at half of its peak if it is dimmer."""
    if intensity.max() < _MIN_INTENSITY:
        return intensity > intensity.max() / 2
    is_lit = intensity >= _MIN_INTENSITY // 2
    count, regions = cv2.connectedComponents(is_lit.view(np.uint8))
    peaks = np.zeros(count, int)
    np.maximum.at(peaks, regions[is_lit].astype(int), intensity[is_lit])
    pixel_peaks = peaks[regions.astype(int)]
    # A faint region within a JPEG block of a bright one is its ringing.
    nearby_peaks = cv2.dilate(intensity, np.ones((2 * _JPEG_BLOCK_SIDE + 1,) * 2, np.uint8))
    is_region = pixel_peaks >= np.maximum(_MAX_RINGING_RATIO * nearby_peaks, _MIN_INTENSITY)
    foreground = is_region & (intensity >= np.minimum(pixel_peaks // 2 + 1, _HALF_INTENSITY))
    # A plateau beside a brighter region is a second label, not that region's soft edge.
    window = np.ones((7, 7), np.uint8)
    minima, maxima = cv2.erode(intensity, window), cv2.dilate(intensity, window)
    is_plateau = (minima >= _MIN_INTENSITY) & (maxima - minima <= 2) & ~foreground
    return np.asarray(foreground | (cv2.dilate(is_plateau.view(np.uint8), window) > 0))


def _name_colours(colours: list[int], legend: MaskLegend | None) -> Mapping[int, int | str | None]:
    keys: dict[int, int | str | None] = {}
    for colour in colours:
        if colour == _VOID_COLOUR:
            keys[colour] = None
        elif legend and legend.names_by_colour:
            raise ValueError(f"the colour #{colour:06x} is not in {legend.path.name}")
        else:
            name = legend.names_by_index.get(_decode_voc_colour(colour)) if legend else None
            keys[colour] = name or f"#{colour:06x}"
    return keys


def _decode_voc_colour(colour: int) -> int:
    """Pascal VOC deals an index's bits in turn to red, green and blue, from their highest bit."""
    return sum(
        (colour >> (23 - 8 * channel - position) & 1) << (3 * position + channel)
        for position in range(8)
        for channel in range(3)
    )


def _name_indices(indices: list[int], legend: MaskLegend | None) -> Mapping[int, int | str | None]:
    # Beside small class indices, 255 is Pascal VOC's border of undecided pixels.
    has_void = legend and len(indices) > 1 and indices[0] < _MIN_INTENSITY
    keys: dict[int, int | str | None] = {}
    for index in indices:
        if legend and index in legend.names_by_index:
            keys[index] = legend.names_by_index[index]
        elif has_void and index == _VOID_INDEX:
            keys[index] = None
        elif legend and index < _MIN_INTENSITY and len(legend.names_by_index) > 1:
            raise ValueError(f"the mask value {index} is not a class in {legend.path.name}")
        else:
            keys[index] = index
    return keys


def _split_layers(values: Array, keys: Mapping[int, int | str | None]) -> dict[int | str, Array]:
    """`keys` maps each value to its layer, or to None if it marks no defect."""
    layers: dict[int | str, Array] = {}
    for value, key in keys.items():
        if key is not None:
            layers[key] = (values == value) | layers.get(key, False)
    return layers
