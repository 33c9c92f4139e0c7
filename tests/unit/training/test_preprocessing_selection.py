import pytest
from support.common import make_sample

from millsight.runtime.manifest import PreprocessingConfig
from millsight.training.preprocessing_selection import choose_preprocessing, shrink_to_budget


@pytest.mark.parametrize(
    ("size", "box", "scale", "tile"),
    [
        (200, (0, 0, 60, 90), 0.8, 160),
        (16384, (0, 0, 4, 3000), 1.0, 384),
        (4096, (0, 0, 150, 900), 0.5, 384),
    ],
)
def test_choose_preprocessing_scale_keeps_thin_defects(size, box, scale, tile):
    selected = choose_preprocessing([make_sample([box], "a", size=size)])
    assert (selected.scale, selected.tile) == (scale, tile)


@pytest.mark.parametrize(("cpu_seconds", "expected"), [(600, (0.125, 256)), (3600, (0.1875, 384))])
def test_choose_preprocessing_spanning_defects_use_one_tile(cpu_seconds, expected):
    boxes = [(0, 900, 2040, 970), (100, 100, 160, 160)]
    selected = choose_preprocessing([make_sample(boxes, "ab", size=2048)], cpu_seconds=cpu_seconds)
    assert (selected.scale, selected.tile) == expected


@pytest.mark.parametrize(("min_scale", "expected_tile"), [(0, 96), (0.8, 128), (2, 160)])
def test_shrink_to_budget_small_budget_stops_at_min_scale(min_scale, expected_tile):
    samples = [make_sample([(0, 0, 20, 20)], ["pit"])]
    preprocessing = PreprocessingConfig(colour=False, scale=1, tile=160)
    assert shrink_to_budget(samples, preprocessing, 1, min_scale).tile == expected_tile
