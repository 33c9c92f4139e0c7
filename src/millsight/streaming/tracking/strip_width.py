"""The strip's width and edges over a coil, and their comparison with earlier coils.

Where one side of a lamp is out, its shadow looks like the strip's edge. Only the width shows it.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from millsight.core.coils import Span
from millsight.streaming.checkpoint import EdgeSums

MIN_WIDTH_RATIO = 0.97
"""Strip that is narrower than this fraction of its expected width may be partly unlit."""
_NOMINAL_LENGTH_FRACTION = 0.1
_BIN_COLUMNS = 8
# A change of width moves each edge by half of it, give or take the strip's lateral offset.
_MAX_STATIONARY_EDGE_FRACTION = 0.2
_CENTRE_TOLERANCE = 0.01
# The line's first coils had no reference, so one of them may have had a dark side too.
_MIN_TRUSTED_WIDTH_RATIO = 0.9

Side = Literal["left", "right"]


class ReferenceEdges(NamedTuple):
    """The edges of one face of an earlier coil, in columns."""

    edges: Span
    is_confirmed: bool = False
    """Whether it seemed to have a dark side, and a person released it."""


def compute_nominal_width(rows_by_width: Iterable[tuple[float, int]]) -> float:
    """Return the width that a tenth of the length reaches, or 0 if there are no rows.

    `rows_by_width` has pairs of a width and a number of rows.
    """
    ordered = sorted(rows_by_width, reverse=True)
    remaining_rows = _NOMINAL_LENGTH_FRACTION * sum(row_count for _, row_count in ordered)
    for width, row_count in ordered:
        remaining_rows -= row_count
        if remaining_rows <= 0:
            return width
    return 0.0


def add_edges(histogram: dict[int, EdgeSums], edges: Span, row_count: int) -> None:
    """Add `row_count` rows with these `edges` to `histogram`."""
    left, right = edges
    index = int(right - left) // _BIN_COLUMNS
    total_rows, left_sum, right_sum = histogram.get(index) or (0, 0.0, 0.0)
    histogram[index] = EdgeSums(
        total_rows + row_count, left_sum + left * row_count, right_sum + right * row_count
    )


def compute_nominal_edges(histogram: dict[int, EdgeSums]) -> Span:
    """Return the mean edges of the rows in `histogram` that have about the nominal width."""
    nominal_index = compute_nominal_width(
        (index, sums.row_count) for index, sums in histogram.items()
    )
    selected = [
        sums for index, sums in histogram.items() if index >= MIN_WIDTH_RATIO * nominal_index
    ]
    row_count, left_sum, right_sum = map(sum, zip(*selected, strict=True))
    return round(left_sum / row_count, 1), round(right_sum / row_count, 1)


def find_dark_side(edges: Span, view: Span, references: Sequence[ReferenceEdges]) -> Side | None:
    """Return the side on which strip with these `edges` is unlit, judging by `references`.

    That is the case if it is narrower than a reference on that side alone, unless it is centred
    like some trusted reference. `view` has the columns that the cameras cover.
    """
    centre, tolerance = sum(edges) / 2, _CENTRE_TOLERANCE * (edges[1] - edges[0])
    for reference in references:
        is_trusted = reference.is_confirmed or not _find_receded_side(
            reference.edges, view, references, _MIN_TRUSTED_WIDTH_RATIO
        )
        if is_trusted and abs(sum(reference.edges) / 2 - centre) <= tolerance:
            return None
    return _find_receded_side(edges, view, references, MIN_WIDTH_RATIO)


def _find_receded_side(
    edges: Span, view: Span, references: Sequence[ReferenceEdges], min_width_ratio: float
) -> Side | None:
    for reference, _ in references:
        if edges[1] - edges[0] >= min_width_ratio * (reference[1] - reference[0]):
            continue
        insets = edges[0] - reference[0], reference[1] - edges[1]
        steady_index = insets.index(min(insets))
        # An edge that has come into view has moved by an unknown distance.
        has_entered_view = reference[steady_index] == view[steady_index] != edges[steady_index]
        if min(insets) < _MAX_STATIONARY_EDGE_FRACTION * sum(insets) and not has_entered_view:
            return "left" if steady_index else "right"
    return None
