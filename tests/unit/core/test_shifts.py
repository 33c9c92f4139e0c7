from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.errors import ConfigError
from millsight.core.shifts import ShiftCalendar

NOW = datetime(2027, 1, 8, 3, tzinfo=UTC)


def list_shifts(calendar, day):
    since, until = calendar.resolve_range(day, day, NOW)
    return calendar.list_periods("shift", since, until - timedelta(seconds=1))


@pytest.mark.parametrize(
    ("day", "hours"), [("2027-03-27", 7), ("2027-10-30", 9), ("2027-06-01", 8)]
)
def test_list_periods_night_shift_follows_daylight_saving(day, hours):
    *_, night = shifts = list_shifts(ShiftCalendar(None, "Europe/Berlin"), day)
    assert (len(shifts), night.name) == (3, f"{day} 22:00-06:00")
    assert night.end - night.start == timedelta(hours=hours)


def test_list_periods_shift_after_midnight_belongs_to_the_previous_day():
    *_, last = list_shifts(ShiftCalendar("A=8:00; B=16:00; C=0:00", "Asia/Kolkata"), "2027-01-07")
    assert (last.name, last.start) == ("2027-01-07 C", datetime(2027, 1, 7, 18, 30, tzinfo=UTC))


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"]),
    st.lists(st.integers(0, 7), min_size=1, max_size=4, unique=True).map(sorted),
    st.sampled_from(["shift", "day", "week", "month"]),
    st.integers(0, 365 * 24),
)
def test_list_periods_cover_the_range_without_gap_or_overlap(zone, half_hours, interval, hours):
    calendar = ShiftCalendar([f"{n // 2}:{n % 2 * 30:02}" for n in half_hours], zone)
    first = NOW + timedelta(hours=hours)
    last = first + timedelta(days=90)
    periods = calendar.list_periods(interval, first, last)
    assert periods[0].start <= first < periods[0].end
    assert periods[-1].start <= last < periods[-1].end
    assert all(a.start < a.end == b.start for a, b in pairwise(periods))


def test_resolve_range_default_starts_with_the_shift_of_a_day_ago():
    expected_start = datetime(2027, 1, 6, 22, tzinfo=UTC)
    assert ShiftCalendar(None, "UTC").resolve_range(None, None, NOW) == (expected_start, NOW)


@pytest.mark.parametrize(
    ("shifts", "timezone", "since", "message"),
    [
        ("06:00,25:00", None, None, "'25:00' is not a start time"),
        ("06:00,22:00,14:00", None, None, "must differ and be in order"),
        (None, "../Mars", None, "timezone '../Mars' is unknown"),
        (None, "UTC", "7.1.2027", "since: '7.1.2027' is not a date"),
        (None, "UTC", "9999-12-31", "must be before until"),
    ],
)
def test_shift_calendar_invalid_input_names_the_cause(shifts, timezone, since, message):
    with pytest.raises(ConfigError, match=message):
        ShiftCalendar(shifts, timezone).resolve_range(since, None, NOW)
