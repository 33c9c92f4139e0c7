import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.common import save_image, write_text_file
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
from support.servers import wait_until

from millsight.core.output import open_output_directory
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.runtime.bundle import stage_bundle
from millsight.runtime.screen.tile_selector import TileSelector
from millsight.store.database import Store
from millsight.store.models import add_promotion, register_model
from millsight.store.schema import line as tables
from millsight.streaming.coil_ids import CoilIdQueue

BY_DIRECTORY = {"begin": "folder"}


@pytest.mark.parametrize("rows", [37, 1500])
def test_line_defect_across_frames_and_windows_is_reported_once(rows, starter, tmp_path):
    holes = [(100, 300), (300, 985), (120, 1024), (200, 1968)]
    coil = run_line(
        split_into_frames(make_strip_with_holes(2200, holes), rows), tmp_path, starter
    ).coils[0]
    assert_defects_at(coil, holes)
    assert (coil.grade, coil.length, coil.coverage) == ("hold", 2200, 1)


def test_line_long_scratch_is_one_defect(starter, tmp_path):
    pixels = make_strip_with_holes(3000)
    pixels[200:2800, 200:211] = pixels[200:2800, 200:211] * (1 - 0.3 * np.hanning(11))
    (defect,) = run_line([pixels], tmp_path, starter).coils[0].defects
    assert defect.box[1::2] == pytest.approx((200, 2800), abs=40)


def test_line_clean_strip_with_wander_is_released(starter, tmp_path):
    strip = SimulatedStrip(1024, 1024, defects_per_megapixel=0)
    coil = run_line(map(strip.render_frame, range(2)), tmp_path, starter, pixel_mm=0.5).coils[0]
    assert (coil.grade, coil.defects, coil.length) == ("release", [], 1.024)
    assert coil.width == pytest.approx(416, abs=1)


def test_line_cameras_side_by_side_and_on_both_faces_make_one_coil(starter, tmp_path):
    top = make_strip_with_holes(1200, [(450, 500), (700, 980)], width=900, margin=50, wander=0)
    bottom = make_strip_with_holes(1400, [(200, 800)], width=900, margin=50, wander=0)
    cameras = [
        {"name": "left"},
        {"name": "right", "across_mm": 215},
        {"name": "outer", "across_mm": 440},
        {"name": "under", "face": "bottom", "mirrored": True, "downstream_m": 0.1},
    ]
    views = {
        "left": top[:, :470],
        "right": top[:, 430:],
        "outer": top[:, :416] // 20,
        "under": bottom,
    }
    source = {name: split_into_frames(view) for name, view in views.items()}
    coil = run_line(source, tmp_path, starter, pixel_mm=0.5, camera=cameras).coils[0]
    assert (coil.length, coil.uninspected, coil.faces) == (0.6, [], ["top", "bottom"])
    assert_defects_at(coil, [(450, 500), (200, 600), (700, 980)])
    for defect in coil.defects:
        position = sum(defect.along) / 2, sum(defect.across) / 2, defect.strip_width
        expected = {"bottom": [(0.3, 325, 400)], "top": [(0.25, 200, 400), (0.49, 325, 400)]}
        assert any(position == pytest.approx(entry, rel=0.02) for entry in expected[defect.face])


def test_line_coils_by_length_count_rows_from_own_head(starter, tmp_path):
    coils = {"begin": "length", "length_m": 0.8, "name": "K/{number:03}"}
    pixels = make_strip_with_holes(2000, [(100, 700), (300, 900)])
    summary = run_line(split_into_frames(pixels), tmp_path, starter, pixel_mm=1, coils=coils)
    assert [(coil.name, coil.length, coil.grade) for coil in summary.coils] == [
        ("K/001", 0.8, "hold"),
        ("K/002", 0.8, "hold"),
        ("K/003", 0.4, "release"),
    ]
    assert_defects_at(summary.coils[1], [(300, 100)])
    assert summary.folders[0] == tmp_path / "out" / "K%2F001"


def write_coil_directories(source):
    write_frames(source / "A9", make_frames(512, [(100, 400)]))
    write_frames(source / "A10", make_frames(256, seed=1))
    return source


def test_line_rerun_on_coil_directories_adds_only_new_frames(starter, tmp_path):
    source = write_coil_directories(tmp_path / "frames")
    first_coils = run_line(source, tmp_path, starter, coils=BY_DIRECTORY).coils
    assert [(coil.name, coil.grade) for coil in first_coils] == [("A9", "hold"), ("A10", "release")]
    write_frames(source / "A10", make_frames(256, [(200, 100)], seed=2), start=1)
    shutil.rmtree(tmp_path / "out" / "A9")
    summary = run_line(source, tmp_path, starter, coils=BY_DIRECTORY)
    assert [coil.key for coil in summary.coils] == [coil.key for coil in first_coils]
    assert_defects_at(summary.coils[1], [(200, 356)])
    records = [json.loads((path / "coil.json").read_text()) for path in summary.folders]
    assert [record["grade"] for record in records] == ["hold", "hold"]


def test_line_rerun_on_replaced_frames_inspects_them_again(starter, tmp_path):
    source = write_coil_directories(tmp_path / "frames")
    run_line(source, tmp_path, starter, coils=BY_DIRECTORY)
    write_frames(source / "A9", make_frames(512))
    assert run_line(source, tmp_path, starter, coils=BY_DIRECTORY).coils[0].grade == "release"


@pytest.fixture
def received_ids(monkeypatch):
    """The names of the coil ids that have reached the line's queue."""
    names, put = [], CoilIdQueue.put

    def record_id(queue, payload, *arguments, **options):
        put(queue, payload, *arguments, **options)
        names.append(payload.decode("utf-8-sig", "replace").strip())

    monkeypatch.setattr(CoilIdQueue, "put", record_id)
    return names


def test_line_id_file_names_coils_and_holds_first(starter, tmp_path, received_ids):
    id_file = write_text_file(tmp_path / "coil.txt", "\ufeffA\r\n")
    store = Store(tmp_path / "store.db")

    def generate_frames():
        for name, next_name in ("AB", "BC"):
            yield make_strip_with_holes(1120 if name == "A" else 1080, seed=ord(name))
            wait_for_row(store, tables.coils, name=name)
            id_file.write_text(next_name)
            wait_until(lambda expected=next_name: expected in received_ids)
        yield make_strip_with_holes(1080)

    settings = {"begin": "signal", "id_file": str(id_file)}
    coils = run_line(generate_frames(), tmp_path, starter, coils=settings).coils
    assert [(coil.name, coil.length, coil.grade) for coil in coils] == [
        ("A", 1120, "hold"),
        ("B", 1080, "release"),
        ("C", 1080, "release"),
    ]


def test_line_resumed_after_garbled_id_keeps_hold(starter, tmp_path):
    source = write_frames(tmp_path / "frames", make_frames(256))
    id_file = tmp_path / "coil.txt"
    id_file.write_bytes(b"K\xe4")
    settings = {"begin": "signal", "id_file": str(id_file)}
    (first,) = run_line(source, tmp_path, starter, coils=settings).coils
    id_file.write_bytes(b"")
    write_frames(source, make_frames(256, seed=1), start=1)
    (coil,) = run_line(source, tmp_path, starter, coils=settings).coils
    assert (coil.key, coil.length) == (first.key, 512)
    assert "coil-id-encoding" in [reason.rule for reason in coil.grading.reasons]


def test_line_promotion_changes_model_without_gap(starter, tmp_path):
    with open_output_directory(tmp_path / "next", "train") as output:
        manifest = starter.bundle.manifest.model_copy(update={"training": {}})
        bundle = stage_bundle(output, manifest, starter.bundle.parts)
        bundle = replace(bundle, directory=output.root)
        output.commit(last="")
    store = Store(tmp_path / "store.db")

    def generate_frames():
        yield make_strip_with_holes(1200, [(200, 500)])
        wait_for_row(store, tables.defects)
        with store.write() as connection:
            register_model(connection, bundle)
            add_promotion(connection, bundle.id)
        wait_for_row(store, tables.lines, model_id=bundle.id)
        yield make_strip_with_holes(1200, [(200, 500)], seed=1)

    (coil,) = run_line(generate_frames(), tmp_path).coils
    assert (coil.length, coil.coverage) == (2400, 1)
    assert (coil.defects[0].model, coil.defects[-1].model) == (starter.id, bundle.id)


def test_line_after_last_frame_stores_status_with_preview(starter, tmp_path):
    run_line(make_frames(300), tmp_path, starter)
    (status,) = read_table_rows(tmp_path / "store.db", tables.lines)
    assert (status.state, status.position, status.picture[:2]) == ("stopped", 300, b"\xff\xd8")


def test_line_screen_that_clears_everything_raises_audit_alarm(starter, tmp_path, monkeypatch):
    pixels = make_strip_with_holes(1024, [(500, 500)], width=1024)
    counts = run_line([pixels], tmp_path, starter).coils[0].details["screening"]
    assert 0 < counts["passed"] < counts["tiles"]
    assert not counts["missed"]
    monkeypatch.setattr(TileSelector, "_select_candidate_tiles", lambda *_: np.zeros(9, bool))
    (coil,) = run_line([pixels], tmp_path, starter, screen={"audit_share": 1}).coils
    assert_defects_at(coil, [(500, 500)])
    alarms = read_table_rows(tmp_path / "store.db", tables.alarms)
    assert [alarm.kind for alarm in alarms] == ["screen"]


def test_line_growing_directory_waits_for_partial_file(starter, tmp_path, monkeypatch):
    monkeypatch.setattr("millsight.streaming.sources.directory._PARTIAL_FILE_TIMEOUT_SECONDS", 60)
    frames, source = make_frames(1024, [(200, 512)]), tmp_path / "frames"
    write_frames(source, frames[:2])
    content = save_image(frames[2], tmp_path / "complete.bmp").read_bytes()
    (source / "frame2.bmp").write_bytes(content[:5000])
    write_frames(source, frames[3:], start=3)
    store = Store(tmp_path / "store.db")
    with start_line(source, tmp_path, starter, wait_seconds=60) as future:
        wait_for_row(store, tables.coils, length=512)
        (source / "frame2.bmp").write_bytes(content)
        wait_for_row(store, tables.coils, length=1024)
    assert future.result().coils[0].state == "interrupted"
    (coil,) = run_line(source, tmp_path, starter).coils
    assert (coil.state, coil.coverage) == ("finished", 1)
    assert_defects_at(coil, [(200, 512)])


def test_line_same_frames_in_two_coil_directories_are_not_a_frozen_camera(starter, tmp_path):
    for name in "AB":
        write_frames(tmp_path / "frames" / name, make_frames(512))
    coils = run_line(tmp_path / "frames", tmp_path, starter, coils=BY_DIRECTORY).coils
    assert [coil.grade for coil in coils] == ["release", "release"]
