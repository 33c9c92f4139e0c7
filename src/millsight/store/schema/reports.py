"""Defect counts for each graded coil, so that reports never scan `defects`.

A change here needs a revision in `migrations/versions`.
"""

from typing import Any

from sqlalchemy import Boolean, Column, ForeignKey, Integer, Table, Text

from millsight.store.schema.line import metadata

FACES = ("top", "bottom")
BAND_COUNT = 10
"""The strip's width and the coil's length are each divided into this many equal bands."""
ACROSS_COLUMNS = tuple(f"across_{index}" for index in range(BAND_COUNT))
ALONG_COLUMNS = tuple(f"along_{index}" for index in range(BAND_COUNT))
COUNT_COLUMNS = ("defects", *FACES, *ACROSS_COLUMNS, *ALONG_COLUMNS)
"""They count harmful defects, with corrections applied."""


def _make_coil_id_column() -> Column[int]:
    return Column("coil_id", Integer, ForeignKey("coils.id", ondelete="CASCADE"), primary_key=True)


def _make_count_columns() -> list[Column[Any]]:
    return [Column(name, Integer, nullable=False) for name in COUNT_COLUMNS]


class_statistics = Table(
    "class_statistics",
    metadata,
    _make_coil_id_column(),
    Column("label", Text, primary_key=True),
    *_make_count_columns(),
)
# The sums over `class_statistics`, and what would otherwise be parsed from the coil's JSON columns.
coil_statistics = Table(
    "coil_statistics",
    metadata,
    _make_coil_id_column(),
    Column("simulated", Boolean, nullable=False),
    *(Column(f"has_{face}", Boolean, nullable=False) for face in FACES),
    # A line "COUNT LABEL" for each class. Summing these is several times faster than a join.
    Column("class_lines", Text),
    *_make_count_columns(),
)
