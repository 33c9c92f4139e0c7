"""Which line, coil and model a result belongs to."""

import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest
from support.line import make_frames, make_strip_with_holes, read_table_rows, run_line, start_line
from support.servers import wait_until

from millsight import MillsightError
from millsight.store.coils import load_coil
from millsight.store.database import Store
from millsight.store.models import add_promotion, register_model
from millsight.store.overrides import override_grade
from millsight.store.schema import line as tables
from millsight.streaming.coil_ids import CoilIdQueue


@pytest.fixture
def send_coil_id(tmp_path, monkeypatch):
    """Return a function that writes `id.txt`, and returns once the line has timestamped the id."""
    payloads, put = [], CoilIdQueue.put

    def record_put(queue, payload, *arguments, **options):
        put(queue, payload, *arguments, **options)
        payloads.append(payload)

    def write_id(content):
        (tmp_path / "id.txt").write_bytes(content)
        wait_until(lambda: content in payloads)

    monkeypatch.setattr(CoilIdQueue, "put", record_put)
    return write_id


def test_coil_ids_during_store_lock_keep_their_boundaries(
    starter, send_coil_id, tmp_path, monkeypatch
):
    id_path, store = tmp_path / "id.txt", Store(tmp_path / "store.db")
    frames = iter([make_strip_with_holes(600, seed=seed) for seed in range(1, 4)])
    id_path.write_text("A")
    blocked_writers, write = [], Store.write

    @contextmanager
    def track_write(store):
        blocked_writers.append(store)
        with write(store) as connection:
            blocked_writers.pop()
            yield connection

    monkeypatch.setattr(Store, "write", track_write)

    def generate_frames():
        yield make_strip_with_holes(1200)
        wait_until(lambda: read_table_rows(store, tables.coils))
        with closing(sqlite3.connect(store.name)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            wait_until(lambda: blocked_writers)
            for name in (b"B", b"C", b"D"):
                send_coil_id(name)
                yield next(frames)

    coils = {"begin": "signal", "id_file": str(id_path)}
    summary = run_line(generate_frames(), tmp_path, starter, live=True, coils=coils)
    lengths = [(coil.name, coil.length) for coil in summary.coils]
    assert lengths == [("A", 1200), ("B", 600), ("C", 600), ("D", 600)]
    assert [coil.grade for coil in summary.coils[1:3]] == ["release"] * 2


def test_deleted_id_file_raises_alarm_and_holds_both_coils(starter, send_coil_id, tmp_path):
    id_path, store = tmp_path / "id.txt", Store(tmp_path / "store.db")
    frames = iter([make_strip_with_holes(600, seed=seed) for seed in range(1, 6)])
    id_path.write_text("A")

    def generate_frames():
        yield next(frames)
        for content in (b"B", b"C", b"\xdc-4", "Ü-5".encode("utf-16")):
            if content == b"C":
                id_path.unlink()
                wait_until(lambda: read_table_rows(store, tables.alarms))
            send_coil_id(content)
            yield next(frames)

    coils = {"begin": "signal", "id_file": str(id_path)}
    summary = run_line(generate_frames(), tmp_path, starter, coils=coils)
    assert [(coil.name, coil.grade) for coil in summary.coils[1:]] == [
        ("B", "hold"),
        ("C", "hold"),
        ("\\xdc-4", "hold"),
        ("Ü-5", "release"),
    ]
    missing, garbled = [alarm.message for alarm in read_table_rows(store, tables.alarms)]
    assert "id.txt" in missing and "not text in UTF-8" in garbled


def test_line_with_name_of_running_line_is_refused(starter, tmp_path):
    store, frames_directory = Store(tmp_path / "store.db"), tmp_path / "frames"
    frames_directory.mkdir()
    with start_line(frames_directory, tmp_path, starter, wait_seconds=60):
        wait_until(lambda: read_table_rows(store, tables.lines))
        with pytest.raises(MillsightError, match="'line' is already running"):
            run_line([], tmp_path / "second", starter, store={"url": store.name})


def test_second_coil_of_same_name_keeps_first_coils_files(starter, tmp_path):
    first = run_line([make_strip_with_holes(400, [(200, 200)])], tmp_path, starter)
    second = run_line(
        [make_strip_with_holes(400)], tmp_path, starter, store={"url": str(tmp_path / "other.db")}
    )
    assert first.coils[0].name == second.coils[0].name
    records = [json.loads((s.folders[0] / "coil.json").read_text()) for s in (first, second)]
    assert [record["grade"] for record in records] == ["hold", "release"]


@pytest.mark.parametrize(
    ("source", "model", "expected_rules"),
    [("arrays", None, ["starter-model"]), ("arrays", "starter", []), ("simulator", None, [])],
)
def test_starter_holds_real_coil_unless_named(source, model, expected_rules, tmp_path):
    simulator = {"width": 512, "frames": 1, "defects_per_megapixel": 0, "roll_pitch_rows": None}
    source = [make_strip_with_holes(400)] if source == "arrays" else source
    (coil,) = run_line(source, tmp_path, model, simulator=simulator).coils
    assert [reason.rule for reason in coil.grading.reasons] == expected_rules
    assert coil.grade == ("hold" if expected_rules else "release")


def test_promotion_does_not_replace_named_model(starter, tmp_path, monkeypatch):
    store, changes = Store(tmp_path / "store.db"), []
    monkeypatch.setattr(
        "millsight.streaming.workers.supervisor.CameraSupervisor.change_model", changes.append
    )

    def generate_frames():
        yield make_strip_with_holes(400)
        with store.write() as connection:
            register_model(connection, replace(starter.bundle, id="other"))
            add_promotion(connection, "other")
        due = tables.get_utc_now() + timedelta(seconds=0.1)
        wait_until(
            lambda: [row for row in read_table_rows(store, tables.lines) if row.updated > due]
        )

    run_line(generate_frames(), tmp_path, starter)
    assert changes == []


def test_override_while_line_runs_rewrites_coil_files(starter, tmp_path):
    release_source = threading.Event()

    def generate_frames():
        yield from make_frames(2048)
        release_source.wait(60)

    def read_grade():
        paths = sorted((tmp_path / "out").glob("*/coil.json"), key=lambda path: path.parent.name)
        return paths and json.loads(paths[0].read_text())["grade"]

    settings = {"pixel_mm": 1.0, "coils": {"begin": "length", "length_m": 0.5}}
    with start_line(generate_frames(), tmp_path, starter, **settings):
        try:
            wait_until(read_grade)
            assert read_grade() == "release"
            with Store(tmp_path / "store.db") as store, store.write() as connection:
                override_grade(connection, load_coil(connection, 1), "reject", "editor", "a dent")
            wait_until(lambda: read_grade() == "reject")
        finally:
            release_source.set()
