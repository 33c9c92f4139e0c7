"""The checks that need no trained model, and fitting their limits."""

import cv2
import numpy as np
import pytest

from millsight.core.reasons import ReasonCode
from millsight.core.records import BUILT_IN_CLASSES
from millsight.imaging.masks import polygons_to_mask
from millsight.imaging.simulation import generate_clean_strip
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.runtime.metal.calibration import fit_metal_config
from millsight.runtime.metal.checks import check_surface
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.findings import SurfaceFindings
from millsight.runtime.metal.region import find_metal_region

DEFAULT = MetalConfig()
HOLE, EDGE_NOTCH = BUILT_IN_CLASSES
MARGIN, WIDTH, BACKGROUND = 96, 1000, 6
COLUMNS = np.arange(WIDTH)


def make_strip(height=256, seed=0, background=BACKGROUND):
    metal = generate_clean_strip(np.random.default_rng(seed), height, WIDTH - 2 * MARGIN)
    return np.pad(metal, ((0, 0), (MARGIN, MARGIN)), constant_values=background).astype(np.float32)


def add_noise(image, sigma=1.5):
    noise = np.random.default_rng(1).standard_normal(image.shape, np.float32)
    return (image + sigma * noise).round().clip(0, 255).astype(np.uint8)


def check_frame(frame, config=DEFAULT):
    frame = frame if frame.dtype == np.uint8 else add_noise(frame)
    return check_surface(frame, find_metal_region(frame, config), config)


def get_reasons(findings):
    return {region.reason.split(":")[0] for region in findings.uninspected}


def apply_gain(strip, gain):
    return BACKGROUND + (strip - BACKGROUND) * gain


def make_images(count, height=96, width=128):
    return [
        generate_clean_strip(np.random.default_rng(seed), height, width) for seed in range(count)
    ]


def test_check_surface_simulated_clean_metal_finds_nothing():
    sizes = [(32, 32), (64, 48), (200, 200), (256, 1600), (700, 90)]
    frames = [image for size in sizes for image in make_images(12, *size)]
    for margin in (0, 20, 96):
        strip = SimulatedStrip(1024, 256, margin, defects_per_megapixel=0)
        frames += [strip.render_frame(index) for index in range(0, 480, 23)]
    assert [
        index for index, frame in enumerate(frames) if check_frame(frame) != SurfaceFindings()
    ] == []


def test_check_surface_wander_and_exposure_drift_finds_nothing():
    strip = apply_gain(make_strip(1000), np.linspace(1, 0.6, 1000)[:, None])
    wandering = np.array([np.roll(row, round(30 * np.sin(i / 900))) for i, row in enumerate(strip)])
    assert check_frame(wandering) == SurfaceFindings()


@pytest.mark.parametrize("seed", range(24))
def test_check_surface_round_hole_reports_its_true_size(seed):
    rng = np.random.default_rng(seed)
    level = (BACKGROUND, BACKGROUND, 255)[seed % 3]
    radius = int(rng.integers(30 if level == 255 else 5, 100))
    x = int(rng.integers(MARGIN + radius + 8, WIDTH - MARGIN - radius - 8))
    y = int(rng.integers(radius + 1, 255 - radius))
    expected = cv2.circle(np.zeros((256, WIDTH), np.uint8), (x, y), radius, 1, -1) > 0
    findings = check_frame(np.where(expected, level, make_strip(seed=seed)))
    (defect,) = findings.defects
    assert (defect.label, findings.uninspected) == (HOLE, ())
    assert defect.box == pytest.approx(
        (x - radius, y - radius, x + radius + 1, y + radius + 1), abs=1
    )
    assert defect.area == pytest.approx(expected.sum(), rel=0.03)
    assert (polygons_to_mask([defect.mask], WIDTH, 256) ^ expected).sum() < 0.15 * expected.sum()


@pytest.mark.parametrize(
    ("label", "box"),
    [
        (HOLE, (MARGIN + 8, 50, MARGIN + 20, 62)),
        (HOLE, (400, 0, 460, 9)),
        (HOLE, (MARGIN, 101, WIDTH - MARGIN, 103)),
        (HOLE, (MARGIN, 998, WIDTH - MARGIN, 1000)),
        (HOLE, (300, 501, 600, 502)),
        (EDGE_NOTCH, (MARGIN, 300, MARGIN + 100, 400)),
        (EDGE_NOTCH, (MARGIN, 200, MARGIN + 25, 800)),
        (EDGE_NOTCH, (WIDTH - MARGIN - 30, 0, WIDTH - MARGIN, 700)),
        (EDGE_NOTCH, (MARGIN, 40, MARGIN + 200, 42)),
    ],
)
@pytest.mark.parametrize("background", [BACKGROUND, 35, 254])
def test_check_surface_missing_rectangle_reports_its_class_and_box(label, box, background):
    strip = make_strip(1000, background=background)
    strip[box[1] : box[3], box[0] : box[2]] = background
    (defect,) = check_frame(
        strip, MetalConfig(background="bright" if background > 200 else "dark")
    ).defects
    assert defect.label == label
    assert defect.box == pytest.approx(box, abs=1)
    assert defect.area == pytest.approx((box[2] - box[0]) * (box[3] - box[1]), rel=0.05)


@pytest.mark.parametrize(("radius", "sigma"), [(8, 0.8), (20, 1.5), (60, 2.5)])
def test_check_surface_hole_softened_by_the_lens_reports_its_true_size(radius, sigma):
    disc = cv2.circle(np.zeros((256, WIDTH), np.float32), (500, 128), radius, 1, -1)
    frame = add_noise(apply_gain(make_strip(), 1 - cv2.GaussianBlur(disc, (0, 0), sigma)))
    (defect,) = check_frame(np.dstack([frame] * 3)).defects
    assert defect.area == pytest.approx(disc.sum(), rel=0.1)


def make_scale_shadows():
    """Return the darkness, from 0 to 1, of four crescents like those beside loose scale."""
    darkness = np.zeros((256, WIDTH), np.float32)
    for column in (180, 300, 700, 820):
        cv2.ellipse(darkness, (column, 128), (40, 30), 0, 0, 200, 1, 14)
    return darkness


@pytest.mark.parametrize(("radius", "sigma"), [(12, 1.5), (20, 2), (60, 2.5)])
def test_check_surface_soft_hole_among_scale_shadows_is_the_only_defect(radius, sigma):
    darkness = cv2.circle(make_scale_shadows(), (500, 128), radius, 1, -1)
    frame = apply_gain(make_strip(), 1 - cv2.GaussianBlur(darkness, (0, 0), sigma))
    (defect,) = check_frame(frame).defects
    assert defect.label == HOLE
    assert defect.area == pytest.approx(np.pi * radius**2, rel=0.1)


def test_check_surface_hole_taller_than_the_frame_is_a_hole():
    (defect,) = check_frame(cv2.circle(make_strip(), (500, 128), 140, BACKGROUND, -1)).defects
    assert defect.box == pytest.approx((360, 0, 641, 256), abs=1)


@pytest.mark.parametrize("height", [256, 1000])
@pytest.mark.parametrize(
    ("gain", "column"),
    [
        (abs(COLUMNS - 400) > 15, 400),
        (COLUMNS != 700, 700),
        (1 - 0.9 * np.exp(-(((COLUMNS - 500) / 40) ** 2)), 500),
        (1 - 0.85 * (abs(COLUMNS - 500) < 150), 500),
        (np.clip((COLUMNS - 400) / 200, 0, 1), 300),
        (np.clip((600 - COLUMNS) / 200, 0.12, 1), 800),
    ],
    ids=["blind-lane", "dead-column", "dirt", "wide-shadow", "lamp-out", "lamp-dim"],
)
def test_check_surface_unlit_columns_are_uninspected(gain, column, height):
    findings = check_frame(apply_gain(make_strip(height), gain))
    boxes = [region.box for region in findings.uninspected]
    assert "too dark" in get_reasons(findings)
    for row in (0, height // 2, height - 1):
        assert any(x0 <= column < x1 and y0 <= row < y1 for x0, y0, x1, y1 in boxes)


@pytest.mark.parametrize("noise", [0, 1, 2, 6])
@pytest.mark.parametrize("colour", [(60,), (128,), (200, 30, 30)])
def test_check_surface_covered_lens_is_featureless(colour, noise):
    frame = add_noise(np.full((200, 300, len(colour)), colour, np.float32).squeeze(), noise)
    assert get_reasons(check_frame(frame)) == {"blurred or featureless"}


@pytest.mark.parametrize("sigma", [3, 4, 10])
def test_check_surface_defocus_with_noise_is_blurred(sigma):
    strip = cv2.circle(make_strip()[:, MARGIN:-MARGIN].copy(), (300, 100), 40, 50, -1)
    assert get_reasons(check_frame(cv2.GaussianBlur(strip, (0, 0), sigma))) == {
        "blurred or featureless"
    }


@pytest.mark.parametrize("background", ["dark", "bright", "none"])
@pytest.mark.parametrize(("level", "reason"), [(BACKGROUND, "too dark"), (255, "saturated")])
def test_check_surface_no_metal_is_uninspected(level, reason, background):
    findings = check_frame(
        np.full((256, WIDTH), level, np.float32), MetalConfig(background=background)
    )
    assert findings.defects == ()
    assert [(r.box, r.reason) for r in findings.uninspected] == [((0, 0, WIDTH, 256), reason)]


def test_check_surface_glare_and_thin_markings_finds_nothing():
    rows = np.arange(256)[:, None]
    strip = make_strip() + 200 * np.exp(-((COLUMNS - 300) ** 2 + (rows - 128) ** 2) / 80**2)
    cv2.polylines(strip, [np.array([(600, 200), (610, 60), (680, 200), (690, 60)])], False, 255, 14)
    assert check_frame(strip) == SurfaceFindings()


@pytest.mark.parametrize("seed", range(30))
def test_check_surface_random_content_keeps_boxes_within_the_frame(seed):
    rng = np.random.default_rng(seed)
    height, width = (int(side) for side in rng.integers(1, 40 if seed < 10 else 400, 2))
    blocks = rng.choice([0, 5, 40, 120, 255], rng.integers(1, 12, 2)).astype(np.uint8)
    frame = cv2.resize(blocks, (width, height), interpolation=seed % 2)
    findings = check_frame(frame, MetalConfig(background=("dark", "bright", "none")[seed % 3]))
    for x0, y0, x1, y1 in (item.box for item in findings.defects + findings.uninspected):
        assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height


def test_fit_metal_config_no_frames_returns_the_base():
    assert fit_metal_config(iter([]), iter([]), DEFAULT) is DEFAULT


def test_fit_metal_config_covers_background_only_if_no_edge_was_seen():
    base = MetalConfig(even_lighting=True)
    without_edges = fit_metal_config(iter(make_images(20)), [], base)
    assert without_edges.cover_background and without_edges.even_lighting
    assert MetalConfig.model_validate_json(without_edges.model_dump_json()) == without_edges
    assert not fit_metal_config(make_images(20), [add_noise(make_strip())], base).cover_background


def test_fit_metal_config_designed_holes_accepts_them_but_not_larger_ones():
    parts = [cv2.circle(image, (60, 48), 10, 4, -1) for image in make_images(21)]
    config = fit_metal_config(parts[:20], [], DEFAULT)
    assert check_frame(parts[20]).defects
    assert check_frame(parts[20], config) == SurfaceFindings()
    assert check_frame(cv2.circle(parts[20], (60, 48), 20, 4, -1), config).defects


def test_fit_metal_config_holes_in_defective_or_few_clean_frames_still_flags_holes():
    images = make_images(120)
    punched = [cv2.circle(image.copy(), (60, 48), 10, 4, -1) for image in images[:30]]
    for clean, defective in ((images, punched), (images + punched[:2], []), ([], images + punched)):
        assert check_frame(punched[0], fit_metal_config(clean, defective, DEFAULT)).defects


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: add_noise(cv2.GaussianBlur(image, (0, 0), 5)),
        lambda image: add_noise(image / 30),
        lambda image: np.where(np.arange(128) < 50, 255, image).astype(np.uint8),
    ],
    ids=["smooth", "dark-field", "glare"],
)
def test_fit_metal_config_unusual_normal_frames_accepts_new_ones(transform):
    frames = [transform(image) for image in make_images(40)]
    config = fit_metal_config(frames[:30], [], DEFAULT)
    assert check_frame(frames[30]) != SurfaceFindings()
    assert {check_frame(frame, config) for frame in frames[30:]} == {SurfaceFindings()}


def test_fit_metal_config_strip_ends_are_accepted_and_reported_apart():
    frames = make_images(30)
    for frame in frames[:3]:
        frame[60:] = 3
    assert get_reasons(check_frame(frames[0])) == {"dark"}
    findings = check_frame(frames[0], fit_metal_config(frames[1:], [], DEFAULT))
    assert findings.defects == findings.uninspected == ()
    assert [region.box for region in findings.strip_ends] == [(0, 60, 128, 96)]


def test_fit_metal_config_strip_ends_do_not_excuse_an_unlit_side():
    config = fit_metal_config(
        [np.vstack([image, image // 40]) for image in make_images(3)] + make_images(9), [], DEFAULT
    )
    assert config.limits.max_dark_end_fraction > 0.9
    strip = apply_gain(make_strip(100), np.clip((COLUMNS - 600) / 200, 0, 1))
    assert get_reasons(check_frame(strip, config)) == {"too dark"}


def test_fit_metal_config_rough_frames_makes_the_blur_limit_stricter():
    rough = [cv2.addWeighted(image, 3, image, 0, -2 * image.mean()) for image in make_images(101)]
    config = fit_metal_config(rough[:100], [], DEFAULT)
    assert config.limits.min_detail > DEFAULT.limits.min_detail
    assert check_frame(rough[100], config) == SurfaceFindings()


@pytest.mark.parametrize("fault", ["cover", "smear"])
@pytest.mark.parametrize(("left", "right"), [(MARGIN, 500), (350, 680), (560, WIDTH - MARGIN)])
def test_check_surface_partly_obscured_lens_reports_its_columns(fault, left, right):
    strip = make_strip()
    part = strip[:, left:right]
    part[:] = part.mean() if fault == "cover" else cv2.GaussianBlur(part, (0, 0), 5)
    (region,) = check_frame(strip).uninspected
    assert region.code is ReasonCode.BLURRED
    assert region.box[0] == pytest.approx(left, abs=110)
    assert region.box[2] == pytest.approx(right, abs=110)


def test_fit_metal_config_smooth_band_in_every_frame_is_accepted():
    frames = [make_strip(96, seed) for seed in range(12)]
    for frame in frames:
        frame[:, 300:700] = frame.mean()
    frames = [add_noise(frame) for frame in frames]
    assert check_frame(frames[-1]).uninspected
    assert check_frame(frames[-1], fit_metal_config(frames[:-1], [], DEFAULT)) == SurfaceFindings()


@pytest.mark.parametrize(
    ("left", "right", "expected_boxes"),
    [(300, 904, [(96, 0, 300, 64)]), (96, 750, [(750, 0, 904, 64)]), (250, 750, []), (60, 868, [])],
    ids=["left-unlit", "right-unlit", "narrower-product", "wander"],
)
def test_check_surface_edges_unlike_training_frames_report_an_unlit_side(
    left, right, expected_boxes
):
    config = fit_metal_config([add_noise(make_strip(64, seed)) for seed in range(20)], [], DEFAULT)
    metal = generate_clean_strip(np.random.default_rng(0), 64, right - left)
    frame = np.pad(metal, ((0, 0), (left, WIDTH - right)), constant_values=BACKGROUND)
    assert [region.box for region in check_frame(frame, config).uninspected] == expected_boxes


@pytest.mark.parametrize("blur_rows", [15, 41])
def test_check_surface_motion_blur_along_strip_is_uninspected(blur_rows):
    rng = np.random.default_rng(0)
    textures = [cv2.GaussianBlur(rng.normal(120, 30, (128, 256)), (0, 0), 1) for _ in range(31)]
    config = fit_metal_config(map(add_noise, textures[:30]), [], DEFAULT)
    config = config.model_copy(
        update={"limits": config.limits.model_copy(update={"min_detail": 0, "min_zone_detail": 0})}
    )
    assert check_frame(textures[30], config) == SurfaceFindings()
    findings = check_frame(cv2.blur(textures[30], (1, blur_rows)), config)
    assert [region.code for region in findings.uninspected] == [ReasonCode.BLURRED]


def test_fit_metal_config_brushed_metal_accepts_its_direction():
    frames = [add_noise(cv2.blur(image, (1, 31))) for image in make_images(40)]
    config = fit_metal_config(frames[:30], [], DEFAULT)
    assert {check_frame(frame, config) for frame in frames[30:]} == {SurfaceFindings()}
