"""Alarms on a line of 1 mm pixels, whose strip is 1,000 mm wide and comes a metre at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.line_records import AlarmKind
from millsight.streaming.checkpoint import LineCheckpoint
from millsight.streaming.config import LineConfig
from millsight.streaming.events import AlarmsAcknowledged, ResultReceived
from millsight.streaming.messages import (
    DefectFragment,
    ReadCursor,
    SourcePosition,
    SurfaceSample,
    WindowResult,
)
from millsight.streaming.tracking.coil_tracker import CoilTracker

ROLLS = [{"name": "work", "circumference_mm": 1700}, {"name": "backup", "circumference_mm": 3400}]
SURFACE = SurfaceSample(brightness=120, balance=1, sharpness=0.6, texture=0.05)
EDGES = 0, 1000


class AlarmRecorder:
    def __init__(self, **alarms):
        config = LineConfig(pixel_mm=1, coils={"begin": "folder"}, roll=ROLLS, alarms=alarms)
        checkpoint = LineCheckpoint(fingerprint="", settings_json="")
        self.tracker, self.changes = CoilTracker(config, checkpoint, "strip", False), []

    def run_coil(self, name, length, defects=(), get_surface=lambda _: None, product="plain"):
        """`defects` are pairs of metres along and millimetres across."""
        metadata = ParsedMetadata("", {"product": product}, None)
        cursor = ReadCursor(SourcePosition(coil=name, coil_sort_key=name, metadata=metadata))
        for metre in range(length):
            result = WindowResult(1000, cursor=cursor, model_id="m", edges=EDGES)
            result.surface = get_surface(metre)
            for along, x in defects:
                if int(along) == metre:
                    box = x, 1000 * (along - metre), x + 4, 1000 * (along - metre) + 4
                    result.fragments.append(DefectFragment("pit", 0.9, 2, False, box, EDGES))
            self.tracker.apply_event(ResultReceived("camera", result))
            self.changes += self.tracker.drain_writes().alarms

    def list_active_kinds(self):
        return [alarm.kind for alarm in self.tracker.list_active_alarms()]


def make_marks(turns, pitch=1.7, start=0.45):
    return [(start + pitch * turn, 300) for turn in turns]


def make_random_defects(count, length, seed=0):
    return np.random.default_rng(seed).uniform(0, (length - 0.1, 990), (count, 2)).tolist()


@settings(max_examples=15)
@given(st.lists(st.integers(1, 3), min_size=4, max_size=4).filter(lambda steps: 1 in steps))
def test_roll_mark_among_other_defects_is_raised_by_fifth_mark(steps):
    line, marks = AlarmRecorder(), make_marks(np.cumsum([0, *steps]))
    length = int(marks[-1][0]) + 2
    others = [defect for defect in make_random_defects(10, length) if abs(defect[1] - 300) > 30]
    line.run_coil("A", length, marks + others)
    (alarm,) = line.changes
    assert (alarm.details["rolls"], alarm.details["marks"]) == (["work"], 5)
    assert "roll marks from work" in alarm.message


def test_roll_mark_across_a_boundary_is_raised_by_fifth_mark():
    line = AlarmRecorder()
    line.run_coil("A", 5, make_marks(range(3)))
    line.run_coil("B", 5, make_marks(range(3, 5), start=0.45 - 5))
    assert [alarm.details["coils"] for alarm in line.changes] == [["A", "B"]]


def test_roll_mark_is_one_alarm_across_coils_until_the_marks_cease():
    line = AlarmRecorder()
    line.run_coil("A", 10, make_marks(range(6)))
    line.run_coil("B", 10, make_marks(range(5), start=1.23))
    assert line.changes[-1].details["coils"] == ["A", "B"]
    line.run_coil("C", 30)
    assert len({alarm.key for alarm in line.changes}) == 1
    assert line.changes[-1].cleared_at


def test_random_defects_raise_nothing():
    line = AlarmRecorder()
    line.run_coil("A", 100, make_random_defects(300, 100))
    assert line.changes == []


def test_density_rise_is_raised_and_then_cleared():
    line = AlarmRecorder()
    line.run_coil("A", 100, make_random_defects(15, 100))
    line.run_coil("B", 8, make_random_defects(40, 8))
    assert line.list_active_kinds() == [AlarmKind.DENSITY]
    line.run_coil("C", 40)
    assert line.list_active_kinds() == []


@pytest.mark.parametrize(("count", "expected_kinds"), [(10, []), (11, [AlarmKind.DENSITY])])
def test_density_limit_is_exact(count, expected_kinds):
    line = AlarmRecorder(max_defects_per_m2=1)
    line.run_coil("A", 10, make_random_defects(count, 9))
    assert line.list_active_kinds() == expected_kinds


@pytest.mark.parametrize(
    ("field", "factor", "expected_kind"),
    [
        ("brightness", 0.6, AlarmKind.IMAGING_DRIFT),
        ("balance", 1.4, AlarmKind.IMAGING_DRIFT),
        ("sharpness", 0.7, AlarmKind.IMAGING_DRIFT),
        ("texture", 2, AlarmKind.SURFACE_DRIFT),
    ],
)
def test_slow_drift_is_raised(field, factor, expected_kind):
    line, value = AlarmRecorder(), getattr(SURFACE, field)
    line.run_coil(
        "A", 100, get_surface=lambda m: SURFACE._replace(**{field: value * factor ** (m / 100)})
    )
    assert line.list_active_kinds() == [expected_kind]


def test_other_product_has_its_own_surface():
    line = AlarmRecorder()
    line.run_coil("A", 20, get_surface=lambda _: SURFACE)
    line.run_coil("B", 20, get_surface=lambda _: SURFACE._replace(brightness=60), product="dull")
    assert line.changes == []


def test_acknowledged_drift_becomes_normal_at_the_next_coil():
    line, dull = AlarmRecorder(), SURFACE._replace(brightness=60)
    line.run_coil("A", 40, get_surface=lambda metre: SURFACE if metre < 20 else dull)
    line.tracker.apply_event(AlarmsAcknowledged([line.changes[0].key]))
    line.run_coil("B", 20, get_surface=lambda _: dull)
    assert [bool(alarm.cleared_at) for alarm in line.changes] == [False, True]
