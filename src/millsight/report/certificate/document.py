"""The certificate's PDF file: its pages, footers and metadata."""

import io
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

from reportlab import rl_config
from reportlab.lib.colors import Color
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate

import millsight
from millsight.report.certificate import style
from millsight.report.certificate.fonts import BOLD, FONT_LOCK, REGULAR, FontSelector
from millsight.report.certificate.sections import SectionBuilder, format_time, get_title
from millsight.report.certificate.wording import (
    CertificateContent,
    CertificateStatus,
    build_statement,
)

rl_config.useA85 = 0  # ASCII85 is encoded in Python, and makes each page a quarter larger.

_FOOTER_FONT_SIZE = 7.5
_FOOTER_TOP = 46
_FOOTER_LINE_HEIGHT = 10
_PAGE_NUMBER_WIDTH = 90


class Certificate(NamedTuple):
    """The outcome of `certificate`."""

    path: Path
    status: CertificateStatus
    """What it states; "conforming" for a coil that was inspected in full and meets its rules."""
    headline: str
    """The status as it is printed."""
    page_count: int
    warnings: list[str]
    """About characters that the embedded fonts lack."""


def write_certificate(
    path: Path, content: CertificateContent, font_path: Path | None = None
) -> Certificate:
    """Write `content` to the PDF file `path`. `font_path` is a fallback TrueType font."""
    fonts, statement = FontSelector(font_path), build_statement(content)
    program = f"Millsight {millsight.__version__}"
    footer_width = style.CONTENT_WIDTH - _PAGE_NUMBER_WIDTH
    footer_lines = [
        fonts.fit_runs(text, _FOOTER_FONT_SIZE, footer_width)
        for text in (
            f"{statement.headline}  ·  Coil {content.coil.name}",
            f"{format_time(content.issued)}  ·  {program}  ·  {content.issuer}",
        )
    ]

    def draw_page(canvas: Canvas, document: BaseDocTemplate) -> None:
        canvas.saveState()
        canvas.setStrokeColor(style.RULE)
        canvas.setLineWidth(0.5)
        canvas.line(style.MARGIN, _FOOTER_TOP, style.PAGE_WIDTH - style.MARGIN, _FOOTER_TOP)
        canvas.setFillColor(style.FAINT)
        for index, runs in enumerate(footer_lines, 1):
            text = canvas.beginText(style.MARGIN, _FOOTER_TOP - index * _FOOTER_LINE_HEIGHT)
            for font_name, run in runs:
                text.setFont(font_name, _FOOTER_FONT_SIZE)
                text.textOut(run)
            canvas.drawText(text)
        canvas.doForm(f"page{canvas.getPageNumber()}")
        if statement.status is CertificateStatus.SIMULATED:
            _draw_watermark(canvas, "SIMULATED")
        canvas.restoreState()

    height = style.PAGE_HEIGHT - style.TOP_MARGIN - style.BOTTOM_MARGIN
    frame = Frame(style.MARGIN, style.BOTTOM_MARGIN, style.CONTENT_WIDTH, height, 0, 0, 0, 0)
    file = io.BytesIO()
    document = BaseDocTemplate(
        file,
        pageTemplates=[PageTemplate(frames=[frame], onPageEnd=draw_page)],
        pagesize=(style.PAGE_WIDTH, style.PAGE_HEIGHT),
        initialFontName=REGULAR,
        lang="en",
        # The metadata repeats only what the first page shows.
        title=get_title(statement),
        author="".join(run for _, run in fonts.split_runs(content.issuer)),
        subject="",
        creator=program,
        producer=program,
    )
    issue_date = f"D:{content.issued.astimezone(UTC):%Y%m%d%H%M}00Z"

    def create_canvas(*arguments: Any, **options: Any) -> Canvas:
        canvas = _NumberedCanvas(*arguments, **options)
        canvas.setDateFormatter(lambda *_: issue_date)
        return canvas

    story = SectionBuilder(content, statement, fonts).build_story()
    document.build(story, canvasmaker=create_canvas)
    path.write_bytes(file.getvalue())
    warnings = fonts.list_warnings()
    return Certificate(path, statement.status, statement.headline, document.page, warnings)


class _NumberedCanvas(Canvas):
    """Each page refers to a form with its number, which is defined once the total is known."""

    def save(self) -> None:
        page_count = self.getPageNumber() - 1
        for number in range(1, page_count + 1):
            self.beginForm(f"page{number}")
            self.setFillColor(style.FAINT)
            self.setFont(REGULAR, _FOOTER_FONT_SIZE)
            x, y = style.PAGE_WIDTH - style.MARGIN, _FOOTER_TOP - _FOOTER_LINE_HEIGHT
            self.drawRightString(x, y, f"Page {number} of {page_count}")
            self.endForm()
        with FONT_LOCK:
            super().save()


def _draw_watermark(canvas: Canvas, text: str) -> None:
    canvas.translate(style.PAGE_WIDTH / 2, style.PAGE_HEIGHT / 2)
    canvas.rotate(45)
    canvas.setFillColor(Color(*style.RED.rgb(), alpha=0.12))
    canvas.setFont(BOLD, 100)
    canvas.drawCentredString(0, -35, text)
