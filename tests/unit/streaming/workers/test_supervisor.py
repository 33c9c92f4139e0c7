"""The supervisor, with messages that the tests put in place of the workers'."""

import time

import pytest

from millsight.core.errors import SourceError
from millsight.core.line_records import AlarmKind
from millsight.streaming.config import LineConfig
from millsight.streaming.events import AlarmChanged, ResultReceived, SourceEnded
from millsight.streaming.messages import (
    CameraStart,
    ReadCursor,
    WindowResult,
    WorkerEvent,
    WorkerEventKind,
)
from millsight.streaming.sources.base import SourceSpec
from millsight.streaming.workers import watchdog
from millsight.streaming.workers.connection import WorkerConnection
from millsight.streaming.workers.supervisor import CameraSupervisor

TWO_CAMERAS = [{"name": "a"}, {"name": "b", "face": "bottom"}]
READY = WorkerEvent(WorkerEventKind.READY)
DISCONNECTED = WorkerEvent(WorkerEventKind.DISCONNECTED, "cable")


@pytest.fixture
def start_supervisor(monkeypatch):
    """Return a function that returns a started supervisor, and each camera's `put_message`."""
    senders = []
    for method in ("configure_process", "start_thread"):
        monkeypatch.setattr(
            WorkerConnection, method, lambda self, *_: senders.append(self.put_message)
        )

    def start(kind="genicam", live=True, **settings):
        config = LineConfig(pixel_mm=1, **settings)
        names = [camera.name for camera in config.camera]
        specs = [SourceSpec(kind=kind, live=live)] * len(names)
        arrays = dict.fromkeys(names, ()) if kind == "arrays" else None
        supervisor = CameraSupervisor(config, specs, arrays=arrays)
        supervisor.start(dict.fromkeys(names, CameraStart(ReadCursor(), 0, 0)), "path", "model")
        return supervisor, *senders

    return start


def make_result(row_count=100):
    return WindowResult(row_count, time.time() - 1, model_id="model")


def poll_events_of_type(supervisor, event_type):
    return [event for event in supervisor.poll_events(0) if isinstance(event, event_type)]


def test_poll_events_result_newer_than_previous_call_defers_it(start_supervisor):
    supervisor, send = start_supervisor(coils={"begin": "signal", "id_file": "unused"})
    supervisor.poll_events(0)
    send(make_result(1))
    send(WindowResult(2, time.time(), model_id="model"))
    assert [
        event.result.row_count for event in poll_events_of_type(supervisor, ResultReceived)
    ] == [1]


def test_poll_events_file_cameras_orders_results_by_position(start_supervisor):
    supervisor, send_a, send_b = start_supervisor("files", live=False, camera=TWO_CAMERAS)
    for _ in range(4):
        send_a(make_result(100))
    assert not poll_events_of_type(supervisor, ResultReceived)
    send_b(make_result(250))
    assert [event.camera_name for event in poll_events_of_type(supervisor, ResultReceived)] == list(
        "abaa"
    )


@pytest.mark.parametrize("is_stopped", [True, False])
def test_poll_events_iterator_ends_interrupts_only_after_stop(is_stopped, start_supervisor):
    supervisor, send = start_supervisor("arrays")
    send(WorkerEvent(WorkerEventKind.ENDED))
    assert not poll_events_of_type(supervisor, SourceEnded)
    assert not supervisor.is_done
    if is_stopped:
        supervisor.stop()
    assert poll_events_of_type(supervisor, SourceEnded) == [
        SourceEnded("camera", interrupted=is_stopped)
    ]
    assert supervisor.is_done


def test_poll_events_source_timeout_interrupts(start_supervisor):
    supervisor, send = start_supervisor("files", live=False)
    send(WorkerEvent(WorkerEventKind.TIMED_OUT))
    assert poll_events_of_type(supervisor, SourceEnded) == [SourceEnded("camera", interrupted=True)]


def test_poll_events_lone_encoder_camera_lost_reports_unknown_length(start_supervisor):
    supervisor, send = start_supervisor(encoder={"pulses_per_m": 1000})
    for message in (READY, make_result(), DISCONNECTED, make_result()):
        send(message)
    gaps = [
        gap
        for event in poll_events_of_type(supervisor, ResultReceived)
        for gap in event.result.gaps
    ]
    assert [gap.length_known for gap in gaps] == [False, False]


def test_poll_events_lost_camera_misses_rows_of_other_camera(start_supervisor):
    supervisor, send_a, send_b = start_supervisor(camera=TWO_CAMERAS)
    send_a(READY)
    send_b(READY)
    supervisor.poll_events(0)
    send_b(DISCONNECTED)
    send_a(make_result(1000))
    missed = [
        event.result
        for event in poll_events_of_type(supervisor, ResultReceived)
        if event.camera_name == "b"
    ]
    assert sum(result.row_count for result in missed) == 1000
    assert all(result.gaps[0].length_known for result in missed)


def test_poll_events_worker_never_starts_raises(start_supervisor, monkeypatch):
    monkeypatch.setattr(watchdog, "START_TIMEOUT_SECONDS", -1)
    supervisor, _ = start_supervisor()
    with pytest.raises(SourceError, match="camera camera did not start within"):
        supervisor.poll_events(0)


def test_poll_events_file_camera_blocks_others_raises_alarm(start_supervisor, monkeypatch):
    monkeypatch.setattr(watchdog, "_HANG_TIMEOUT_SECONDS", -1)
    supervisor, send_a, send_b = start_supervisor("files", live=False, camera=TWO_CAMERAS)
    send_b(READY)
    for message in (READY, make_result(), make_result()):
        send_a(message)
    (alarm,) = poll_events_of_type(supervisor, AlarmChanged)
    assert (alarm.kind, alarm.subject) == (AlarmKind.CAMERA, "b/stall")
