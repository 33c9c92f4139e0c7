"""Interpreting the PLC's values, whichever connection they come from."""

import json
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from millsight.core.coil_metadata import decode_text
from millsight.core.text import escape_surrogates
from millsight.streaming.coil_ids import CoilIdQueue
from millsight.streaming.messages import SpeedSample
from millsight.streaming.plc.config import PlcConfig, SignalName

# A speed sensor at rest reads a little above or below zero.
_STANDSTILL_M_PER_MIN = 0.05
_MAX_M_PER_MIN = 10_000
_WELD_DEBOUNCE_SECONDS = 1
_BOOLEAN_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
_MAX_PAYLOAD_BYTES = 65_536


def decode_payload(payload: bytes, name: SignalName) -> Any:
    """Return the value of the signal `name` in an MQTT `payload`, or None if it has only others.

    The payload is the value as text, or a JSON object that has it under `name` or `value`.
    """
    text = decode_text(payload[:_MAX_PAYLOAD_BYTES], "replace")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if not isinstance(content, dict):
        return text if content is None else content
    fields = {key.lower(): value for key, value in content.items()}
    if fields.keys().isdisjoint((name, "value")):
        return text if fields.keys().isdisjoint(("speed", "stop", "weld")) else None
    value = fields.get(name, fields.get("value"))
    return text if value is None else value


def _parse_number(value: Any) -> float:
    text = str(value).strip().lower()
    try:
        return _BOOLEAN_WORDS[text] if text in _BOOLEAN_WORDS else float(text)
    except ValueError:
        return math.nan


class PlcSignals:
    """The connections' threads write to it, and the main loop reads its state."""

    def __init__(
        self,
        config: PlcConfig,
        nominal_speed: float | None,
        coil_ids: CoilIdQueue,
        on_speed: Callable[[SpeedSample], None],
    ) -> None:
        """Pass the welds of the PLC in `config` to `coil_ids`, and its speeds to `on_speed`.

        Without a speed signal, moving strip has `nominal_speed`, in metres a minute.
        """
        self._config, self._coil_ids, self._on_speed = config, coil_ids, on_speed
        self._lock = threading.RLock()
        self._errors: dict[SignalName, str] = {}
        self._speed = None if config.has_signal("speed") else nominal_speed or 1.0
        self._speed_expiry_time: float | None = None
        if config.speed_topic and math.isfinite(config.timeout_seconds):
            self._speed_expiry_time = time.time() + config.timeout_seconds
        self._is_stopped = False
        self._weld_value: float | None = None
        self._weld_time = -math.inf
        self._is_weld_level = self._is_weld_counter = False
        self._has_motion_signal = config.has_signal("speed") or config.has_signal("stop")
        self._send_speed(time.time())

    def get_error(self) -> str | None:
        """Return why a signal is not known, if one is not."""
        with self._lock:
            if not self._errors and self._is_speed_expired():
                topic, timeout = self._config.speed_topic, self._config.timeout_seconds
                return f"{topic}: no speed has arrived for {timeout:g} s"
            return next(iter(self._errors.values()), None)

    def get_speed(self) -> float | None:
        """Return the strip's speed in metres a minute, or None if it is not known."""
        with self._lock:
            if self._is_speed_expired():
                return None
            speed = self._compute_speed()
            return speed if speed == 0 or self._config.has_signal("speed") else None

    def set_error(self, name: SignalName, error: str | None) -> None:
        """Record why the signal `name` is not known, or with None that it can be received."""
        with self._lock:
            if error is None:
                if self._errors.pop(name, None) and name == "stop":
                    self._send_speed(time.time())
                return
            is_new = name not in self._errors
            self._errors[name] = escape_surrogates(error)
            if is_new and name == "weld":
                self._coil_ids.report_loss(f"no welds could be received: {self._errors[name]}")
            elif is_new:
                if name == "speed":
                    self._speed = None
                self._send_speed(time.time())

    def receive_value(
        self, name: SignalName, value: Any, timestamp: float, is_initial: bool
    ) -> None:
        """Apply the `value` that the signal `name` had at `timestamp`, a `time.time()`.

        A value that `is_initial` was set at an unknown time before the subscription.
        """
        number = _parse_number(value)
        with self._lock:
            if name == "speed":
                self._receive_speed(value, timestamp)
            elif not math.isfinite(number):
                self.set_error(name, f"{name} is {value!r:.40}: expected true, false or a number")
            elif name == "weld":
                self.set_error(name, None)
                self._receive_weld(number, timestamp, is_initial)
            elif bool(number) != self._is_stopped or name in self._errors:
                self._send_speed(timestamp)  # Two samples at one time make a step.
                self._errors.pop(name, None)
                self._is_stopped = bool(number)
                self._send_speed(timestamp)

    def _receive_speed(self, value: Any, timestamp: float) -> None:
        speed = _parse_number(value) * self._config.speed_scale
        if isinstance(value, bool) or not -_STANDSTILL_M_PER_MIN <= speed <= _MAX_M_PER_MIN:
            expected = f"0 to {_MAX_M_PER_MIN:,} m/min"
            self.set_error("speed", f"the speed is {value!r:.40}: expected {expected}")
            return
        self._errors.pop("speed", None)
        self._speed = speed if speed > _STANDSTILL_M_PER_MIN else 0.0
        if self._speed_expiry_time:
            self._speed_expiry_time = timestamp + self._config.timeout_seconds
        self._send_speed(timestamp)

    def _receive_weld(self, value: float, timestamp: float, is_initial: bool) -> None:
        previous, self._weld_value = self._weld_value, value
        self._is_weld_level |= not value or (previous is not None and value != previous)
        self._is_weld_counter |= bool(previous) and value - 1 == previous
        if self._is_weld_counter and previous and not value:  # An overflow, or a reset.
            self._coil_ids.report_loss(f"the weld counter fell from {previous:.0f} to 0")
        if self._is_weld_level:
            is_weld = bool(value) and value != previous
        else:  # Only `true` has ever been sent: each message is a weld, unless it is a repeat.
            is_weld = value == 1 and timestamp - self._weld_time > _WELD_DEBOUNCE_SECONDS
        self._weld_time = timestamp
        if is_weld and not is_initial:
            self._coil_ids.put_weld(timestamp)

    def _is_speed_expired(self) -> bool:
        return time.time() > (self._speed_expiry_time or math.inf)

    def _compute_speed(self) -> float | None:
        if "stop" in self._errors:
            return None
        return 0.0 if self._is_stopped else self._speed

    def _send_speed(self, timestamp: float) -> None:
        if self._has_motion_signal:
            expiry_time = None if self._is_stopped else self._speed_expiry_time
            self._on_speed(SpeedSample(timestamp, self._compute_speed(), expiry_time))
