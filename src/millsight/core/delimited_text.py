"""Detecting the delimiter of a text table."""

import csv
from collections.abc import Callable, Sequence
from contextlib import suppress

DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
"""The supported delimiters, in order of preference."""


def split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Return the rows of `lines` under `delimiter`, up to the first that is not valid CSV."""
    rows = []
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows.append(row)
    return rows


def detect_delimiter(
    lines: Sequence[str], score_rows: Callable[[list[list[str]]], tuple[int, ...]]
) -> str:
    """Return the delimiter under which the rows of `lines` get the highest `score_rows`."""
    scores = {}
    for delimiter in DELIMITER_NAMES:
        rows = split_lines(lines, delimiter)
        # Spaces also occur within cells, so they count only if the data has no other delimiter.
        last_split_row = next((row for row in reversed(rows) if len(row) > 1), [])
        if delimiter != " " or set("".join(last_split_row)).isdisjoint("\t;,|"):
            scores[delimiter] = score_rows(rows)
    return max(scores, key=scores.__getitem__)
