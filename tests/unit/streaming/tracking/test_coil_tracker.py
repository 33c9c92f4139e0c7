import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.core.coils import CoilHold, HoldCode
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import ReasonCode
from millsight.streaming.checkpoint import LineCheckpoint
from millsight.streaming.config import LineConfig
from millsight.streaming.events import (
    AllResultsReceived,
    CoilIdReceived,
    CoilIdSourceChanged,
    HoldRequested,
    ResultReceived,
    SourceEnded,
)
from millsight.streaming.messages import DefectFragment, InspectionGap, WindowResult
from millsight.streaming.tracking.coil_tracker import CoilTracker

START_TIME = 1_700_000_000
SIGNAL_COILS = {"begin": "signal", "id_file": "unused"}
ENCODER = {"pulses_per_m": 1000}
LOST_ID_HOLD = CoilHold(HoldCode.COIL_ID_LOST, "a coil id may have been lost")


class TrackerDriver:
    """Frames have 100 rows of 1 mm, and arrive every 0.1 s from START_TIME."""

    def __init__(self, live=True, **settings):
        self.config, self.live = LineConfig(pixel_mm=1, **settings), live
        self.frame_count = 0
        checkpoint = LineCheckpoint(fingerprint="", settings_json="")
        self.tracker = CoilTracker(self.config, checkpoint, "strip", live)

    def apply(self, *events):
        for event in events:
            self.tracker.apply_event(event)

    def add_frames(self, count, camera_name="camera", edges=(0, 400), **fields):
        for _ in range(count):
            self.frame_count += 1
            timestamp = START_TIME + self.frame_count / 10
            result = WindowResult(100, timestamp, [(timestamp, 0)], edges=edges, **fields)
            result.model_id = "model"
            self.apply(ResultReceived(camera_name, result))

    def resume(self):
        """Stop, and continue from the serialised checkpoint. Return the writes of the stop."""
        self.tracker.stop(resumable=True)
        writes = self.tracker.drain_writes()
        checkpoint = LineCheckpoint.model_validate_json(writes.checkpoint_json)
        self.tracker = CoilTracker(self.config, checkpoint, "strip", self.live)
        return writes

    def finish(self, interrupted=False):
        """End all sources, and return the coils' updates."""
        self.apply(AllResultsReceived())
        self.apply(*(SourceEnded(camera.name, interrupted) for camera in self.config.camera))
        self.tracker.stop(resumable=False)
        return self.tracker.drain_writes().coils


def start_signalled_line(ahead_m=0, **settings):
    line = TrackerDriver(coils=SIGNAL_COILS | {"signal_ahead_m": ahead_m}, **settings)
    line.apply(CoilIdReceived("first", START_TIME - 1))
    return line


def make_fragment(box, edges=(0, 400)):
    return DefectFragment("pit", 0.9, 2, False, box, edges)


def list_states(updates):
    return [update.summary.state for update in updates]


def list_hold_codes(update):
    return [hold["code"] for hold in update.summary.details.get("holds", ())]


@given(
    rows=st.sets(st.integers(101, 2500), min_size=1, max_size=5).map(sorted),
    ahead_rows=st.sampled_from([0, 450]),
    settings=st.sampled_from([{"encoder": ENCODER}, {"speed_m_per_min": 60}]),
)
def test_tracker_ids_before_backlog_places_each_boundary_at_arrival(rows, ahead_rows, settings):
    line = start_signalled_line(ahead_rows / 1000, **settings)
    line.apply(*(CoilIdReceived(str(row), START_TIME + row / 1000) for row in rows))
    line.add_frames(30)
    coils = [update.summary for update in line.finish()]
    bounds = [0, *(row + ahead_rows for row in rows), 3000]
    assert [coil.name for coil in coils] == ["first", *map(str, rows)]
    expected_lengths = [(end - start) / 1000 for start, end in itertools.pairwise(bounds)]
    assert [coil.length for coil in coils] == expected_lengths
    assert [coil.state for coil in coils] == ["interrupted", *["finished"] * len(rows)]


@pytest.mark.parametrize("cause", ["flag", "late", "overload"])
def test_tracker_uncertain_boundary_interrupts_both_coils(cause):
    line = start_signalled_line(encoder=ENCODER)
    coil_id = CoilIdReceived("B", START_TIME + 1.05, uncertain=cause == "flag")
    line.apply(CoilIdReceived("A", START_TIME + 0.5))
    if cause != "late":
        line.apply(coil_id)
    line.add_frames(10)
    if cause == "overload":
        gap = InspectionGap.from_code(AlarmKind.OVERLOAD, ReasonCode.OVERLOAD, (0, 100))
        line.apply(ResultReceived("camera", WindowResult(100, START_TIME + 1.09, gaps=[gap])))
    line.add_frames(5)
    if cause == "late":
        line.apply(coil_id)
    line.apply(CoilIdReceived("C", START_TIME + 2))
    line.add_frames(10)
    updates = line.finish()[1:]
    assert list_states(updates) == ["interrupted", "interrupted", "finished"]
    codes = [[span.code for span in update.spans.values()] for update in updates]
    assert [entry.count(ReasonCode.UNCERTAIN_BOUNDARY) for entry in codes] == [1, 1, 0]


def test_tracker_two_ids_at_one_position_keeps_both():
    line = start_signalled_line(encoder=ENCODER)
    line.apply(*(CoilIdReceived(name, START_TIME + 0.5) for name in "AB"))
    line.add_frames(10)
    coils = [update.summary for update in line.finish()[1:]]
    assert [(coil.name, coil.length, coil.state) for coil in coils] == [
        ("A", 0.001, "interrupted"),
        ("B", 0.499, "interrupted"),
    ]


def test_tracker_hold_after_pending_id_holds_only_that_coil():
    line = start_signalled_line(encoder=ENCODER)
    line.apply(CoilIdReceived("A", START_TIME + 0.5), HoldRequested(LOST_ID_HOLD))
    line.apply(CoilIdReceived("B", START_TIME + 0.8))
    line.add_frames(10)
    assert list(map(list_hold_codes, line.finish())) == [[], ["coil-id-lost"], []]


@pytest.mark.parametrize(
    "event", [HoldRequested(LOST_ID_HOLD), CoilIdSourceChanged("the broker cannot be reached")]
)
def test_tracker_resumed_after_lost_id_keeps_hold(event):
    line = start_signalled_line(live=False)
    line.apply(CoilIdReceived("A", START_TIME + 0.25))
    line.add_frames(5)
    line.apply(event)
    assert list_hold_codes(line.resume().coils[-1]) == ["coil-id-lost"]
    line.resume()
    line.apply(CoilIdReceived("A", START_TIME + 0.55))
    line.add_frames(5)
    (update,) = line.finish()
    assert (update.summary.state, list_hold_codes(update)) == ("finished", ["coil-id-lost"])


def test_tracker_resumed_after_uncertain_id_keeps_coil_interrupted():
    line = start_signalled_line(live=False)
    line.apply(CoilIdReceived("A", START_TIME + 0.25, uncertain=True))
    line.add_frames(5)
    line.resume()
    line.add_frames(5)
    assert list_states(line.finish()) == ["interrupted"]


def test_tracker_id_source_recovers_without_loss_adds_no_hold():
    line = start_signalled_line()
    line.add_frames(2)
    line.apply(CoilIdSourceChanged("the file is missing"), CoilIdSourceChanged(None))
    assert list(map(list_hold_codes, line.finish())) == [[]]


def test_tracker_interrupted_source_interrupts_only_incomplete_coil():
    line = TrackerDriver(coils={"begin": "length", "length_m": 0.5})
    line.add_frames(7)
    assert list_states(line.finish(interrupted=True)) == ["finished", "interrupted"]


def test_tracker_stop_of_live_line_interrupts_only_incomplete_coil():
    line = TrackerDriver(coils={"begin": "length", "length_m": 0.5})
    line.add_frames(7)
    line.tracker.stop(resumable=False)
    assert list_states(line.tracker.drain_writes().coils) == ["finished", "interrupted"]


def test_tracker_gap_of_unknown_length_interrupts_coil():
    line = TrackerDriver()
    line.add_frames(1, gaps=[InspectionGap(AlarmKind.CAMERA, "lost", (0, 1), length_known=False)])
    assert list_states(line.finish()) == ["interrupted"]


def test_tracker_adjacent_gaps_become_one_span():
    line = TrackerDriver()
    line.add_frames(1)
    line.add_frames(3, gaps=[InspectionGap(AlarmKind.LAMP, "dark", (0, 100))])
    (update,) = line.finish()
    assert [span.along for span in update.spans.values()] == [(0.1, 0.4)]
    assert update.summary.coverage == 0.25


def test_tracker_defect_across_coil_boundary_is_split():
    line = TrackerDriver(coils={"begin": "length", "length_m": 0.15})
    line.add_frames(1)
    line.add_frames(1, fragments=[make_fragment((10, 30, 30, 70))])
    boxes = [[record.defect.box for record in update.new_defects] for update in line.finish()]
    assert boxes == [[(10, 130, 30, 150)], [(10, 0, 30, 20)]]


def test_tracker_resumed_within_defect_reports_it_once():
    line = TrackerDriver(live=False)
    line.add_frames(1, fragments=[make_fragment((10, 60, 30, 100))])
    assert not line.resume().coils[0].new_defects
    line.add_frames(1, fragments=[make_fragment((10, 0, 30, 40))])
    (record,) = line.finish()[0].new_defects
    assert record.defect.box == (10, 60, 30, 140)


def test_tracker_mirrored_camera_measures_from_other_edge():
    line = TrackerDriver(camera=[{"mirrored": True}])
    line.add_frames(1, edges=(50, 350), fragments=[make_fragment((60, 30, 80, 70), (50, 350))])
    (record,) = line.finish()[0].new_defects
    assert (record.defect.across, record.defect.strip_width) == ((270, 290), 300)


def test_tracker_camera_that_ends_early_leaves_uninspected_tail():
    line = TrackerDriver(camera=[{"name": "a"}, {"name": "b", "face": "bottom"}])
    line.add_frames(6, "a")
    line.add_frames(4, "b")
    (span,) = line.finish()[0].derived_spans
    assert (span.face, span.along, span.code) == ("bottom", (0.4, 0.6), ReasonCode.FRAMES_MISSING)


def test_tracker_strip_between_cameras_is_uninspected():
    line = TrackerDriver(camera=[{"name": "a"}, {"name": "b", "across_mm": 450}])
    line.add_frames(1, "a")
    line.add_frames(1, "b")
    (span,) = line.finish()[0].spans.values()
    assert (span.across, span.code) == ((400, 450), ReasonCode.BETWEEN_CAMERAS)


def test_tracker_narrower_part_of_coil_is_uninspected():
    line = TrackerDriver()
    line.add_frames(3)
    line.add_frames(2, edges=(40, 400))
    (span,) = line.finish()[0].derived_spans
    assert (span.along, span.code) == ((0.3, 0.5), ReasonCode.NARROW_STRIP)


def test_drain_writes_without_new_events_has_no_coils():
    line = TrackerDriver()
    line.add_frames(1)
    assert [len(line.tracker.drain_writes().coils) for _ in range(2)] == [1, 0]
