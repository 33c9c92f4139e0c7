"""A trigger, as every protocol hands it to the inspector."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from millsight.core.arrays import Array

MAX_PART_ID_LENGTH = 100
MAX_SEQUENCE = 2**53
MAX_MESSAGE_BYTES = 2**16
# Barcode readers and PLC strings pad an id with these.
_PADDING = " \t\r\n\0\ufeff"


@dataclass(frozen=True)
class Trigger:
    """A request to inspect one part. Create it with `create_trigger`."""

    protocol: str
    part: str
    sequence: int | None = None
    images: Mapping[str, bytes | Array] = field(default_factory=dict)
    """By view: a file's content, or pixels."""
    error: str | None = None
    """Why the trigger is invalid. It still stands for a part, which is rejected."""
    arrival_time: float = field(default_factory=time.monotonic)


def create_trigger(protocol: str, part: Any, sequence: Any) -> Trigger:
    """Return the trigger for the unvalidated `part` id and `sequence` number of a client."""
    error = None
    if isinstance(sequence, str) and sequence.isdecimal() and len(sequence) < 20:
        sequence = int(sequence)
    if sequence is not None and not (type(sequence) is int and 0 <= sequence <= MAX_SEQUENCE):
        error = f"sequence must be an integer from 0 to 2^53, not {sequence!a:.40}"
        sequence = None
    if type(part) is int:
        part = str(part)
    part = part.strip(_PADDING) if isinstance(part, str) else ""
    if not part:
        error = "the trigger has no part id"
    elif len(part) > MAX_PART_ID_LENGTH:
        error = f"the part id has {len(part)} characters, above the limit of {MAX_PART_ID_LENGTH}"
    # A GS1 Data Matrix code has control characters between its fields.
    escaped = (c if c.isprintable() else ascii(c)[1:-1] for c in part[:MAX_PART_ID_LENGTH])
    return Trigger(protocol, "".join(escaped), sequence, error=error)


def parse_trigger_message(protocol: str, content: bytes) -> Trigger:
    """Return the trigger in `content`: a JSON object with `part` and `sequence`, or a part id."""
    try:
        if len(content) > MAX_MESSAGE_BYTES:
            raise ValueError(f"it exceeds {MAX_MESSAGE_BYTES:,} bytes")
        text = content.decode().strip(_PADDING)
        if not text.startswith(("{", "[", '"')):
            return create_trigger(protocol, text, None)
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        trigger = create_trigger(protocol, "", None)
        return replace(trigger, error=f"the trigger cannot be read: {error}")
    if isinstance(message, dict):
        return create_trigger(protocol, message.get("part"), message.get("sequence"))
    return create_trigger(protocol, message, None)
