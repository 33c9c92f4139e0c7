"""Whether another process is still writing its status row."""

import time
from datetime import datetime

import sqlalchemy as sa

from millsight.store.database import Store

_POLL_SECONDS = 0.1


def wait_for_status_update(store: Store, query: sa.Select[datetime], timeout: float) -> bool:
    """Return whether the time that `query` selects in `store` changes within `timeout` seconds.

    If `query` selects no row, return False at once.
    """

    def get_update_time() -> datetime | None:
        with store.read() as connection:
            return connection.scalar(query)

    first_update, deadline = get_update_time(), time.monotonic() + timeout
    while first_update and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if get_update_time() not in (first_update, None):
            return True
    return False
