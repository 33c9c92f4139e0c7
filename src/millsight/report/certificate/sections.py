"""The certificate's content, from its heading to its list of defects."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Any

from reportlab.lib.colors import Color, Whiter
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import (
    CondPageBreak,
    Flowable,
    KeepTogether,
    Paragraph,
    Spacer,
    Table,
)

from millsight.core.coil_grading import ReasonKind
from millsight.core.coil_metadata import format_metadata
from millsight.core.coils import format_length, get_units
from millsight.report.certificate import coil_map, style, wording
from millsight.report.certificate.coil_listings import build_defect_listing, build_span_listing
from millsight.report.certificate.fonts import BOLD, REGULAR, FontSelector
from millsight.report.certificate.wording import CertificateContent, CertificateStatus, Statement
from millsight.report.document_formatting import format_floored_percent

_STATUS_COLOURS = {
    CertificateStatus.CONFORMING: style.GREEN,
    CertificateStatus.PARTLY_INSPECTED: style.GREEN,
    CertificateStatus.REJECTED: style.RED,
    CertificateStatus.SIMULATED: style.RED,
}
_VIEWER_FONT_NOTE = (
    "Some names have Chinese, Japanese or Korean characters. "
    "A PDF viewer without a font for them leaves them blank."
)
_KEY_COLUMN_COUNT = 3
_MIN_SECTION_HEIGHT = 90
_ROW_RULE = ("LINEBELOW", (0, 0), (-1, -1), 0.4, style.RULE)


def format_time(moment: datetime) -> str:
    """Return `moment` to the minute, with its offset from UTC."""
    text = moment.isoformat(" ", "minutes")
    return f"{text[:16]} UTC{text[16:].removesuffix('+00:00')}"


def get_title(statement: Statement) -> str:
    """Return the document's title, which is a certificate only if `statement` releases the coil."""
    return f"Surface inspection {'certificate' if statement.is_released else 'report'}"


class SectionBuilder:
    """Lays out `content` and its `statement`, with text set by `fonts`."""

    def __init__(
        self, content: CertificateContent, statement: Statement, fonts: FontSelector
    ) -> None:
        self._content, self._statement, self._fonts = content, statement, fonts
        self._coil = content.coil
        self._limits = wording.list_limits(content)
        self._units = get_units(self._coil.metric)

    def build_story(self) -> list[Flowable]:
        """Return all sections, in order."""
        opening = [*self._build_heading(), self._build_details_table()]
        body = [
            *self._build_findings(),
            *self._build_map(),
            *self._build_limits(),
            *self._build_signature(),
            *self._build_uninspected_list(),
            *self._build_defect_list(),
        ]
        if self._fonts.uses_viewer_fonts:
            opening.append(self._make_note(_VIEWER_FONT_NOTE))
        return [*opening, *body]

    def _make_text(
        self,
        text: str,
        size: float = 9,
        font_name: str = REGULAR,
        colour: Color = style.INK,
        **options: Any,
    ) -> Paragraph:
        text_style = ParagraphStyle(
            "", fontName=font_name, fontSize=size, leading=1.28 * size, textColor=colour, **options
        )
        return Paragraph(self._fonts.build_markup(text, font_name), text_style)

    def _make_note(self, text: str) -> Paragraph:
        return self._make_text(text, 8, colour=style.FAINT, spaceBefore=4, spaceAfter=4)

    def _make_title(self, text: str) -> list[Flowable]:
        title = self._make_text(text, 11, BOLD, spaceBefore=12, spaceAfter=2)
        return [CondPageBreak(_MIN_SECTION_HEIGHT), title]

    def _make_table(
        self, rows: Sequence[Any], widths: Sequence[float], *commands: Any, **options: Any
    ) -> Table:
        """`widths` are fractions of the content's width."""
        cells = (0, 0), (-1, -1)
        defaults: list[Any] = [
            ("FONT", *cells, REGULAR, 9),
            ("VALIGN", *cells, "TOP"),
            ("LEFTPADDING", *cells, 0),
            ("TOPPADDING", *cells, 2),
            ("BOTTOMPADDING", *cells, 2.5),
        ]
        column_widths = [width * style.CONTENT_WIDTH for width in widths]
        return Table(rows, column_widths, style=[*defaults, *commands], splitInRow=1, **options)

    def _build_heading(self) -> Iterator[Flowable]:
        statement = self._statement
        colour = _STATUS_COLOURS.get(statement.status, style.AMBER)
        issued = f"Issued {format_time(self._content.issued)}"
        issuer = [
            self._make_text("Issued by", 8, colour=style.FAINT),
            self._make_text(self._content.issuer, 14, BOLD),
        ]
        title = [
            self._make_text(issued, 8, colour=style.FAINT, alignment=TA_RIGHT),
            self._make_text(get_title(statement), 14, BOLD, alignment=TA_RIGHT),
        ]
        yield self._make_table(
            [[issuer, title]],
            (0.58, 0.42),
            ("RIGHTPADDING", (1, 0), (1, 0), 0),
            ("BOTTOMPADDING", (0, 0), (-1, 0), 7),
            ("LINEBELOW", (0, 0), (-1, 0), 1.2, style.INK),
            spaceAfter=10,
        )
        headline = self._make_text(statement.headline, 14, BOLD, colour, spaceAfter=2)
        yield self._make_table(
            [[[headline, self._make_text(statement.text)]]],
            (1,),
            ("BACKGROUND", (0, 0), (0, 0), Whiter(colour, 0.08)),
            ("LINEBEFORE", (0, 0), (0, 0), 3, colour, 0),
            ("LEFTPADDING", (0, 0), (0, 0), 12),
            ("TOPPADDING", (0, 0), (0, 0), 6),
            ("BOTTOMPADDING", (0, 0), (0, 0), 9),
            spaceAfter=8,
        )

    def _build_details_table(self) -> Table:
        coil, started = self._coil, self._content.started
        metadata = format_metadata(coil.metadata)
        order = [
            ("Coil", coil.name),
            *((key[:1].upper() + key[1:], text) for key, text in metadata),
        ]
        length = format_length(coil.length, coil.metric)
        coverage = f"{format_floored_percent(coil.coverage)} of {wording.describe_faces(coil)}"
        if coil.state != "finished":
            coverage = f"unknown; {format_floored_percent(coil.coverage)} of the measured length"
        inspection = [
            ("Line", coil.line),
            ("Inspected", format_time(started) if started else "-"),
            ("Measured size", f"{length} × {coil.width:,.0f} {self._units['across']}"),
            ("Coverage", coverage),
            ("Defects", f"{len(coil.defects):,}"),
            ("Model", ", ".join(coil.details.get("models", ())) or "-"),
            ("Record", coil.key),
        ]
        details = [*order, *inspection]
        half = math.ceil(len(details) / 2)
        rows = [
            [
                cell
                for title, text in pairs
                for cell in (
                    self._make_text(title, colour=style.FAINT),
                    self._make_text(text, font_name=BOLD if text is coil.name else REGULAR),
                )
            ]
            for pairs in zip_longest(details[:half], details[half:], fillvalue=("", ""))
        ]
        return self._make_table(rows, (0.14, 0.36, 0.14, 0.36), _ROW_RULE)

    def _build_findings(self) -> Iterator[Flowable]:
        if not (self._coil.grading and self._coil.grading.reasons):
            return
        rows = [
            [
                self._make_text("decision" if is_override else reason.grade, font_name=BOLD),
                self._make_text(f"{reason.grade}, {reason.text}" if is_override else reason.text),
            ]
            for reason in self._coil.grading.reasons
            for is_override in [reason.kind is ReasonKind.OVERRIDE]
        ]
        yield from self._make_title("Findings")
        yield self._make_table(rows, (0.14, 0.86), _ROW_RULE)

    def _build_map(self) -> Iterator[Flowable]:
        coil, content = self._coil, self._content
        counts = Counter(defect.label for defect in coil.defects).most_common()
        key = [
            (
                coil_map.KeySymbol(coil_map.get_class_symbol(index)),
                f"{label}: {count:,} {'defect' if count == 1 else 'defects'}",
            )
            for index, (label, count) in enumerate(counts)
        ]
        if coil.uninspected:
            key.append((coil_map.KeySymbol(coil_map.UNINSPECTED_SYMBOL, 5), "not inspected"))
        if wording.describe_scrap(content):
            key.append((coil_map.KeySymbol(coil_map.SCRAP_SYMBOL, 5), "scrap"))
        labels = [label for label, _ in counts]
        drawing = coil_map.CoilMap(coil, content.shipped_span, content.rules.trim_edge_mm, labels)
        yield KeepTogether([self._make_title("Defect map")[1], drawing])
        cells = [cell for symbol, text in key for cell in (symbol, self._make_text(text, 8))]
        widths = (0.03, 1 / _KEY_COLUMN_COUNT - 0.03) * _KEY_COLUMN_COUNT
        if rows := list(zip_longest(*[iter(cells)] * len(widths), fillvalue="")):
            yield self._make_table(rows, widths, ("BOTTOMPADDING", (0, 0), (-1, -1), 0))
        if coil.defects:
            yield self._make_note("Symbols are not to scale. A bar shows a large defect's extent.")

    def _build_limits(self) -> Iterator[Flowable]:
        titles = ("No.", "Limit", "Requirement", "Result")
        rows = [[self._make_text(title, 8, BOLD) for title in titles]]
        for number, limit in enumerate(self._limits, 1):
            is_exceeded = limit.result.startswith("exceeded")
            result = self._make_text(limit.result, font_name=BOLD if is_exceeded else REGULAR)
            rows.append([*map(self._make_text, (str(number), limit.name, limit.text)), result])
        yield from self._make_title(f"Limits applied: {self._content.rules.name}")
        yield self._make_table(rows, (0.05, 0.25, 0.54, 0.16), _ROW_RULE, repeatRows=1)
        if scrap := wording.describe_scrap(self._content):
            yield self._make_note(scrap)

    def _build_signature(self) -> Iterator[Flowable]:
        if self._statement.is_released:
            titles = [
                self._make_text(text, 8, colour=style.FAINT)
                for text in ("Name", f"Signature, for coil {self._coil.name}")
            ]
            rules = [("LINEABOVE", (index, 0), (index, 0), 0.5, style.FAINT) for index in (0, 2)]
            table = self._make_table([[titles[0], "", titles[1]]], (0.45, 0.1, 0.45), *rules)
            yield KeepTogether([Spacer(0, 30), table])

    def _build_uninspected_list(self) -> Iterator[Flowable]:
        if self._coil.uninspected:
            yield from self._make_title("Strip that was not inspected")
            yield build_span_listing(self._coil, self._fonts)

    def _build_defect_list(self) -> Iterator[Flowable]:
        coil = self._coil
        yield from self._make_title("Defects")
        if not coil.defects:
            yield self._make_text("No defect was found in the inspected strip.")
            return
        note = "Positions and sizes are those of the bounding box."
        if any(limit.defect_ids for limit in self._limits):
            note += " The last column gives the limits that a defect exceeds."
        if any(defect.id < 0 for defect in coil.defects):
            note += " Defects with a negative number were added in review."
        yield self._make_note(note)
        yield build_defect_listing(coil, self._limits, self._fonts)
