"""Each run's settings, by which lines that share a store keep their data apart."""

import hashlib
import logging
from collections.abc import Mapping
from datetime import timedelta

import sqlalchemy as sa

from millsight.core.errors import ConfigError
from millsight.store.database import Store, upsert_row
from millsight.store.liveness import wait_for_status_update
from millsight.store.schema.line import coils, crops, defects, get_utc_now, lines, runs

logger = logging.getLogger(__name__)

_RUN_ID_LENGTH = 32
# A running line rewrites its row twice a second.
_STATUS_TIMEOUT_SECONDS = 1.5
_PRUNE_BATCH_SIZE = 5000
COIL_RUN_ID = sa.func.substr(coils.c.run, 1, _RUN_ID_LENGTH)
"""For a query on coils: the id of the coil's run."""


def require_unused_line_name(store: Store, line: str) -> None:
    """Raise `ConfigError` if another process is updating the status of `line` in `store`."""
    query = sa.select(lines.c.updated).filter_by(name=line, state="running")
    if wait_for_status_update(store, query, _STATUS_TIMEOUT_SECONDS):
        raise ConfigError(
            f"a line named {line!r} is already running on the store {store.name}: "
            "give each line its own `name` in line.toml"
        )


def register_run(
    connection: sa.Connection,
    run_id: str,
    line: str,
    crop_days: float,
    crop_megabytes: float,
    destinations: Mapping[str, str],
    output_directory: str | None = None,
) -> None:
    """Store run `run_id` of `line`, with its retention limits `crop_days` and `crop_megabytes`.

    `destinations` gives each receiver's address, which is hashed since it may hold a secret.
    `output_directory` is an absolute path.
    """
    digests = {
        receiver: hashlib.sha256(address.encode()).hexdigest()[:16]
        for receiver, address in destinations.items()
    }
    row = {"id": run_id, "line": line, "crop_days": crop_days, "crop_megabytes": crop_megabytes}
    upsert_row(
        connection,
        runs,
        row | {"destinations": digests, "output_directory": output_directory},
        "id",
    )


def prune_line_crops(store: Store, run_id: str) -> None:
    """Delete the expired crops of the line of run `run_id`, each by the limits of its own run.

    Runs with equal limits share one `crop_megabytes`. Coils of an unregistered run get the limits
    of `run_id`.
    """
    limit_columns = runs.c["crop_days", "crop_megabytes"]
    with store.read() as connection:
        current_run = connection.execute(sa.select(runs).filter_by(id=run_id)).one()
        query = sa.select(*limit_columns).filter_by(line=current_run.line).distinct()
        all_limits = connection.execute(query).all()
    for limits in all_limits:
        days, megabytes = limits.crop_days, limits.crop_megabytes
        coil_ids = (
            sa.select(coils.c.id)
            .select_from(coils.outerjoin(runs, runs.c.id == COIL_RUN_ID))
            .where(
                coils.c.line == current_run.line,
                sa.func.coalesce(runs.c.crop_days, current_run.crop_days) == days,
                sa.func.coalesce(runs.c.crop_megabytes, current_run.crop_megabytes) == megabytes,
            )
        )
        while expired := _list_expired_crops(store, coil_ids, days, megabytes):
            with store.write() as connection:
                selected = crops.c.defect_id.in_(expired)
                connection.execute(crops.delete().where(selected, crops.c.kept == sa.false()))
            logger.info("deleted %d expired crops of the line %s", len(expired), current_run.line)


def _list_expired_crops(
    store: Store, coil_ids: sa.Select[int], days: float, megabytes: float
) -> list[int]:
    """The defect ids of some of the oldest unreviewed crops that are past either limit."""
    candidates = (
        sa.select(*crops.c["defect_id", "stored", "bytes"])
        .join(defects)
        .where(crops.c.kept == sa.false(), defects.c.coil_id.in_(coil_ids))
    )
    with store.read() as connection:
        total_bytes = connection.scalar(candidates.with_only_columns(sa.func.sum(crops.c.bytes)))
        oldest = connection.execute(candidates.order_by("stored").limit(_PRUNE_BATCH_SIZE)).all()
    excess_bytes = (total_bytes or 0) - megabytes * 1e6
    expiry_time = get_utc_now() - timedelta(days)
    expired_ids = []
    for crop in oldest:
        if excess_bytes <= 0 and crop.stored >= expiry_time:
            break
        expired_ids.append(crop.defect_id)
        excess_bytes -= crop.bytes
    return expired_ids
