"""Reading several tables as they were at one moment."""

from collections.abc import Iterator
from contextlib import contextmanager

from millsight.store.database import Store, StoreConnection


@contextmanager
def read_snapshot(store: Store) -> Iterator[StoreConnection]:
    """Yield a connection to `store` whose queries all see the same committed state."""
    with store.read() as connection:
        if not store.is_sqlite:  # SQLite's read transactions always do.
            connection.execution_options(isolation_level="REPEATABLE READ")
            # Compiling a report's query takes longer than running it, and 4 MB would spill to disk.
            connection.exec_driver_sql("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'")
        yield connection
