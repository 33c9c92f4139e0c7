"""Locating the strip's edges, and rendering the metal for the network."""

import numpy as np
import pytest
from pydantic import ValidationError

from millsight.imaging.simulation import generate_clean_strip
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.region import find_metal_region
from millsight.runtime.metal.rendering import render_metal

DEFAULT = MetalConfig()


def make_frame(left, right, height=256, width=800, background=6, seed=0):
    """`left` and `right` are numbers, or arrays with a value for each row."""
    rng = np.random.default_rng(seed)
    columns = np.arange(width)
    is_metal = (columns >= np.reshape(left, (-1, 1))) & (columns < np.reshape(right, (-1, 1)))
    noisy_background = rng.normal(background, 1.5, (height, width)).clip(0, 255)
    return np.where(is_metal, generate_clean_strip(rng, height, width), noisy_background).astype(
        np.uint8
    )


@pytest.mark.parametrize("background", [0, 6, 35])
@pytest.mark.parametrize(("left", "right"), [(0, 800), (96, 700), (0, 40), (760, 800), (5, 800)])
def test_find_metal_region_straight_edges_finds_their_columns(left, right, background):
    region = find_metal_region(make_frame(left, right, background=background), DEFAULT)
    assert region.bounded == (left > 0, right < 800)
    assert region.inner_columns == region.outer_columns == (left, right)


@pytest.mark.parametrize("seed", range(12))
def test_find_metal_region_wander_and_notch_follows_the_course(seed):
    rng = np.random.default_rng(seed)
    height = int(rng.choice([256, 1000, 2500]))
    course = 100 + 20 * np.sin(np.arange(height) / 900 + rng.uniform(0, 6))
    notched = course.copy()
    top = rng.integers(height - 100)
    notched[top : top + rng.integers(20, height // 3)] += rng.integers(25, 120)
    region = find_metal_region(make_frame(notched, course + 600, height, seed=seed), DEFAULT)
    edges = np.array([region.get_edges(row) for row in range(height)])
    assert np.abs(edges - np.ceil([course, course + 600]).T).max() <= 2.5
    assert region.inner_columns == pytest.approx((edges[:, 0].max(), edges[:, 1].min()), abs=1.5)
    assert region.outer_columns == pytest.approx((edges[:, 0].min(), edges[:, 1].max()), abs=1.5)


def test_find_metal_region_simulated_strip_matches_its_edges():
    strip = SimulatedStrip(1024, 512)
    region = find_metal_region(strip.render_frame(9), DEFAULT)
    for row in (0, 200, 511):
        left = float(strip.get_left_edge(9 * 512 + row))
        assert region.get_edges(row) == pytest.approx((left, left + 1024 - 192), abs=2)


def test_find_metal_region_edge_leaving_the_view_is_bounded():
    region = find_metal_region(make_frame(np.linspace(20, -15, 1000), 800, 1000), DEFAULT)
    assert region.bounded == (True, False)
    assert [region.get_edges(row)[0] for row in (0, 999)] == pytest.approx([20, 0], abs=2)


@pytest.mark.parametrize("ramp_width", [60, 200, 400])
def test_find_metal_region_fading_light_is_no_edge(ramp_width):
    gain = np.clip((np.arange(800) - 200) / ramp_width, 0, 1)
    frame = (6 + (make_frame(0, 800) - 6.0) * gain).astype(np.uint8)
    assert find_metal_region(frame, DEFAULT).bounded == (False, False)


def test_find_metal_region_bright_background_in_colour_finds_edges():
    frame = np.dstack([make_frame(50, 720, background=254)] * 3)
    assert find_metal_region(frame, MetalConfig(background="bright")).inner_columns == (50, 720)
    assert find_metal_region(frame, DEFAULT).bounded == (False, False)


def test_find_metal_region_with_columns_searches_only_there():
    frame = make_frame(100, 800)
    frame[:, :30] = 200
    region = find_metal_region(frame, MetalConfig(columns=(40, 9000)))
    assert (region.bounded, region.inner_columns) == ((True, False), (100, 800))
    assert find_metal_region(frame, MetalConfig(background="none")).inner_columns == (0, 800)


def test_metal_config_reversed_columns_is_refused():
    with pytest.raises(ValidationError, match="first column"):
        MetalConfig(columns=(50, 10))


def render_frame(frame, tile=128, **settings):
    config = MetalConfig(**settings)
    frame.flags.writeable = False
    return render_metal(frame, find_metal_region(frame, config), config, tile)


def test_render_metal_nothing_to_do_returns_the_same_object():
    with_edge, without_edge = make_frame(100, 800), make_frame(0, 800)
    assert render_frame(with_edge) is with_edge
    assert render_frame(without_edge, cover_background=True) is without_edge
    assert render_frame(without_edge, tile=401, even_lighting=True) is without_edge


@pytest.mark.parametrize(("left", "right"), [(100, 700), (700, 760)])
def test_render_metal_cover_background_shows_only_metal(left, right):
    frame = make_frame(left, right)
    rendered = render_frame(frame, cover_background=True)
    assert rendered.shape == frame.shape
    assert rendered.min() > 60
    assert np.array_equal(rendered[:, left + 3 : right - 3], frame[:, left + 3 : right - 3])


def test_render_metal_cover_background_keeps_a_notch():
    frame = make_frame(100, 700)
    frame[100:150, 100:140] = 6
    assert (render_frame(frame, cover_background=True)[100:150, 103:140] == 6).all()


def test_render_metal_with_columns_mirrors_the_outside():
    frame = np.dstack([make_frame(0, 800)] * 3)
    rendered = render_frame(frame, columns=(100, 600))
    assert np.array_equal(rendered[:, :100], frame[:, 199:99:-1])
    assert np.array_equal(rendered[:, 600:], frame[:, 599:399:-1])


@pytest.mark.parametrize("is_colour", [False, True])
def test_render_metal_even_lighting_levels_the_profile(is_colour):
    frame = (make_frame(0, 800) * (1 - 0.5 * np.linspace(-1, 1, 800) ** 2)).astype(np.uint8)
    frame = np.dstack([frame] * 3) if is_colour else frame
    profile = render_frame(frame, even_lighting=True).mean(axis=0)
    assert profile.max() < 1.15 * profile.min()
