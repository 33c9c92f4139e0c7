import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.grading import make_coil, make_defect

from millsight.grading.periodic import find_periodic_series


def make_random_defects(rng, count, lane=(0, 990)):
    return [make_defect(start, across=rng.uniform(*lane)) for start in rng.uniform(0, 100, count)]


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.3, 3))
def test_find_periodic_series_with_gaps_and_random_defects_finds_roll(seed, pitch):
    rng = np.random.default_rng(seed)
    turns = rng.permutation(30)[:20]
    marks = [
        make_defect(2 + t * pitch + rng.normal(0, 5e-4), across=rng.normal(300, 1)) for t in turns
    ]
    rolls = [
        {"name": "fits", "pitch_mm": 1010 * pitch},
        {"name": "twice", "pitch_mm": 2000 * pitch},
    ]
    defects = [*marks, *make_random_defects(rng, 100), *make_random_defects(rng, 15, (298, 302))]
    (series,) = find_periodic_series(make_coil(defects, details={"rolls": rolls}))
    assert series.pitch == pytest.approx(1000 * pitch, rel=0.01)
    assert series.rolls == ["fits"]


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_find_periodic_series_with_random_defects_finds_none(count):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        assert not find_periodic_series(
            make_coil(make_random_defects(rng, count) + make_random_defects(rng, count, (300, 302)))
        )
