"""The line's throughput and health, for the store, the terminal and the heartbeat."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import count

from millsight.core.line_records import (
    PROCESS_ALARM_KINDS,
    LineAlarm,
    LineState,
    LineStatus,
    generate_key,
)
from millsight.core.plant_messages import MessageContent, PlantMessage, build_message

_RATE_SAMPLE_COUNT = 6
_STALL_SECONDS = 3


class ThroughputMeter:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SAMPLE_COUNT)

    def update_rate(self, pixel_count: int) -> float:
        """Return the recent megapixels a second, given the `pixel_count` since the start."""
        self._samples.append((time.monotonic(), pixel_count))
        (first_time, first_count), (last_time, last_count) = self._samples[0], self._samples[-1]
        return round((last_count - first_count) / max(last_time - first_time, 1e-3) / 1e6, 2)


class HealthMonitor:
    """The main loop updates it, and the publishers' threads build heartbeats from it."""

    def __init__(self, line_name: str, model_id: str, simulated: bool) -> None:
        """For the line `line_name`, which starts with `model_id` and may be `simulated`."""
        self._line_name, self._is_simulated = line_name, simulated
        self._key, self._heartbeat_numbers = generate_key(), count(1)
        self._updated_at = time.monotonic()
        # Replaced as a whole, so that a reader sees consistent values.
        self._fields: MessageContent = {
            "state": LineState.STARTING.value,
            "healthy": False,
            "model": model_id,
        }

    def update_status(
        self, status: LineStatus, alarms: Sequence[LineAlarm], has_started: bool
    ) -> None:
        """Record `status`, the active `alarms`, and whether the line `has_started`."""
        coil = status.coil
        has_fault = any(alarm.kind not in PROCESS_ALARM_KINDS for alarm in alarms)
        self._updated_at = time.monotonic()
        self._fields = {
            "state": status.state.value,
            "healthy": status.state is LineState.RUNNING and has_started and not has_fault,
            "model": status.model_id,
            "rate": status.megapixels_per_second,
            "coverage": coil.coverage if coil else 0.0,
            "position": coil.length if coil else 0.0,
            "alarms": [alarm.message for alarm in alarms],
            "coil": coil.name if coil else None,
            "product": coil.metadata.get("product") if coil else None,
            "speed": status.speed,
        }

    def report_outage(self, message: str) -> None:
        """Make heartbeats unhealthy, with the alarm `message`, until the next status."""
        self._fields = self._fields | {"healthy": False, "alarms": [message]}

    def mark_stopped(self) -> None:
        self._fields = self._fields | {"state": LineState.STOPPED.value, "healthy": False}

    def build_heartbeat(self) -> PlantMessage:
        """Return the next heartbeat. It is unhealthy while the main loop is blocked."""
        number = next(self._heartbeat_numbers)
        fields = self._fields | {"count": number}
        status_age = time.monotonic() - self._updated_at
        if fields["state"] == LineState.RUNNING and status_age > _STALL_SECONDS:
            alarm = f"the main loop has been blocked for {status_age:.0f} s"
            fields |= {"healthy": False, "alarms": [*fields["alarms"], alarm]}
        message_id = f"{self._key}-{number}"
        return build_message("heartbeat", message_id, self._line_name, self._is_simulated, **fields)
