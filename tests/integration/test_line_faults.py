import logging
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.line import (
    assert_defects_at,
    make_frames,
    make_strip_with_holes,
    read_table_rows,
    run_line,
    split_into_frames,
    start_line,
    wait_for_row,
    write_frames,
)
from support.servers import PostgresServer, wait_until

from millsight import MillsightError
from millsight.core.reasons import ReasonCode
from millsight.store.database import Store, StoreError
from millsight.store.overrides import override_grade
from millsight.store.schema import line as tables
from millsight.streaming.result_writer import ResultWriter
from millsight.streaming.workers.connection import WORKER_MODULE
from millsight.streaming.workers.window_inference import WindowInspector

HOLES = [(100 + 40 * index, 300 + 700 * index) for index in range(4)]


def test_line_dropped_and_dark_frames_hold_coil(starter, tmp_path):
    frames = make_frames(2304)
    frames[2], frames[5] = None, frames[5] // 40
    coil = run_line(frames, tmp_path, starter).coils[0]
    dropped, dark = coil.uninspected
    assert (coil.grade, coil.defects, dropped.along) == ("hold", [], (512, 768))
    assert 1264 <= dark.along[0] <= 1280 and 1536 <= dark.along[1] <= 1552
    assert coil.grading.cut.end == 2304
    alarms = read_table_rows(tmp_path / "store.db", tables.alarms)
    assert {alarm.kind for alarm in alarms} == {"frames", "lamp"}


@pytest.mark.parametrize("columns", [slice(0, 300), slice(250, 500)])
def test_line_lamp_partly_out_holds_coil(columns, starter, tmp_path):
    pixels = make_strip_with_holes(2000, width=800)
    pixels[900:, columns] //= 30
    coil = run_line([pixels], tmp_path, starter).coils[0]
    assert coil.grade == "hold"
    assert any(span.along[0] <= 1120 and span.along[1] == 2000 for span in coil.uninspected)


def make_coil_frames(left, right, seed):
    """Return frames of 600 columns that show strip from `left` to `right`."""
    pixels = make_strip_with_holes(512, width=600, seed=seed)
    pixels[:, :left] //= 30
    pixels[:, right:] //= 30
    return split_into_frames(pixels)


@pytest.mark.parametrize("kind", ["line", "area"])
def test_line_one_side_dark_from_head_holds_only_those_coils(kind, starter, tmp_path):
    edges = [(40, 560), (40, 400), (40, 400), (110, 490), (150, 560), (40, 560)]
    for index, (left, right) in enumerate(edges):
        write_frames(tmp_path / "frames" / str(index), make_coil_frames(left, right, index))
    settings = {"coils": {"begin": "folder"}, "camera": [{"kind": kind}]}
    coils = run_line(tmp_path / "frames", tmp_path, starter, **settings).coils
    dark_sides = [coil.details.get("dark_sides", {}).get("top") for coil in coils]
    assert dark_sides == [None, "right", "right", None, "left", None]
    for coil, dark_side in zip(coils, dark_sides, strict=True):
        assert (coil.grade, coil.coverage) == (("hold", 0) if dark_side else ("release", 1))


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_line_one_sided_width_released_by_override_is_accepted(backend, starter, tmp_path):
    with ExitStack() as stack:
        url = str(tmp_path / "store.db")
        if backend == "postgresql":
            url = stack.enter_context(PostgresServer()).url

        def run_coil(right, index):
            frames = make_coil_frames(40, right, index)
            return run_line(frames, tmp_path / str(index), starter, store={"url": url}).coils[0]

        coils = [run_coil(right, index) for index, right in enumerate([560, 400, 400])]
        with Store(url) as store, store.write() as connection:
            override_grade(connection, coils[2], "release", "someone", "the strip is edge-guided")
        coils.append(run_coil(400, 3))
    assert [coil.grade for coil in coils] == ["release", "hold", "hold", "release"]


def test_line_overload_does_not_block_live_source(starter, tmp_path, monkeypatch):
    frame, source_ended = make_strip_with_holes(944), threading.Event()
    inspect_window = WindowInspector.inspect_window

    def inspect_after_source_ends(*arguments):
        assert source_ended.wait(30), "the source was blocked"
        return inspect_window(*arguments)

    def generate_frames():
        yield from (np.roll(frame, shift, axis=1) for shift in range(100))
        source_ended.set()

    monkeypatch.setattr(WindowInspector, "inspect_window", inspect_after_source_ends)
    (coil,) = run_line(generate_frames(), tmp_path, starter, live=True).coils
    (span,) = coil.uninspected
    assert (coil.grade, coil.length, span.along[1]) == ("hold", 94_400, 94_400)
    assert span.code is ReasonCode.OVERLOAD


def test_line_hung_worker_process_is_restarted_after_gap(tmp_path, monkeypatch):
    simulator = {"live": True, "width": 512, "frames": 10**6, "defects_per_megapixel": 0}
    settings = {"simulator": simulator, "pixel_mm": 1, "speed_m_per_min": 60}
    store = Store(tmp_path / "store.db")

    def has_camera_state(state):
        rows = read_table_rows(store, tables.lines)
        return any(row.cameras[0]["state"] == state and row.position for row in rows)

    with start_line("simulator", tmp_path, **settings) as future:
        wait_until(lambda: has_camera_state("ok"))
        children = psutil.Process().children()
        (worker,) = [process for process in children if WORKER_MODULE in process.cmdline()]
        if sys.platform == "linux":  # Commands must not be read from standard input.
            assert Path(f"/proc/{worker.pid}/fd/0").readlink() == Path("/dev/null")
        worker.suspend()
        suspended_at = time.monotonic()
        with monkeypatch.context() as patch:
            patch.setattr("millsight.streaming.workers.watchdog._HANG_TIMEOUT_SECONDS", 0.5)
            wait_until(lambda: has_camera_state("lost"))
        wait_until(lambda: has_camera_state("ok"))
        outage_seconds = time.monotonic() - suspended_at
    (coil,) = future.result().coils
    (span,) = coil.uninspected
    assert (coil.grade, span.reason) == ("hold", "the camera was lost (its process hung)")
    assert 1 < span.along[1] - span.along[0] < outage_seconds + 3
    assert span.along[1] < coil.length


def test_line_genicam_camera_runs_until_stopped(starter, tmp_path):
    producer = Path(pytest.importorskip("genicam").__file__).with_name("viky.cti")
    camera = {"serial": "2", "features": {"PixelFormat": "Mono8"}}
    store = Store(tmp_path / "store.db")
    with start_line(producer, tmp_path, starter, camera=[camera]) as future:
        wait_for_row(store, tables.coils)
    (coil,) = future.result().coils
    # The simulated camera shows a ball on white, which is no strip.
    assert (coil.state, coil.grade, coil.length % 400) == ("interrupted", "hold", 0)


def test_line_crash_of_live_source_holds_coils_on_both_sides(starter, tmp_path):
    store = Store(tmp_path / "store.db")

    def generate_frames_then_crash():
        yield make_strip_with_holes(1200, [(200, 1096)])
        wait_for_row(store, tables.coils)
        raise RuntimeError("power cut")

    with pytest.raises(MillsightError, match="power cut"):
        run_line(generate_frames_then_crash(), tmp_path, starter, live=True)
    summary = run_line([make_strip_with_holes(500)], tmp_path, starter, live=True)
    assert [(coil.state, coil.grade) for coil in summary.coils] == [("interrupted", "hold")] * 2
    assert_defects_at(summary.coils[0], [(200, 1096)])
    assert len(set(summary.folders)) == 2


def test_line_database_outage_loses_no_result(starter, tmp_path, caplog):
    frames = make_frames(2560, HOLES)
    caplog.set_level(logging.INFO, "millsight")
    with PostgresServer() as server, Store(server.url) as store:

        def generate_frames():
            yield from frames[:5]
            wait_for_row(store, tables.defects)
            server.stop()
            yield from frames[5:]
            wait_until(lambda: "the store is unavailable" in caplog.messages)
            server.start()

        settings = {"url": server.url}
        (coil,) = run_line(generate_frames(), tmp_path, starter, live=True, store=settings).coils
        assert_defects_at(coil, HOLES)
        assert coil.coverage == 1
        assert [alarm.kind for alarm in read_table_rows(store, tables.alarms)] == ["store"]
        assert len(read_table_rows(store, tables.crops)) == len(coil.defects)


def test_line_lost_commit_acknowledgement_stores_defects_once(starter, tmp_path, monkeypatch):
    commit_writes, failed_writes = ResultWriter.commit_writes, []

    def commit_then_fail_once(writer, writes, status):
        commit_writes(writer, writes, status)
        if any(update.new_defects for update in writes.coils) and not failed_writes:
            failed_writes.append(writes)
            writer._sequence -= 1
            raise StoreError("the connection was lost")

    monkeypatch.setattr(ResultWriter, "commit_writes", commit_then_fail_once)
    (coil,) = run_line(make_frames(1500, HOLES[:2]), tmp_path, starter).coils
    assert_defects_at(coil, HOLES[:2])
    assert failed_writes


@pytest.mark.parametrize("kind", ["line", "area"])
def test_line_frozen_camera_holds_coil_without_repeating_defects(kind, starter, tmp_path):
    frames = make_frames(1024, [(200, 380)])
    frames[2:2] = [frames[1]] * 4
    coil = run_line(frames, tmp_path, starter, camera=[{"kind": kind}]).coils[0]
    assert [(span.along, span.reason) for span in coil.uninspected] == [
        ((512, 1536), "the camera repeated an earlier frame")
    ]
    assert_defects_at(coil, [(200, 380)])


def test_line_pause_in_growing_directory_interrupts_coil(starter, tmp_path):
    frames, store = make_frames(1024), Store(tmp_path / "store.db")
    (source := tmp_path / "frames").mkdir()
    with start_line(source, tmp_path, starter, wait_seconds=1) as future:
        wait_for_row(store, tables.lines)
        write_frames(source, frames[:2])
        (coil,) = future.result().coils
    assert (coil.state, coil.grade, coil.length) == ("interrupted", "hold", 512)
    (coil,) = run_line(write_frames(source, frames[2:], start=2), tmp_path, starter).coils
    assert (coil.state, coil.grade, coil.length) == ("finished", "release", 1024)
