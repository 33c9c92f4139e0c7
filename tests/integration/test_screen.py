"""The starter's cascade, compared with its detector on every tile."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.common import make_strip_image

from millsight.core.reasons import ReasonCode
from millsight.imaging.simulation import DEFECT_GENERATORS, add_simulated_defect
from millsight.runtime.screen import tile_screen

CLEAN_FRAME = make_strip_image(4, 1024, 1344)
CORRUPTIONS = {
    "dark": lambda area: area // 12,
    "black": lambda area: 0,
    "saturated": lambda area: 255,
    "flat": lambda area: area.mean(),
    "blurred": lambda area: cv2.GaussianBlur(area, None, 3),
    "motion blur": lambda area: cv2.blur(area, (1, 15)),
    "noise": lambda area: np.random.default_rng(0).integers(0, 250, area.shape),
    "checkerboard": lambda area: (np.indices(area.shape) // 12).sum(axis=0) % 2 * 150 + 50,
    "stripes": lambda area: area + np.indices(area.shape).sum(axis=0) // 3 % 2 * 25,
}


@pytest.fixture(scope="module")
def unscreened(starter):
    return starter.with_options(screen=False)


def run_pipeline(pipeline, frame):
    return next(pipeline.run([frame]))


def test_screen_clean_strip_passes_no_tile(starter):
    result = run_pipeline(starter.pipeline, make_strip_image(1, 1024, 4096))
    assert (result.screening.tiles, result.screening.passed, result.screening.missed) == (36, 0, 0)
    assert starter.build_inspection("", result).verdict == "ok"


def test_screen_small_image_is_not_screened(starter):
    assert run_pipeline(starter.pipeline, make_strip_image(1, 400, 400)).screening is None


def test_screen_option_off_runs_every_tile(unscreened):
    assert run_pipeline(unscreened.pipeline, CLEAN_FRAME).screening is None


@pytest.mark.parametrize("kind", DEFECT_GENERATORS)
def test_screen_defective_frame_gives_unscreened_defects(starter, unscreened, kind):
    frame, (x0, y0, x1, y1) = make_strip_image(2, 1011, 1530, kind)
    result = run_pipeline(starter.pipeline, frame)
    defects = starter.list_defects(result)
    assert defects == unscreened.inspect(frame).defects
    left, top, right, bottom = defects[0].box
    assert x0 < (left + right) / 2 < x1 and y0 < (top + bottom) / 2 < y1
    assert 0 < result.screening.passed <= 10


def test_screen_speck_in_corner_of_odd_sized_frame_passes_its_tile(starter):
    frame = make_strip_image(3, 1029, 1031)
    frame[-5:, -6:] //= 3
    assert run_pipeline(starter.pipeline, frame).screening.passed == 1


@pytest.mark.parametrize("area", [np.s_[:], np.s_[300:900, 500:1100]], ids=["all", "part"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_screen_corrupted_area_gives_unscreened_regions(starter, unscreened, corruption, area):
    frame = CLEAN_FRAME.copy()
    frame[area] = CORRUPTIONS[corruption](frame[area])
    inspection = starter.inspect(frame)
    assert inspection.verdict != "ok"
    assert inspection.uninspected == unscreened.inspect(frame).uninspected


def run_with_zero_ood_limit(model, spot_check):
    pipeline = model.with_options(audit_rate=0, spot_check=spot_check).pipeline
    limits = pipeline.quality_checker.limits.model_copy(update={"max_ood_score": 0})
    quality_checker = replace(pipeline.quality_checker, limits=limits)
    return run_pipeline(replace(pipeline, quality_checker=quality_checker), CLEAN_FRAME)


def test_spot_check_clean_out_of_distribution_metal_is_uninspected(starter):
    (region,) = run_with_zero_ood_limit(starter, spot_check=True).uninspected
    assert (region.box, region.code) == ((0, 0, 1344, 1024), ReasonCode.OUT_OF_DISTRIBUTION)


def test_spot_check_off_skips_quality_checks_on_clean_metal(starter):
    assert not run_with_zero_ood_limit(starter, spot_check=False).uninspected


def run_audit(model, audit_rate):
    """Inspect a frame with one pit, through a screen that passes nothing."""
    pipeline = model.with_options(audit_rate=audit_rate).pipeline
    step = pipeline.screen.step.model_copy(update={"threshold": 1e9, "certain": 1e9})
    frame = make_strip_image(5, 1024, 1344)
    add_simulated_defect(np.random.default_rng(0), frame[50:250, 50:250], "pit")
    return run_pipeline(replace(pipeline, screen=replace(pipeline.screen, step=step)), frame)


@pytest.mark.parametrize(("audit_rate", "audited_count", "found_count"), [(0, 0, 0), (1, 12, 1)])
def test_audit_counts_defects_that_screen_missed(starter, audit_rate, audited_count, found_count):
    result = run_audit(starter, audit_rate)
    assert result.screening.audited == audited_count
    assert result.screening.missed == len(result.detections) == found_count


def test_audit_same_frame_samples_same_tiles(starter):
    screening = run_audit(starter, 0.5).screening
    assert 0 < screening.audited < 12
    assert run_audit(starter, 0.5).screening == screening


def test_score_cells_in_bands_matches_whole_frame(starter, monkeypatch):
    screen, frame = starter.pipeline.screen, make_strip_image(1, 640, 256, "spot")[0]
    expected = screen.score_cells(frame)
    monkeypatch.setattr(tile_screen, "_BAND_PIXELS", 1)
    assert np.allclose(screen.score_cells(frame), expected, atol=1e-4)


def test_inspect_min_score_below_thresholds_bypasses_screen(starter, unscreened):
    frame = CLEAN_FRAME[:800, :1000]
    expected = unscreened.inspect(frame, min_score=1e-4).defects
    assert starter.inspect(frame, min_score=1e-4).defects == expected != ()
