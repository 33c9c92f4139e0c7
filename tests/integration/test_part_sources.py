"""A cell's sources of frames: files and cameras."""

from contextlib import closing

import pytest
from support.common import save_image
from support.parts import (
    make_part_pixels,
    make_part_png,
    part_store,  # noqa: F401
    start_cell,
)
from support.servers import wait_until
from support.sources import find_genicam_producer

from millsight.core.errors import SourceError
from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.sources import camera
from millsight.part_inspection.sources.camera import CameraSource
from millsight.part_inspection.sources.files import NewFileSource
from millsight.part_inspection.triggers import Trigger

# ruff: noqa: F811


def request_frame(source, timeout=60):
    trigger = Trigger("python", "part")
    return source.request_frame(trigger, trigger.arrival_time + timeout)


def test_camera_source_start_timeout_raises(monkeypatch):
    monkeypatch.setattr(camera, "START_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(camera, "_STOP_TIMEOUT_SECONDS", 0)
    with pytest.raises(SourceError, match="did not start within 0 s"):
        CameraSource(ViewConfig(source=find_genicam_producer(), serial="0"), bool)


def test_named_file_is_matched_by_part_id(part_store, starter, tmp_path):
    save_image(make_part_pixels(), tmp_path / "frames" / "A.png")
    save_image(make_part_pixels(has_hole=True), tmp_path / "frames" / "B.png")
    save_image(make_part_pixels(), tmp_path / "C.png")
    view = {"source": str(tmp_path / "frames"), "file": "{part}.png"}
    with start_cell(part_store, starter, view=[view]) as cell:
        codes = [cell.inspect(part).code for part in ("B", "A", "../C")]
    assert codes == ["defect", "ok", "invalid_trigger"]


def test_named_file_older_than_max_age_is_stale(part_store, starter, tmp_path):
    save_image(make_part_pixels(), tmp_path / "A.png")
    view = {"source": str(tmp_path), "file": "{part}.png", "max_age_ms": 0}
    with start_cell(part_store, starter, deadline_ms=400, view=[view]) as cell:
        assert cell.inspect("B").code == "missing_view"
        assert cell.inspect("A").code == "stale_frame"


def test_new_file_source_waits_for_complete_file_and_ignores_existing(tmp_path):
    existing = save_image(make_part_pixels(), tmp_path / "0.png")
    with closing(NewFileSource(ViewConfig(source=str(tmp_path)), bool)) as source:
        for content in (make_part_png(), make_part_png()):  # The second overwrites the first.
            request = request_frame(source)
            with (tmp_path / "1.png").open("wb", buffering=0) as file:
                file.write(content[:500])
                wait_until(lambda request=request: request.failure.code == "unreadable")
                file.write(content[500:])
            assert request.wait_for_frame().content == content != existing.read_bytes()


def test_new_file_source_recovers_after_directory_is_recreated(tmp_path):
    (directory := tmp_path / "frames").mkdir()
    with closing(NewFileSource(ViewConfig(source=str(directory)), bool)) as source:
        directory.rmdir()
        assert "cannot be watched" in wait_until(source.get_problem)
        directory.mkdir()
        wait_until(lambda: not source.get_problem())
        request = request_frame(source)
        save_image(make_part_pixels(), directory / "1.png")
        assert request.wait_for_frame()


def test_camera_sources_share_one_producer():
    def open_camera(serial, width):
        features = {"Width": width, "PixelFormat": "Mono8"}
        config = ViewConfig(source=find_genicam_producer(), serial=serial, features=features)
        return closing(CameraSource(config, bool))

    with open_camera("0", 200) as first, open_camera("1", 240) as second:
        frames = [request_frame(source).wait_for_frame() for source in (first, second)]
    assert [frame.array.shape[:2] for frame in frames] == [(400, 200), (400, 240)]
