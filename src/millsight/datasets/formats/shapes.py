"""Labelled shapes, and the mask of each class that they make up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Box
from millsight.core.class_names import normalize_class_name
from millsight.datasets.types import fill_boxes

_SUBPIXEL_BITS = 4
# Keeps the fixed-point coordinates within 32 bits.
_MAX_COORDINATE = 2**26
# Points and lines have no area of their own.
_STROKE_RADIUS = 2
_ELLIPSE_POINT_COUNT = 64


class Shape(Protocol):
    def draw_on(self, canvas: Array) -> None:
        """Set the shape's pixels in a boolean height x width array."""


class LabelledObject(NamedTuple):
    """One defect. Several may share a `shape`, such as the connected parts of one mask."""

    label: str
    box: Box
    shape: Shape | None = None
    """None where the label says no more than `box`."""


@dataclass(frozen=True, slots=True)
class Rectangle:
    box: Box

    def draw_on(self, canvas: Array) -> None:
        fill_boxes(canvas, np.array([self.box]))


@dataclass(frozen=True, slots=True)
class Polygon:
    points: Array
    """x, y rows in pixels, where 0 is the outer edge of the first pixel."""

    def draw_on(self, canvas: Array) -> None:
        # OpenCV includes the outline, so the points are first kept to the outermost pixel centres.
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        inset = np.minimum((high - low) / 2, 0.5)
        points = _to_fixed_point(self.points.clip(low + inset, high - inset))
        cv2.fillPoly(canvas.view(np.uint8), [points], 1, shift=_SUBPIXEL_BITS)


@dataclass(frozen=True, slots=True)
class Stroke:
    """Everything within `radius` of the line through `points`; a disc if there is one point."""

    points: Array
    radius: float

    def draw_on(self, canvas: Array) -> None:
        points, target = _to_fixed_point(self.points), canvas.view(np.uint8)
        if len(points) > 1:
            thickness = round(2 * self.radius) - 1
            cv2.polylines(target, [points], False, 1, thickness, shift=_SUBPIXEL_BITS)
        else:
            radius = round(min(max(self.radius - 0.5, 0), _MAX_COORDINATE) * 2**_SUBPIXEL_BITS)
            cv2.circle(target, points[0].tolist(), radius, 1, cv2.FILLED, shift=_SUBPIXEL_BITS)


@dataclass(frozen=True, slots=True)
class ShapeUnion:
    parts: tuple[Shape, ...]

    def draw_on(self, canvas: Array) -> None:
        for part in self.parts:
            part.draw_on(canvas)


def parse_points(values: Sequence[float] | Sequence[Sequence[float]] | Array) -> Array:
    """Return `values`, which are pairs or a flat list, as points x 2 finite coordinates."""
    points = np.asarray(values, float).reshape(-1, 2)
    if not len(points) or not np.isfinite(points).all():
        raise ValueError("a shape has no points, or one that is not a finite number")
    return points


def _to_fixed_point(points: Array) -> Array:
    centred = (points - 0.5).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    return np.asarray((centred * 2**_SUBPIXEL_BITS).round(), np.int32)


def compute_bounding_box(points: Array, margin: float = 0) -> Box:
    """Return the box around `points` (points x 2), widened by `margin` pixels on each side."""
    x0, y0 = (points.min(axis=0) - margin).tolist()
    x1, y1 = (points.max(axis=0) + margin).tolist()
    return x0, y0, x1, y1


def build_polygon_object(label: str, points: Array) -> LabelledObject:
    """Return an object of class `label` outlined by `points`; two points span a box."""
    shape = Polygon(points) if len(points) > 2 else None
    return LabelledObject(label, compute_bounding_box(points), shape)


def build_stroke_object(
    label: str, points: Array, radius: float = _STROKE_RADIUS
) -> LabelledObject:
    """Return an object of class `label` within `radius` pixels of the line through `points`."""
    return LabelledObject(label, compute_bounding_box(points, radius), Stroke(points, radius))


def build_box_object(
    label: str, box: Box, degrees: float = 0, pivot: tuple[float, float] | None = None
) -> LabelledObject:
    """Return `box` as an object of class `label`, rotated clockwise by `degrees` about `pivot`.

    The default `pivot` is the centre of the box.
    """
    if not degrees % 360:
        return LabelledObject(label, box)
    x0, y0, x1, y1 = box
    corners = parse_points([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    centre = corners.mean(axis=0) if pivot is None else np.array(pivot)
    return build_polygon_object(label, _rotate_offsets(corners - centre, degrees) + centre)


def build_ellipse_object(
    label: str, centre: tuple[float, float], radii: tuple[float, float], degrees: float
) -> LabelledObject:
    """Return an ellipse of class `label` with `radii` about `centre`, rotated by `degrees`."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINT_COUNT, endpoint=False)
    offsets = np.column_stack([np.cos(angles), np.sin(angles)]) * parse_points(radii)
    return build_polygon_object(label, _rotate_offsets(offsets, degrees) + parse_points(centre))


def _rotate_offsets(offsets: Array, degrees: float) -> Array:
    """Clockwise on the screen, where y points down."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return parse_points(offsets @ np.array([[cosine, sine], [-sine, cosine]]))


def draw_mask(shapes: Iterable[Shape], width: int, height: int) -> Array:
    """The union of `shapes`, as a boolean `height` x `width` array."""
    canvas = np.zeros((height, width), bool)
    for shape in shapes:
        shape.draw_on(canvas)
    return canvas


def draw_class_masks(
    shapes: Iterable[tuple[str, Shape]], width: int, height: int
) -> dict[str, Array]:
    """Return the labelled `shapes` as `height` x `width` masks, by normalised class name."""
    shapes_by_class = defaultdict(list)
    for label, shape in shapes:
        shapes_by_class[normalize_class_name(label)].append(shape)
    return {key: draw_mask(members, width, height) for key, members in shapes_by_class.items()}
