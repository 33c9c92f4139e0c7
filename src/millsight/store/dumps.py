"""Copying a whole store to and from a dump, which is a SQLite file for either kind of store.

The tables are those that the migrations create, so a new table needs no change here.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from millsight.store.database import (
    VERSION_TABLE,
    Store,
    StoreError,
    read_revision,
    upgrade_schema,
)
from millsight.store.snapshots import read_snapshot

_BATCH_SIZE = 5000
_BINARY_BATCH_SIZE = 16  # An upload may have 128 MiB.
_CACHE_KIBIBYTES = 200_000


@contextmanager
def open_dump(path: Path, writable: bool = False) -> Iterator[sa.Connection]:
    """Yield a transaction on the dump at `path`, which nothing else may be writing.

    It takes no lock and creates no other file, so it works on a share and on read-only media.
    """
    uri = f"file:{quote(os.fsencode(path))}?{'nolock=1' if writable else 'immutable=1'}"
    engine = sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool
    )
    try:
        with engine.begin() as connection:
            if writable:
                connection.exec_driver_sql("PRAGMA journal_mode = OFF")
                connection.exec_driver_sql("PRAGMA synchronous = OFF")
                connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
            yield connection
    except sa.exc.DBAPIError as error:
        if isinstance(error.orig, sqlite3.Error):
            raise StoreError(f"{path}: {error.orig}") from error
        raise


def write_dump(store: Store, path: Path) -> None:
    """Copy `store`, as it is at one instant, into the empty file `path`. Writers do not wait."""
    if store.is_sqlite:
        try:
            with closing(store.engine.raw_connection()) as connection:
                connection.cursor().execute("VACUUM INTO ?", (str(path),))
        except sqlite3.Error as error:
            raise StoreError(f"cannot copy the store {store.name} to {path}: {error}") from error
        return
    with read_snapshot(store) as source, open_dump(path, writable=True) as target:
        upgrade_schema(target, store.name, str(read_revision(source)))
        for table in _reflect_tables(target):
            for rows in _read_batches(source, table):
                target.execute(table.insert(), [row._asdict() for row in rows])


def count_rows(connection: sa.Connection) -> dict[str, int]:
    """Count the rows of each table."""
    return {
        table.name: connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        for table in _reflect_tables(connection)
    }


def load_dump(store: Store, target: sa.Connection, path: Path) -> None:
    """Copy the dump at `path` into the PostgreSQL `store`, and migrate it to the latest schema.

    It all happens in the transaction of `target`. Raises `StoreError` if `store` is not empty.
    """
    import psycopg

    occupied_error = StoreError(
        f"the store {store.name} is already in use, and a restore never overwrites: "
        "create an empty database, and restore into that"
    )
    with open_dump(path) as source:
        revision, tables = str(read_revision(source)), _reflect_tables(source)
        if read_revision(target) not in (None, revision):
            raise occupied_error
        upgrade_schema(target, store.name, revision)
        if any(
            target.execute(sa.select(1).select_from(table).limit(1)).first() for table in tables
        ):
            raise occupied_error
        try:
            for table in tables:
                _copy_to_postgresql(source, target, table)
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0]
            raise StoreError(f"the store {store.name}: {cause}") from error
    upgrade_schema(target, store.name)
    target.exec_driver_sql("ANALYZE")


def _reflect_tables(connection: sa.Connection) -> list[sa.TableClause]:
    """Each table follows those that it refers to. JSON is text, so that it is copied exactly."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [
        sa.table(table.name, *map(_make_portable_column, table.columns))
        for table in metadata.sorted_tables
        if table.name != VERSION_TABLE
    ]


def _make_portable_column(column: sa.Column[Any]) -> sa.ColumnClause[Any]:
    is_json = isinstance(column.type, sa.JSON)
    return sa.column(column.name, sa.Text() if is_json else column.type.as_generic())


def _read_batches(connection: sa.Connection, table: sa.TableClause) -> Iterator[Sequence[Any]]:
    columns = [
        sa.cast(column, sa.Text).label(column.name) if isinstance(column.type, sa.Text) else column
        for column in table.columns
    ]
    has_binary = any(isinstance(column.type, sa.LargeBinary) for column in table.columns)
    options = {"yield_per": _BINARY_BATCH_SIZE if has_binary else _BATCH_SIZE}
    yield from connection.execute(sa.select(*columns), execution_options=options).partitions()


def _copy_to_postgresql(
    source: sa.Connection, target: sa.Connection, table: sa.TableClause
) -> None:
    quote_name = target.dialect.identifier_preparer.quote
    name, column_names = quote_name(table.name), map(quote_name, table.columns.keys())
    cursor: Any = target.connection.cursor()
    with cursor, cursor.copy(f"COPY {name} ({', '.join(column_names)}) FROM STDIN") as copy:
        for rows in _read_batches(source, table):
            for row in rows:
                copy.write_row(tuple(row))
    for column in table.columns:
        sequence = target.scalar(sa.select(sa.func.pg_get_serial_sequence(name, column.name)))
        if sequence:
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))
