"""The certificate's map of a coil's faces, and the symbols of its key."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from reportlab.lib.colors import Color, HexColor, Whiter, white
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable

from millsight.core.coils import Coil, Span, get_units
from millsight.report.certificate.fonts import BOLD, REGULAR
from millsight.report.certificate.style import CONTENT_WIDTH, FAINT, INK
from millsight.report.document_formatting import compute_tick_step

_LEFT = 30
_PANEL_WIDTH = CONTENT_WIDTH - _LEFT - 10
_PANEL_HEIGHT = 66
_TITLE_HEIGHT = 15
_AXIS_HEIGHT = 24
_MARKER_RADIUS = 2.4
_DENSE_MARKER_RADIUS = 1.1
_MAX_SPARSE_DEFECT_COUNT = 1000
_MIN_AREA_SIDE = 0.8
_BAR_TINT = 0.55
_SQUARE = ((-0.85, -0.85), (0.85, -0.85), (0.85, 0.85), (-0.85, 0.85))
# Shapes differ as well as colours, so that the map can be read in black and white.
_SHAPES = (
    _SQUARE,
    ((-1.1, -0.9), (1.1, -0.9), (0, 1.1)),
    ((-1.15, 0), (0, -1.15), (1.15, 0), (0, 1.15)),
    ((-1.1, 0.9), (1.1, 0.9), (0, -1.1)),
    ((-0.9, -1.1), (-0.9, 1.1), (1.1, 0)),
    ((0.9, -1.1), (0.9, 1.1), (-1.1, 0)),
    ((-1, -1), (1, -1), (-1, 1), (1, 1)),
)
_COLOURS = "#0072b2 #d55e00 #009e73 #b0478c #1c2530 #3fa7e0 #8a6d00 #7a3fc0 #c62828".split()


class MapSymbol(NamedTuple):
    colour: Color
    shape: Sequence[tuple[float, float]]


SCRAP_SYMBOL = MapSymbol(HexColor("#d5dae0"), _SQUARE)
UNINSPECTED_SYMBOL = MapSymbol(HexColor("#ffd978"), _SQUARE)


def get_class_symbol(index: int) -> MapSymbol:
    """Return the symbol of the class at `index`. The first 63 all differ."""
    return MapSymbol(HexColor(_COLOURS[index % len(_COLOURS)]), _SHAPES[index % len(_SHAPES)])


def _draw_marker(canvas: Canvas, symbol: MapSymbol, x: float, y: float, radius: float) -> None:
    """A literal path is several times faster than `beginPath`."""
    first, *others = (f"{x + dx * radius:.1f} {y + dy * radius:.1f}" for dx, dy in symbol.shape)
    canvas.addLiteral(f"{first} m {' l '.join(others)} l f")


class KeySymbol(Flowable):
    """Shows `symbol` with `radius`, for the map's key."""

    def __init__(self, symbol: MapSymbol, radius: float = 3.2) -> None:
        super().__init__()
        self._symbol, self._radius = symbol, radius
        self.width, self.height = 10, 11

    def draw(self) -> None:
        self.canv.setFillColor(self._symbol.colour)
        _draw_marker(self.canv, self._symbol, 5, 5, self._radius)


class CoilMap(Flowable):
    """Shows each face of `coil`, with scrap outside `shipped_span` and `trim_edge` at its edges.

    Each of `labels` gets the symbol of its index, and later ones are drawn on top.
    """

    def __init__(
        self, coil: Coil, shipped_span: Span, trim_edge: float, labels: Sequence[str]
    ) -> None:
        super().__init__()
        self._coil, self._shipped_span, self._trim_edge = coil, shipped_span, trim_edge
        self._labels = labels
        self._length = max(coil.length, *(defect.along[1] for defect in coil.defects), 1e-3)
        self._width = max(coil.width, *(defect.across[1] for defect in coil.defects), 1)
        self.width = CONTENT_WIDTH
        self.height = len(coil.faces) * (_TITLE_HEIGHT + _PANEL_HEIGHT) + _AXIS_HEIGHT

    def draw(self) -> None:
        canvas, units = self.canv, get_units(self._coil.metric)
        canvas.translate(_LEFT, self.height)
        for face in self._coil.faces:
            canvas.translate(0, -_TITLE_HEIGHT - _PANEL_HEIGHT)
            self._draw_panel(face)
            canvas.setFillColor(INK)
            canvas.setFont(BOLD, 8)
            canvas.drawString(0, _PANEL_HEIGHT + 4, f"{face.capitalize()} face")
            canvas.setFillColor(FAINT)
            canvas.setFont(REGULAR, 7)
            self._draw_ticks(self._width, 4, self._draw_across_tick)
        self._draw_ticks(self._length, 10, self._draw_along_tick)
        caption = f"{units['along']} from the head; downward, {units['across']} from the edge"
        canvas.drawCentredString(_PANEL_WIDTH / 2, -21, caption)

    def _get_x(self, along: float) -> float:
        return _PANEL_WIDTH * min(max(along / self._length, 0), 1)

    def _get_y(self, across: float) -> float:
        return _PANEL_HEIGHT * (1 - min(max(across / self._width, 0), 1))

    def _fill_area(self, along: Span, across: Span | None) -> None:
        left, right = map(self._get_x, along)
        top, bottom = map(self._get_y, across or (0, self._width))
        width, height = max(right - left, _MIN_AREA_SIDE), max(top - bottom, _MIN_AREA_SIDE)
        x, y = (left + right - width) / 2, (top + bottom - height) / 2
        self.canv.addLiteral(f"{x:.1f} {y:.1f} {width:.1f} {height:.1f} re f")

    def _draw_panel(self, face: str) -> None:
        canvas, coil = self.canv, self._coil
        canvas.setFillColor(SCRAP_SYMBOL.colour)
        canvas.rect(0, 0, _PANEL_WIDTH, _PANEL_HEIGHT, stroke=0, fill=1)
        canvas.setFillColor(white)
        shipped_width = self._trim_edge, coil.width - self._trim_edge
        if self._shipped_span[0] < self._shipped_span[1] and shipped_width[0] < shipped_width[1]:
            self._fill_area(self._shipped_span, shipped_width if self._trim_edge else None)
        canvas.setFillColor(UNINSPECTED_SYMBOL.colour)
        for span in coil.uninspected:
            if span.face == face:
                self._fill_area(span.along, span.across)
        canvas.setStrokeColor(FAINT)
        canvas.setLineWidth(0.5)
        canvas.rect(0, 0, _PANEL_WIDTH, _PANEL_HEIGHT)
        self._draw_defects(face)

    def _draw_defects(self, face: str) -> None:
        is_dense = len(self._coil.defects) > _MAX_SPARSE_DEFECT_COUNT
        radius = _DENSE_MARKER_RADIUS if is_dense else _MARKER_RADIUS
        symbols = {label: get_class_symbol(index) for index, label in enumerate(self._labels)}
        centres_by_label = defaultdict(set)
        for defect in self._coil.defects:
            if defect.face == face:
                left, right = map(self._get_x, defect.along)
                top, bottom = map(self._get_y, defect.across)
                centre = round(left + right) / 2, round(top + bottom) / 2
                centres_by_label[defect.label].add(centre)
                if max(right - left, top - bottom) > 2 * radius:
                    self.canv.setFillColor(Whiter(symbols[defect.label].colour, _BAR_TINT))
                    self._fill_area(defect.along, defect.across)
        for label, symbol in symbols.items():
            self.canv.setFillColor(symbol.colour)
            for x, y in sorted(centres_by_label[label]):
                _draw_marker(self.canv, symbol, x, y, radius)

    def _draw_ticks(
        self, extent: float, max_count: int, draw_tick: Callable[[float, str], None]
    ) -> None:
        step = compute_tick_step(extent, max_count)
        for index in range(int(extent / step + 1e-9) + 1):
            draw_tick(index * step, f"{index * step:,.10g}")

    def _draw_across_tick(self, position: float, text: str) -> None:
        y = self._get_y(position)
        self.canv.line(-2.5, y, 0, y)
        self.canv.drawRightString(-4.5, y - 2.5, text)

    def _draw_along_tick(self, position: float, text: str) -> None:
        x = self._get_x(position)
        self.canv.line(x, 0, x, -2.5)
        self.canv.drawCentredString(x, -10.5, text)
