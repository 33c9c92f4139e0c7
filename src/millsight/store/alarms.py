"""Acknowledging alarms."""

from collections.abc import Collection

import sqlalchemy as sa

from millsight.core.line_records import AlarmKind, LineAlarm
from millsight.core.plant_messages import build_alarm_message, is_simulated
from millsight.store.filters import JsonRow
from millsight.store.outbox import enqueue_messages
from millsight.store.request_errors import NotFoundError
from millsight.store.runs import COIL_RUN_ID
from millsight.store.schema.line import alarms, coils, get_utc_now


def save_acknowledgement(connection: sa.Connection, alarm_id: int, username: str) -> JsonRow:
    """Store that `username` has seen the alarm `alarm_id`, tell the plant, and return the alarm.

    An alarm keeps its first acknowledgement.
    """
    update = alarms.update().filter_by(id=alarm_id, acknowledged=None)
    values = {"acknowledged": get_utc_now(), "acknowledged_by": username}
    is_first = connection.execute(update.values(values)).rowcount
    row = connection.execute(sa.select(alarms).filter_by(id=alarm_id)).first()
    if row is None:
        raise NotFoundError(f"there is no alarm {alarm_id}")
    coil_query = sa.select(coils.c.details, COIL_RUN_ID.label("run_id")).filter_by(line=row.line)
    coil = connection.execute(coil_query.order_by(coils.c.id.desc()).limit(1)).first()
    if is_first and coil:
        alarm = LineAlarm(
            AlarmKind(row.kind), row.message, row.key, row.raised, row.cleared, row.details
        )
        message = build_alarm_message(alarm, row.line, is_simulated(coil.details))
        message |= {"id": f"{row.key}-acknowledged", "acknowledged_by": username}
        receivers = coil.details.get("receivers", ())
        enqueue_messages(connection, row.line, receivers, [message], coil.run_id)
    return row._asdict()


def list_acknowledged_keys(connection: sa.Connection, keys: Collection[str]) -> list[str]:
    """Return those of the alarms' `keys` that have been acknowledged."""
    query = sa.select(alarms.c.key).where(
        alarms.c.key.in_(keys), alarms.c.acknowledged.is_not(None)
    )
    return list(connection.scalars(query))
