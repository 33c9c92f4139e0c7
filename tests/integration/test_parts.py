"""A cell that is triggered from Python: its verdicts and its store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pytest
from support.parts import (
    HOLE_BOX,
    make_part_pixels,
    make_part_png,
    part_store,  # noqa: F401
    read_parts,
    start_cell,
)
from support.servers import PostgresServer, wait_until
from support.station import make_no_detection_bundle

from millsight.core.errors import ConfigError
from millsight.part_inspection.config import PartsConfig, ViewConfig
from millsight.part_inspection.inspector import PartInspector
from millsight.part_inspection.retention import prune_parts
from millsight.part_inspection.roi import RegionOfInterest
from millsight.part_inspection.sources.attached import AttachedSource
from millsight.part_inspection.sources.base import PartFrame
from millsight.part_inspection.views import FrameHistory, ViewInspector
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.runtime.metal.detail import measure_detail
from millsight.store.database import Store
from millsight.store.filters import PageRequest
from millsight.store.images import ImageFilter, list_images
from millsight.store.models import add_promotion, register_model
from millsight.store.parts import PartFilter, count_parts, delete_parts_before

# ruff: noqa: F811


@pytest.fixture(scope="module")
def cell(part_store, starter):
    with start_cell(part_store, starter, view=[{"name": "top"}, {"name": "side"}]) as cell:
        yield cell


@pytest.fixture
def blocked_inference(monkeypatch):
    """Inference sets `started`, and waits until the event is set."""
    release, inspect_frame = threading.Event(), ViewInspector.inspect_frame
    release.started = threading.Event()

    def inspect_after_release(*arguments):
        release.started.set()
        release.wait()
        return inspect_frame(*arguments)

    monkeypatch.setattr(ViewInspector, "inspect_frame", inspect_after_release)
    yield release
    release.set()


def make_views(**images):
    return {"top": make_part_pixels(), "side": make_part_png()} | images


def find_row(store, cell, result):
    return next((row for row in read_parts(store, cell) if row["key"] == result.id), None)


def list_parts_with_files(store, cell):
    rows = read_parts(store, cell)
    with store.read() as connection:
        images = list_images(connection, PageRequest(1000), ImageFilter())
    image_ids = {image["id"] for image in images if image["has_file"]}
    return [row["part"] for row in rows if row["views"][0]["picture"] in image_ids]


def test_clean_part_is_stored_before_it_passes(cell, part_store):
    result = cell.inspect("clean", make_views())
    assert result.passed
    assert find_row(part_store, cell, result)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("image", "code"),
    [
        (make_part_pixels(has_hole=True), "defect"),
        (make_part_pixels() // 50, "review"),
        (make_part_png()[:500], "unreadable"),
        (np.zeros(5, np.uint8), "unreadable"),
        (np.zeros((0, 0), np.uint8), "unreadable"),
        ("no-such-file.png", "invalid_trigger"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_failed_view_rejects_part(cell, part_store, image, code):
    result = cell.inspect("faulty", make_views(side=image))
    assert (result.verdict, result.code) == ("reject", code)
    assert wait_until(lambda: find_row(part_store, cell, result))["code"] == code


def test_missing_view_rejects_part(cell):
    result = cell.inspect("half", {"top": make_part_pixels()})
    assert [view.code for view in result.views] == ["ok", "missing_view"]
    assert not result.passed


def test_image_for_unknown_view_rejects_part(cell):
    assert cell.inspect("extra", make_views(back=make_part_pixels())).code == "invalid_trigger"


def test_repeated_frame_rejects_part_across_restart(part_store, starter):
    pixels = make_part_pixels()
    with start_cell(part_store, starter) as cell:
        assert [cell.inspect(part, pixels).code for part in "AB"] == ["ok", "repeated_frame"]
    with start_cell(part_store, starter, name=cell.name) as cell:
        assert cell.inspect("C", pixels).code == "repeated_frame"


def test_duplicate_trigger_gets_same_result_and_is_counted_once(cell):
    views, passed_count = make_views(), cell.get_status().passed_count
    first, second = (cell.inspect("twice", views, sequence=1) for _ in range(2))
    assert (second.id, second.passed, second.duplicate) == (first.id, True, True)
    assert cell.get_status().passed_count == passed_count + 1


def test_duplicate_trigger_with_other_image_is_rejected(cell):
    results = [cell.inspect("reused", make_views(), sequence=1) for _ in range(2)]
    assert [result.code for result in results] == ["ok", "duplicate_trigger"]


def test_duplicate_trigger_after_deadline_is_rejected(part_store, starter, tmp_path):
    with start_cell(part_store, starter, deadline_ms=20, view=[{"source": str(tmp_path)}]) as cell:
        codes = [cell.inspect("late", sequence=1).code for _ in range(2)]
    assert codes == ["missing_view", "duplicate_trigger"]


def test_rejected_duplicate_trigger_claims_its_frame(cell, monkeypatch):
    """After a counter's reset it is another part, whose frame must not go to the next."""
    cell.inspect("reset", make_views(), sequence=1)
    parts = []
    monkeypatch.setattr(AttachedSource, "request_frame", lambda _, t, __: parts.append(t.part))
    assert cell.inspect("reset", make_views(), sequence=1).code == "duplicate_trigger"
    assert parts == ["reset", "reset"]


def test_pass_that_waits_past_deadline_to_be_answered_is_rejected(cell, monkeypatch):
    answer_part = PartInspector._answer_part

    def answer_late(inspector, part, trigger, *arguments):
        late_trigger = replace(trigger, arrival_time=trigger.arrival_time - 60)
        answer_part(inspector, part, late_trigger, *arguments)

    monkeypatch.setattr(PartInspector, "_answer_part", answer_late)
    assert cell.inspect("slow", make_views()).code == "timeout"


def test_overlapping_triggers_each_get_own_verdict(cell):
    def inspect_part(index):
        return cell.inspect(f"P{index}", make_views(top=make_part_pixels(has_hole=index % 2)))

    with ThreadPoolExecutor(6) as executor:
        results = list(executor.map(inspect_part, range(6)))
    assert [result.code for result in results] == ["ok", "defect"] * 3


def test_blocked_inference_rejects_at_deadline(part_store, starter, blocked_inference):
    with start_cell(part_store, starter, deadline_ms=20) as cell:
        assert cell.inspect("slow", make_part_pixels()).code == "timeout"


def test_trigger_beyond_pending_limit_is_rejected(cell, blocked_inference, monkeypatch):
    monkeypatch.setattr("millsight.part_inspection.inspector.MAX_PENDING_PARTS", 1)
    with ThreadPoolExecutor(1) as executor:
        first = executor.submit(cell.inspect, "first", make_views())
        blocked_inference.started.wait()
        second = cell.inspect("second", make_views())
        blocked_inference.set()
    assert (first.result().code, second.code) == ("ok", "overload")


def test_exception_in_model_rejects_part(cell, monkeypatch):
    monkeypatch.setattr(ViewInspector, "inspect_frame", lambda *_: 1 / 0)
    assert cell.inspect("crash", make_views()).code == "internal_error"


def test_closed_cell_rejects_part(part_store, starter):
    with start_cell(part_store, starter) as cell:
        pass
    assert cell.inspect("after", make_part_pixels()).code == "stopped"


def test_roi_reports_only_defects_inside_in_frame_pixels(part_store, starter):
    x0, y0, x1, y1 = HOLE_BOX
    square = [[4, 2], [200, 2], [200, 200], [4, 200]]
    hole = [[x0 - 3, y0 - 3], [x1 + 3, y0 - 3], [x1 + 3, y1 + 3], [x0 - 3, y1 + 3]]
    views = [{"name": "top", "roi": square}, {"name": "side", "roi": square, "exclude": [hole]}]
    with start_cell(part_store, starter, view=views) as cell:
        pixels = make_part_pixels(has_hole=True)
        top, side = cell.inspect("A", {"top": pixels, "side": pixels}).views
    assert (top.code, side.code) == ("defect", "ok")
    left, upper, right, lower = top.defects[0].box
    assert (left + right, upper + lower) == pytest.approx((x0 + x1, y0 + y1), abs=4)


def test_roi_defect_missed_in_filled_image_rejects_part(starter, monkeypatch):
    monkeypatch.setattr(RegionOfInterest, "extract_pixels", lambda *_: make_part_pixels()[2:, 4:])
    inspector = ViewInspector(ViewConfig(roi=[[4, 2], [200, 2], [200, 200], [4, 200]]), starter)
    frame = PartFrame(make_part_pixels(has_hole=True))
    result = inspector.inspect_frame(frame, "A", FrameHistory(0, [])).result
    assert result.code == "defect"
    assert result.defects[0].box == pytest.approx(starter.inspect(frame.array).defects[0].box)


def test_roi_with_dark_side_or_small_frame_rejects_part(part_store, starter):
    pixels = make_part_pixels()
    pixels[:, :40] = 2  # On a strip, this would be background.
    roi = [[0, 0], [200, 0], [200, 200], [0, 200]]
    with start_cell(part_store, starter, view=[{"roi": roi}]) as cell:
        assert not cell.inspect("shifted", pixels).passed
        assert cell.inspect("small", make_part_pixels()[:150]).code == "wrong_size"


def test_roi_with_slanted_edges_rejects_blurred_frame(starter):
    """At this limit, the sheared fill would hide the blur."""
    pixels = cv2.GaussianBlur(make_part_pixels(), (0, 0), 2)
    view = ViewConfig(roi=[[100, 0], [200, 100], [100, 200], [0, 100]])
    filled = RegionOfInterest(view.roi).extract_pixels(pixels)
    true_detail, filled_detail = (measure_detail(image, 9, 0).overall for image in (pixels, filled))
    assert true_detail < filled_detail
    limits = SurfaceLimits(min_detail=(true_detail + filled_detail) / 2)
    inspector = ViewInspector(view, starter.with_options(metal=MetalConfig(limits=limits)))
    record = inspector.inspect_frame(PartFrame(pixels), "A", FrameHistory(0, [])).image.record
    assert ((0, 0, 200, 200), "blurred") in [(area.box, area.code) for area in record.uninspected]


@pytest.mark.parametrize("roi", [None, [[100, 0], [200, 100], [100, 200], [0, 100]]])
def test_stuck_rows_reject_part(starter, roi):
    pixels = make_part_pixels()
    pixels[40:52] = pixels[40]
    inspector = ViewInspector(ViewConfig(roi=roi), starter)
    result = inspector.inspect_frame(PartFrame(pixels), "A", FrameHistory(0, [])).result
    assert (result.code, result.reason) == ("review", "the camera repeated one row")


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(("capacity", "expected"), [(9, "repeated_frame"), (0, "ok")])
def test_partly_stale_frame_rejects_part(starter, gain, capacity, expected):
    inspector, history = ViewInspector(ViewConfig(), starter), FrameHistory(capacity, [])
    frames = [PartFrame(make_part_pixels() * gain) for _ in range(3)]
    frames[2].array[150:162] = frames[0].array[150:162]
    codes = [inspector.inspect_frame(frame, "A", history).result.code for frame in frames]
    assert codes == ["ok", "ok", expected]


def test_underexposed_16_bit_frame_keeps_depth_of_earlier_parts(starter):
    inspector, history = ViewInspector(ViewConfig(), starter), FrameHistory(0, [])
    frames = [PartFrame(make_part_pixels() * np.uint16(gain)) for gain in (257, 15, 257)]
    codes = [inspector.inspect_frame(frame, "A", history).result.code for frame in frames]
    assert codes == ["ok", "review", "ok"]


def test_locked_store_rejects_part_and_late_commit_is_corrected(part_store, starter):
    with start_cell(part_store, starter, deadline_ms=1000) as cell, part_store.write():
        result = cell.inspect("locked", make_part_pixels())
    assert not result.passed
    assert [row["code"] for row in read_parts(part_store, cell)] == [result.code]


def test_postgresql_outage_rejects_parts_and_loses_none(starter):
    with PostgresServer() as server, Store(server.url) as store:
        with start_cell(store, starter) as cell:
            codes = [cell.inspect("before", make_part_pixels()).code]
            server.stop()
            codes.append(cell.inspect("during", make_part_pixels()).code)
            wait_until(lambda: not cell.get_status().ready)
            server.start()
            wait_until(lambda: cell.get_status().ready)
            codes.append(cell.inspect("after", make_part_pixels()).code)
        assert codes == ["ok", "store_unavailable", "ok"]
        assert sorted(list_parts_with_files(store, cell)) == ["after", "before", "during"]
        config = PartsConfig(name=cell.name, store={"image_megabytes": 0.04})
        prune_parts(store, config, threading.Event())
        assert list_parts_with_files(store, cell) == ["during"]
        with store.read() as connection:
            counts = count_parts(connection, PartFilter(text="OR"))
        assert (counts["total"], counts["yield"]) == (1, 1)


def test_images_setting_rejected_stores_no_image_of_passed_part(part_store, starter):
    with start_cell(part_store, starter, store={"images": "rejected"}) as cell:
        cell.inspect("good", make_part_pixels())
        cell.inspect("bad", make_part_pixels(has_hole=True))
    assert list_parts_with_files(part_store, cell) == ["bad"]


def test_delete_parts_before_deletes_only_older_parts(part_store, starter):
    with start_cell(part_store, starter) as cell:
        old = cell.inspect("old", make_part_pixels())
        cell.inspect("new", make_part_pixels())
    cutoff = old.time + timedelta(microseconds=1)
    assert cutoff < datetime.now(UTC)
    with part_store.write() as connection:
        assert delete_parts_before(connection, cutoff, 10, cell.name) == 1
    assert list_parts_with_files(part_store, cell) == ["new"]


def test_second_cell_of_same_name_is_refused(cell, part_store, starter):
    with pytest.raises(ConfigError, match="already running"):
        start_cell(part_store, starter, name=cell.name)


def test_cell_without_model_follows_promotions(tmp_path, starter):
    def promote_model(bundle):
        with store.write() as connection:
            register_model(connection, bundle)
            add_promotion(connection, bundle.id)

    with Store(tmp_path) as store:
        with pytest.raises(ConfigError, match="no promoted model"):
            start_cell(store, None)
        promote_model(trained := make_no_detection_bundle(tmp_path / "model"))
        messages = []
        progress = type("Recorder", (), {"say": messages.append, "advance": lambda *_: None})()
        with start_cell(store, None, progress) as cell:
            promote_model(starter.bundle)
            assert "the previous one stays" in wait_until(lambda: messages)[0]
            assert cell.inspect("A", make_part_pixels()).views[0].model == trained.id
