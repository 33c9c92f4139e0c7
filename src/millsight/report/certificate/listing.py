"""A table of one-line rows, whose layout takes linear time over any number of pages."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from reportlab.pdfbase.pdfmetrics import getFont
from reportlab.platypus import Flowable

from millsight.report.certificate.fonts import BOLD, REGULAR, FontSelector
from millsight.report.certificate.style import CONTENT_WIDTH, INK, RULE, SHADE

_FONT_SIZE = 8
_ROW_HEIGHT = 11.5
_HEADER_HEIGHT = 15
_BASELINE = 3
_LEFT_PADDING, _RIGHT_PADDING = 8, 2
_MIN_ROWS_ON_PAGE = 3


class ListingColumn(NamedTuple):
    title: str
    width: float
    """A fraction of the table's width."""
    is_numeric: bool = False


class Listing(Flowable):
    """Shows `rows` under `columns`, which are repeated on each page, with text set by `fonts`."""

    def __init__(
        self, columns: Sequence[ListingColumn], rows: Sequence[Sequence[str]], fonts: FontSelector
    ) -> None:
        super().__init__()
        self._columns, self._rows, self._fonts = columns, rows, fonts
        self.width, self.height = CONTENT_WIDTH, _HEADER_HEIGHT + _ROW_HEIGHT * len(rows)

    def split(self, available_width: float, available_height: float, /) -> list[Flowable]:
        count = int((available_height - _HEADER_HEIGHT) // _ROW_HEIGHT)
        if count < _MIN_ROWS_ON_PAGE:
            return []
        parts = self._rows[:count], self._rows[count:]
        return [Listing(self._columns, rows, self._fonts) for rows in parts if rows]

    def draw(self) -> None:
        canvas, top = self.canv, self.height - _HEADER_HEIGHT
        canvas.setFillColor(SHADE)
        stripes = canvas.beginPath()
        for index in range(2, len(self._rows) + 1, 2):
            stripes.rect(0, top - index * _ROW_HEIGHT, self.width, _ROW_HEIGHT)
        if len(self._rows) > 1:
            canvas.drawPath(stripes, stroke=0, fill=1)
        canvas.setStrokeColor(RULE)
        canvas.setLineWidth(0.6)
        canvas.lines([(0, top, self.width, top), (0, 0, self.width, 0)])
        canvas.setFillColor(INK)
        canvas.setFont(BOLD, _FONT_SIZE)
        anchors, left = [], 0.0
        for column in self._columns:
            right = left + column.width * self.width
            anchors.append(right - _RIGHT_PADDING if column.is_numeric else left + _LEFT_PADDING)
            draw_title = canvas.drawRightString if column.is_numeric else canvas.drawString
            draw_title(anchors[-1], top + _BASELINE + 1, column.title)
            left = right
        self._draw_rows(anchors, top)

    def _draw_rows(self, anchors: Sequence[float], top: float) -> None:
        text, font = self.canv.beginText(), getFont(REGULAR)
        text.setFont(REGULAR, _FONT_SIZE)
        fit_runs = cache(self._fonts.fit_runs)
        current_font = REGULAR
        for index, row in enumerate(self._rows, 1):
            y = top - index * _ROW_HEIGHT + _BASELINE
            for column, x, cell in zip(self._columns, anchors, row, strict=True):
                if not cell:
                    continue
                if column.is_numeric:
                    x -= font.stringWidth(cell, _FONT_SIZE)
                    runs = [(REGULAR, cell)]
                else:
                    runs = fit_runs(cell, _FONT_SIZE, column.width * self.width - _LEFT_PADDING)
                text.setTextOrigin(x, y)
                for run_number, (font_name, run) in enumerate(runs, 1):
                    if font_name != current_font:
                        text.setFont(font_name, _FONT_SIZE)
                        current_font = font_name
                    # Unlike `textOut`, `textLine` does not measure its text.
                    (text.textLine if run_number == len(runs) else text.textOut)(run)
        self.canv.drawText(text)
