"""A cut plan as a CSV file and as text."""

from pathlib import Path

from millsight.core.coil_pieces import PiecePlan
from millsight.core.coils import format_length
from millsight.report.document_formatting import format_floored_percent
from millsight.report.formatting import TextTable
from millsight.report.results import create_csv_writer, escape_spreadsheet_formula


def describe_plan(plan: PiecePlan) -> str:
    """Return one line with the piece count and yield of `plan`."""
    good_length, length = (
        format_length(value, plan.unit == "m") for value in (plan.good_length, plan.length)
    )
    return (
        f"Coil {plan.coil} under the rules {plan.rules!r}: pieces: {len(plan.pieces):,}, "
        f"{good_length} of {length}, yield {format_floored_percent(plan.yield_fraction)}."
    )


def build_piece_table(plan: PiecePlan) -> TextTable:
    """Return a row for each piece of `plan`."""
    rows = []
    for number, piece in enumerate(plan.pieces, 1):
        lengths = piece.start, piece.end, piece.length
        rows.append([str(number), *(format_length(value, plan.unit == "m") for value in lengths)])
    return TextTable(("piece", "from", "to", "length"), rows)


def write_pieces_csv(path: Path, plan: PiecePlan) -> None:
    """Write a row for each piece of `plan` to the CSV file `path`."""
    header = ["coil", "piece", *(f"{name}_{plan.unit}" for name in ("from", "to", "length"))]
    coil, simulated = escape_spreadsheet_formula(plan.coil), str(plan.simulated).lower()
    with path.open("w", encoding="utf-8", newline="") as file:
        create_csv_writer(file, [*header, "simulated"]).writerows(
            (coil, number, piece.start, piece.end, piece.length, simulated)
            for number, piece in enumerate(plan.pieces, 1)
        )
