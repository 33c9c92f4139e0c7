"""Paging and filter conditions that the listing queries share."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

Condition = sa.ColumnElement[bool]
NO_ROWS: Condition = sa.false()
JsonRow = dict[str, Any]
"""A row with the field names of the HTTP API."""


@dataclass(frozen=True)
class PageRequest:
    """Up to `limit` rows, newest first, whose ids are below `after`.

    Paging by id makes every page as fast as the first, and new rows shift no page.
    """

    limit: int
    after: int | None = None

    def apply_to(self, query: Any, id_column: sa.ColumnElement[int]) -> Any:
        """Return the select statement `query`, ordered and limited by `id_column`."""
        if self.after:
            query = query.where(id_column < sa.literal(self.after, sa.BigInteger))
        return query.order_by(id_column.desc()).limit(self.limit)


def match_columns(table: sa.Table, **values: object) -> list[Condition]:
    """Return an equality condition on `table` for each of `values` that is not None."""
    return [table.c[name] == value for name, value in values.items() if value is not None]


def match_substring(column: sa.ColumnElement[Any], text: str) -> Condition:
    """Return whether `column` contains `text`, ignoring case and the spaces around `text`."""
    # SQLite, and PostgreSQL in the C locale, fold the case of ASCII letters only.
    pattern = ""
    for character in unicodedata.normalize("NFC", text.strip()):
        cases = {case for case in (character.lower(), character.upper()) if len(case) == 1}
        if cases - {character}:
            pattern += f"[{''.join(sorted(cases | {character}))}]"
        else:
            pattern += re.escape(character)
    return column.regexp_match(pattern)
