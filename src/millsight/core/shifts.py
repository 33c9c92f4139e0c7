"""Shifts and production days in the plant's time zone, and the periods that reports count by."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from millsight.core.errors import ConfigError

SHIFTS_VARIABLE = "MILLSIGHT_SHIFTS"
DEFAULT_SHIFTS = "06:00,14:00,22:00"
MAX_PERIOD_COUNT = 400
Interval = Literal["shift", "day", "week", "month", "year"]
TimeInput = str | date | datetime

_ONE_DAY = timedelta(days=1)
_YEARS = range(1971, 3000)  # Windows converts no other local times.
_SHIFT_PATTERN = re.compile(r"(?:(.+)=)?\s*([01]?\d|2[0-3])(?::([0-5]\d))?")
_NAME_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
_MAX_DAYS_BY_INTERVAL: dict[Interval, int] = {"shift": 8, "day": 62, "week": 370, "month": 3660}


class Shift(NamedTuple):
    name: str
    start: time
    day_offset: int
    """1 if it starts after the midnight within its production day."""


class Period(NamedTuple):
    """`start` and `end` are in UTC, and `end` is excluded."""

    name: str
    start: datetime
    end: datetime


def parse_timezone(name: str | None) -> ZoneInfo | None:
    """Return the IANA zone `name`. None stands for this computer's zone, as in `astimezone`."""
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ConfigError(
            f"timezone {name!r} is unknown: give a name such as Europe/Berlin or UTC"
        ) from None


def parse_shifts(shifts: str | Sequence[str] | None) -> list[Shift]:
    """Parse `shifts`: each is HH:MM or NAME=HH:MM, and the first starts the production day."""
    shifts = shifts or os.environ.get(SHIFTS_VARIABLE) or DEFAULT_SHIFTS
    names, starts = [], []
    for entry in re.split("[,;]", shifts) if isinstance(shifts, str) else shifts:
        if not (match := _SHIFT_PATTERN.fullmatch(entry.strip())):
            raise ConfigError(
                f"shifts: {entry.strip()!r} is not a start time; write them as in "
                f"{DEFAULT_SHIFTS} or Day=07:00,Night=19:00"
            )
        names.append((match[1] or "").strip())
        starts.append(time(int(match[2]), int(match[3] or 0)))
    order = [(start < starts[0], start) for start in starts]
    if order != sorted(set(order)):
        raise ConfigError(f"shifts: the start times in {shifts!r} must differ and be in order")
    return [
        Shift(name or f"{start:%H:%M}-{end:%H:%M}", start, int(start < starts[0]))
        for name, start, end in zip(names, starts, [*starts[1:], starts[0]], strict=True)
    ]


class ShiftCalendar:
    """A production day lasts from the first shift's start on its date to that on the next date."""

    def __init__(self, shifts: str | Sequence[str] | None, timezone: str | None) -> None:
        self.shifts = parse_shifts(shifts)
        self.zone = parse_timezone(timezone)

    def convert_to_local(self, moment: datetime) -> datetime:
        """Return `moment` in the calendar's zone."""
        return moment.astimezone(self.zone)

    def resolve_range(
        self, since: TimeInput | None, until: TimeInput | None, now: datetime
    ) -> tuple[datetime, datetime]:
        """Return `since` and `until` in UTC. A date includes its whole production day.

        `until` defaults to `now`, and `since` to the start of the shift 24 hours before `until`.
        """
        end = self._parse_bound(until, "until", day_offset=1) if until else now
        if since:
            start = self._parse_bound(since, "since", day_offset=0)
        else:
            start = self._collect_periods("shift", end - _ONE_DAY, end)[0].start
        if start >= end:
            start_text, end_text = (
                f"{self.convert_to_local(bound):%Y-%m-%d %H:%M}" for bound in (start, end)
            )
            raise ConfigError(f"since ({start_text}) must be before until ({end_text})")
        return start, end

    def list_periods(self, interval: Interval, first: datetime, last: datetime) -> list[Period]:
        """Return the whole periods of `interval` from that of `first` to that of `last`."""
        periods = self._collect_periods(interval, first, last)
        if len(periods) > MAX_PERIOD_COUNT:
            raise ConfigError(
                f"interval {interval!r} gives more than {MAX_PERIOD_COUNT} periods: "
                "choose a longer interval or a shorter range"
            )
        return periods

    def _collect_periods(self, interval: Interval, first: datetime, last: datetime) -> list[Period]:
        """Stops one period past `MAX_PERIOD_COUNT`."""
        first_day = self.convert_to_local(first).date() - 2 * _ONE_DAY
        if interval not in ("shift", "day"):
            first_day -= timedelta(days=366)
        starts = self._generate_starts(interval, first_day)
        periods: list[Period] = []
        name, start = next(starts)
        while start <= last and len(periods) <= MAX_PERIOD_COUNT:
            next_name, end = next(starts)
            # A shift that lies within the hour that daylight saving skips has no duration.
            if end > max(start, first):
                periods.append(Period(name, start, end))
            name, start = next_name, max(start, end)
        return periods

    def _generate_starts(self, interval: Interval, day: date) -> Iterator[tuple[str, datetime]]:
        previous_name = None
        while True:
            if interval == "shift":
                for shift in self.shifts:
                    yield f"{day} {shift.name}", self._get_start(day, shift)
            elif (name := day.strftime(_NAME_FORMATS[interval])) != previous_name:
                previous_name = name
                yield name, self._get_start(day, self.shifts[0])
            day += _ONE_DAY

    def _get_start(self, day: date, shift: Shift) -> datetime:
        start_date = day + timedelta(shift.day_offset)
        return datetime.combine(start_date, shift.start, self.zone).astimezone(UTC)

    def _parse_bound(self, value: TimeInput, name: str, day_offset: int) -> datetime:
        if isinstance(value, str):
            text = value.strip()
            try:
                value = (date if len(text) <= 10 else datetime).fromisoformat(text)
            except ValueError:
                raise ConfigError(
                    f"{name}: {text!r} is not a date or a time; "
                    "write 2027-01-31 or 2027-01-31T14:00"
                ) from None
        if value.year not in _YEARS:
            value = date(min(max(value.year, _YEARS[0]), _YEARS[-1]), 1, 1)
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or self.zone).astimezone(UTC)
        return self._get_start(value + timedelta(day_offset), self.shifts[0])


def choose_interval(interval: str | None, duration: timedelta) -> Interval:
    """Return `interval` after validation, or with None one that suits `duration`."""
    for candidate in get_args(Interval):
        if interval is None:
            if duration.days < _MAX_DAYS_BY_INTERVAL.get(candidate, duration.days + 1):
                return candidate
        elif interval == candidate:
            return candidate
    raise ConfigError(f"interval must be one of {', '.join(get_args(Interval))}, not {interval!r}")
