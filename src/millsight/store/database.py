"""Opening a store, and its transactions."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from millsight.core.errors import MillsightError, require_packages
from millsight.store.filesystems import is_network_path

logger = logging.getLogger(__name__)

DEFAULT_FILE = "millsight.db"
STORE_VARIABLE = "MILLSIGHT_STORE"
VERSION_TABLE = "millsight_version"
_REVISION_DIRECTORY = Path(__file__).parent / "migrations" / "versions"
_MIGRATION_LOCK_ID = 0x4D696C6C
_LOCK_TIMEOUT_SECONDS = 10
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps its context in a global.

StoreConnection = sa.Connection
"""What `Store.read` and `Store.write` yield, for annotations outside this package."""


class StoreError(MillsightError):
    """The store cannot be reached, read or written."""


class Store:
    """The database, migrated to the current schema. Several threads may share it.

    `location` is a SQLite file, a directory for one, or a PostgreSQL URL. It defaults to
    $MILLSIGHT_STORE, or else `millsight.db` in the current directory. A missing SQLite file is an
    error unless `create` is set. Without `migrate`, the schema is left as it is.
    """

    def __init__(
        self, location: str | Path | None = None, *, create: bool = True, migrate: bool = True
    ) -> None:
        url = _resolve_store_url(location)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.location = url.render_as_string(hide_password=False)
        """Opens the same store from another process. It may hold a password."""
        self.name = str(url.database) if self.is_sqlite else str(url.set(query={}))
        if self.is_sqlite and is_network_path(Path(self.name)):
            raise StoreError(
                f"the store {self.name} is on a network share, where SQLite can corrupt it: "
                "use a file on a local disk, or PostgreSQL"
            )
        if self.is_sqlite and not Path(self.name).exists():
            if not create:
                raise StoreError(f"{self.name}: there is no store here")
            Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        self.engine = (
            _create_sqlite_engine(url) if self.is_sqlite else _create_postgresql_engine(url)
        )
        # SQLite allows one writer. Without this lock, other threads would poll for their turn.
        self._write_lock: AbstractContextManager[Any] = (
            threading.RLock() if self.is_sqlite else nullcontext()
        )
        # Importing Alembic takes longer than the rest of a short command.
        if migrate and self.read_revision() != get_head_revision():
            with self.write() as connection:
                upgrade_schema(connection, self.name)
        logger.debug("opened the store %s", self.name)

    def get_sibling_directory(self, suffix: str) -> Path:
        """Return the default directory for files of the kind `suffix`, such as "models"."""
        return get_sibling_directory(Path(self.name) if self.is_sqlite else None, suffix)

    def read_revision(self) -> str | None:
        """Return the revision of the schema, or None if the database has no Millsight tables."""
        with self.read() as connection:
            return read_revision(connection)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction is rolled back when the block ends."""
        with self._translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a connection whose transaction is committed to disk when the block ends."""
        with (
            self._write_lock,
            self.read() as connection,
            connection.execution_options(writing=True).begin(),
        ):
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            raise  # Not a StoreError, since a retry would fail too.
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise StoreError(f"the store {self.name}: {cause}") from error


def upgrade_schema(connection: sa.Connection, name: str, revision: str = "head") -> None:
    """Migrate the store called `name` to `revision`, in the write transaction of `connection`."""
    from alembic import command, config, util

    alembic_config = config.Config()
    alembic_config.set_main_option("script_location", "millsight.store:migrations")
    with _ALEMBIC_LOCK:
        if connection.dialect.name != "sqlite":
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
        alembic_config.attributes["connection"] = connection
        try:
            command.upgrade(alembic_config, revision)
        except util.CommandError as error:
            raise StoreError(
                f"the store {name} was written by a newer Millsight: upgrade Millsight"
            ) from error


def get_head_revision() -> str:
    """Return the latest revision of the schema. Each file's name begins with its revision."""
    return max(path.name.partition("_")[0] for path in _REVISION_DIRECTORY.glob("[0-9]*.py"))


def read_revision(connection: sa.Connection) -> str | None:
    """Return the revision of the schema that `connection` sees, or None if it has none."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def resolve_sqlite_path(location: str | Path | None) -> Path | None:
    """Return the file of the store `location`, which need not exist, or None for PostgreSQL."""
    url = _resolve_store_url(location)
    return Path(str(url.database)) if url.get_backend_name() == "sqlite" else None


def get_sibling_directory(sqlite_path: Path | None, suffix: str) -> Path:
    """Return the directory `STEM-suffix` beside `sqlite_path`, or else in the current directory."""
    return Path(f"{sqlite_path.with_suffix('') if sqlite_path else 'millsight'}-{suffix}").resolve()


def upsert_row(connection: sa.Connection, table: sa.Table, row: dict[str, Any], *key: str) -> None:
    """Insert `row` into `table`, or update the row with the same values in the columns `key`."""
    # PostgreSQL takes a sequence value for every INSERT, even one that ends as an update.
    update = table.update().filter_by(**{name: row[name] for name in key})
    if connection.execute(update, row).rowcount:
        return
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert: Any = dialect.insert(table)
    changes = {name: insert.excluded[name] for name in row}
    connection.execute(insert.on_conflict_do_update(index_elements=key, set_=changes), row)


def _resolve_store_url(location: str | Path | None) -> sa.URL:
    return _parse_store_url(str(location or os.environ.get(STORE_VARIABLE) or DEFAULT_FILE))


def _parse_store_url(location: str) -> sa.URL:
    if not re.match(r"[\w+]{2,}://", location):
        path = Path(location).expanduser().resolve()
        if path.is_dir():
            path /= DEFAULT_FILE
        return sa.URL.create("sqlite", database=str(path))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError("the store's URL cannot be read") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _parse_store_url(str(url.database))
    raise StoreError("a store is a SQLite file, or a URL that begins with postgresql://")


def _create_sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, connect_args={"timeout": _LOCK_TIMEOUT_SECONDS}, max_overflow=-1)

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # The driver would leave reads and DDL unprotected.
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin_transaction(connection: sa.Connection) -> None:
        # A transaction that reads first and writes later would fail at once beside another writer.
        writing = connection.get_execution_options().get("writing")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


def _create_postgresql_engine(url: sa.URL) -> sa.Engine:
    limits = {
        "connect_timeout": _LOCK_TIMEOUT_SECONDS,
        "keepalives_idle": 10,
        "tcp_user_timeout": 30_000,
    }
    options = {name: value for name, value in limits.items() if name not in url.query}
    require_packages("psycopg", extra="plant", feature="a PostgreSQL store")
    engine = sa.create_engine(url, pool_pre_ping=True, max_overflow=30, connect_args=options)

    @sa.event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _: Any) -> None:
        # By default a statement waits for another session's lock indefinitely.
        connection.execute(f"SET lock_timeout = '{_LOCK_TIMEOUT_SECONDS}s'")
        # On a large store, compiling a page's query takes several times as long as running it.
        connection.execute("SET jit = off")
        connection.commit()

    return engine
