"""`millsight regrade`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from millsight.cli.line import StorePath, print_coil
from millsight.cli.terminal import print_line


def regrade(
    coil: Annotated[
        str | None, Argument(help="A stored coil's name or key. Omit it for a date range.")
    ] = None,
    rules: Annotated[
        Path | None,
        Option(help="A TOML file of grading rules, or a line.toml.", show_default="the coil's own"),
    ] = None,
    since: Annotated[
        str | None,
        Option(help="The coils that began from this day or time: 2027-01-31 or 2027-01-31T14:00."),
    ] = None,
    until: Annotated[
        str | None, Option(help="The coils that began up to the end of this day, or this time.")
    ] = None,
    product: Annotated[str | None, Option(help="In a date range, only this product.")] = None,
    line: Annotated[str | None, Option(help="In a date range, only this line.")] = None,
    out: Annotated[Path | None, Option(help="Write the coils' files to this directory.")] = None,
    save: Annotated[
        bool, Option("--save", help="Replace the stored grade, and signal it.")
    ] = False,
    store: StorePath = None,
) -> None:
    """Grade a stored coil, or all those of a date range, again without their frames."""
    from millsight.api.regrade import build_selection, regrade_coils

    selection = build_selection(coil, since, until, product, line)
    grade_counts: Counter[str | None] = Counter()
    changed_count = 0
    for graded, previous_grade in regrade_coils(selection, rules, store, out, save):
        grade_counts[graded.grade] += 1
        changed_count += graded.grade != previous_grade
        if coil:
            print_coil(graded, out)
        else:
            change = "" if graded.grade == previous_grade else f", was {previous_grade}"
            print_line(f"Coil {graded.name}: {graded.grade}{change}.")
    if not coil:
        counts = "".join(f", {grade}: {count:,}" for grade, count in grade_counts.most_common())
        outcome = "saved" if save else "not saved"
        print_line(
            f"Coils: {grade_counts.total():,}{counts}. Changed: {changed_count:,}, {outcome}."
        )
