"""The certificate's tables of defects and of uninspected spans."""

import math
from collections import defaultdict
from collections.abc import Sequence

from millsight.core.coils import Coil, CoilDefect, Span, get_units
from millsight.report.certificate.fonts import FontSelector
from millsight.report.certificate.listing import Listing, ListingColumn
from millsight.report.certificate.wording import Limit


def build_span_listing(coil: Coil, fonts: FontSelector) -> Listing:
    """Return the uninspected spans of `coil`, rounded outward, with text set by `fonts`."""
    along, across = get_units(coil.metric).values()
    columns = [
        ListingColumn("Face", 0.08),
        ListingColumn(f"From, {along}", 0.11, is_numeric=True),
        ListingColumn(f"To, {along}", 0.11, is_numeric=True),
        ListingColumn(f"Across, {across}", 0.14, is_numeric=True),
        ListingColumn("Cause", 0.56),
    ]
    rows = [
        (
            span.face,
            *_format_outward(span.along, 3 if coil.metric else 0),
            " to ".join(_format_outward(span.across, 0)) if span.across else "all",
            span.reason,
        )
        for span in coil.uninspected
    ]
    return Listing(columns, rows, fonts)


def build_defect_listing(coil: Coil, limits: Sequence[Limit], fonts: FontSelector) -> Listing:
    """Return the defects of `coil` and the `limits` that each exceeds, with text set by `fonts`."""
    along, across = get_units(coil.metric).values()
    columns = [
        ListingColumn("No.", 0.075, is_numeric=True),
        ListingColumn("Class", 0.26),
        ListingColumn("Face", 0.075),
        ListingColumn(f"From head, {along}", 0.125, is_numeric=True),
        ListingColumn(f"From edge, {across}", 0.135, is_numeric=True),
        ListingColumn(f"Length, {across}", 0.11, is_numeric=True),
        ListingColumn(f"Width, {across}", 0.105, is_numeric=True),
        ListingColumn("Remark", 0.115),
    ]
    limit_numbers = defaultdict(list)
    for number, limit in enumerate(limits, 1):
        for defect_id in limit.defect_ids:
            limit_numbers[defect_id].append(str(number))
    digits, length_scale = (3, 1000) if coil.metric else (0, 1)

    def format_row(defect: CoilDefect) -> tuple[str, ...]:
        remark = "harmless" if defect.harmless else ""
        if defect.id in limit_numbers:
            remark = f"limit {', '.join(limit_numbers[defect.id])}"
        return (
            str(defect.id),
            defect.label,
            defect.face,
            f"{defect.along[0]:.{digits}f}",
            f"{defect.across[0]:.1f}",
            f"{(defect.along[1] - defect.along[0]) * length_scale:.1f}",
            f"{defect.across[1] - defect.across[0]:.1f}",
            remark,
        )

    defects = sorted(coil.defects, key=lambda defect: (defect.along, defect.id))
    return Listing(columns, list(map(format_row, defects)), fonts)


def _format_outward(span: Span, digits: int) -> tuple[str, str]:
    scale = 10**digits
    start, end = math.floor(round(span[0] * scale, 6)), math.ceil(round(span[1] * scale, 6))
    return f"{start / scale:.{digits}f}", f"{end / scale:.{digits}f}"
