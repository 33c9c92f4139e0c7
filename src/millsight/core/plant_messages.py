"""The JSON messages that publishers send to the plant."""

import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict, Unpack

from millsight.core.coil_details import CoilDetails
from millsight.core.coils import Coil, get_units
from millsight.core.line_records import LineAlarm

MESSAGE_FORMAT = 1
MessageKind = Literal["defect", "grade", "alarm", "heartbeat"]


class MessageContent(TypedDict, total=False):
    """The fields that depend on a message's kind. `docs/reference/messages.md` describes them."""

    coil: str | None
    coil_key: str
    state: str
    coverage: float
    units: dict[str, str]

    defect: dict[str, Any]

    grade: str
    reasons: list[str]
    cut: Mapping[str, Any] | None
    periodic: list[dict[str, Any]]
    rules: str
    length: float
    defects: int
    metadata: Mapping[str, Any]

    alarm: str
    cause: str
    text: str
    active: bool
    acknowledged_by: str
    details: dict[str, Any] | None

    count: int
    healthy: bool
    model: str
    rate: float
    position: float
    alarms: list[str]
    product: str | None
    speed: float | None


class PlantMessage(MessageContent):
    id: str
    kind: MessageKind
    line: str
    time: str
    format: int
    simulated: bool


def build_message(
    kind: MessageKind,
    message_id: str,
    line: str,
    simulated: bool,
    **content: Unpack[MessageContent],
) -> PlantMessage:
    """Return a message of `kind` from the line named `line`, with the fields in `content`.

    A receiver recognises a redelivery by `message_id`. `simulated` marks simulated strip.
    """
    return {
        "id": message_id,
        "kind": kind,
        "line": line,
        "time": datetime.now(UTC).isoformat(),
        "format": MESSAGE_FORMAT,
        "simulated": simulated,
        **content,
    }


def is_simulated(details: CoilDetails) -> bool:
    """Whether a coil's `details` describe simulated strip, which alone has a notice."""
    return bool(details.get("notice"))


def build_alarm_message(alarm: LineAlarm, line: str, simulated: bool) -> PlantMessage:
    """Return the message for the present state of `alarm`, on `line`, which may be `simulated`."""
    change = f"updated-{alarm.revision}" if alarm.revision else "raised"
    return build_message(
        "alarm",
        f"{alarm.key}-{'cleared' if alarm.cleared_at else change}",
        line,
        simulated,
        alarm=alarm.key,
        cause=alarm.kind.value,
        text=alarm.message,
        active=not alarm.cleared_at,
        details=alarm.details,
    )


def build_grade_message(coil: Coil) -> PlantMessage:
    """Return the `grade` message for `coil`, which must have been graded."""
    grading = coil.grading
    assert grading
    return build_message(
        "grade",
        f"{coil.key}-grade-{uuid.uuid4().hex[:8]}",
        coil.line,
        is_simulated(coil.details),
        coil=coil.name,
        coil_key=coil.key,
        metadata=coil.metadata,
        state=coil.state,
        grade=grading.grade,
        reasons=[reason.text for reason in grading.reasons],
        cut=grading.cut.to_dict() if grading.cut else None,
        periodic=[
            series.model_dump(mode="json", exclude={"defects"}) for series in grading.periodic
        ],
        rules=grading.rules.name,
        length=coil.length,
        coverage=coil.coverage,
        defects=len(coil.defects),
        units=get_units(coil.metric),
    )
