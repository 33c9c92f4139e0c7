"""Alarms that are raised once, and cleared when their cause has been absent for a while."""

from collections import deque
from collections.abc import Container
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from millsight.core.line_records import AlarmKind, LineAlarm
from millsight.streaming.messages import WindowResult

_CLEAR_AFTER_RESULT_COUNT = 10
_AUDIT_WINDOW_TILE_COUNT = 200


class AlarmRegistry:
    def __init__(self, min_audit_misses: int) -> None:
        """`min_audit_misses` among the latest audited tiles raise the screen's alarm."""
        self._min_audit_misses = min_audit_misses
        self._active: dict[tuple[AlarmKind, str], LineAlarm] = {}
        self._changes: list[LineAlarm] = []
        self._results_since_fault: dict[tuple[AlarmKind, str], int] = {}
        self._audits: deque[tuple[int, int]] = deque()

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def list_active(self) -> list[LineAlarm]:
        return list(self._active.values())

    def drain_changes(self) -> list[LineAlarm]:
        """Return the alarms that were raised or cleared since the previous call."""
        changes, self._changes = self._changes, []
        return changes

    def set_alarm(
        self,
        kind: AlarmKind,
        subject: str,
        message: str | None,
        details: dict[str, Any] | None = None,
    ) -> None:
        """Raise the alarm of this `kind` about `subject`, or clear it if `message` is None.

        An active alarm keeps its message, unless its `details` change.
        """
        active = self._active.get((kind, subject))
        if not message:
            if active:
                del self._active[kind, subject]
                self._changes.append(replace(active, cleared_at=datetime.now(UTC)))
        elif not active:
            self._active[kind, subject] = alarm = LineAlarm(kind, message, details=details)
            self._changes.append(alarm)
        elif details != active.details:
            alarm = replace(active, message=message, details=details, revision=active.revision + 1)
            self._active[kind, subject] = alarm
            self._changes.append(alarm)

    def replace_alarm(self, kind: AlarmKind, subject: str, message: str | None) -> None:
        """As `set_alarm` for `kind` and `subject`, but another `message` is another alarm."""
        if (active := self._active.get((kind, subject))) and active.message != message:
            self.set_alarm(kind, subject, None)
        self.set_alarm(kind, subject, message)

    def find_subjects(self, keys: Container[str]) -> list[tuple[AlarmKind, str]]:
        """Return the kind and the subject of each active alarm whose key is among `keys`."""
        return [entry for entry, alarm in self._active.items() if alarm.key in keys]

    def clear_all(self) -> None:
        for kind, subject in list(self._active):
            self.set_alarm(kind, subject, None)

    def add_result(self, camera_name: str, result: WindowResult) -> None:
        """Update the alarms for the gaps and the screen's audit in `result` of `camera_name`."""
        for gap in result.gaps:
            self.set_alarm(gap.fault, camera_name, f"{camera_name}: not inspected: {gap.reason}")
            self._results_since_fault[gap.fault, camera_name] = 0
        if result.speed_error:
            message = f"{camera_name}: positions are not known: {result.speed_error}"
            self.set_alarm(AlarmKind.PLC, camera_name, message)
            self._results_since_fault[AlarmKind.PLC, camera_name] = 0
        for kind, subject in list(self._results_since_fault):
            if subject != camera_name:
                continue
            self._results_since_fault[kind, subject] += 1
            if self._results_since_fault[kind, subject] > _CLEAR_AFTER_RESULT_COUNT:
                del self._results_since_fault[kind, subject]
                self.set_alarm(kind, subject, None)
        if audited_count := result.screening.get("audited"):
            self._add_audit(audited_count, result.screening["missed"])

    def _add_audit(self, audited_count: int, missed_count: int) -> None:
        self._audits.append((audited_count, missed_count))
        total_audited, total_missed = map(sum, zip(*self._audits, strict=True))
        while total_audited - self._audits[0][0] >= _AUDIT_WINDOW_TILE_COUNT:
            oldest_audited, oldest_missed = self._audits.popleft()
            total_audited -= oldest_audited
            total_missed -= oldest_missed
        message = None
        if total_missed >= self._min_audit_misses:
            message = (
                f"the detector found defects in {total_missed} of {total_audited} tiles "
                "that the screen cleared"
            )
        self.set_alarm(AlarmKind.SCREEN, "", message)
