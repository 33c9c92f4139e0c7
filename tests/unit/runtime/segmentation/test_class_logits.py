import numpy as np
import pytest

from millsight.runtime.segmentation.components import extract_components, pool_class_logits


@pytest.mark.parametrize(("cell_count", "expected"), [(1, 6), (2, 5), (9, 2)])
def test_pool_class_logits_averages_highest_cells(cell_count, expected):
    assert pool_class_logits(np.array([[[4.0, -3, 6, 1]]]), cell_count).tolist() == [[expected]]


@pytest.mark.parametrize(("class_logit", "expected_logits"), [(None, [4, 3]), (2, [2, 1])])
def test_extract_components_scores_are_relative_to_class_logit(class_logit, expected_logits):
    class_map = np.full((16, 16), -4, np.float32)
    class_map[2:4, 2:4], class_map[9:12, 9:12] = 2, 4
    components = list(extract_components(class_map, 0, 0.5, 0, 4, (64, 64), class_logit))
    scores = np.array([component.score for component in components])
    assert np.allclose(np.log(scores / (1 - scores)), expected_logits)
    assert components[0].box == (36, 36, 48, 48)


@pytest.mark.parametrize("map_size", [6400, 6401, 160])
def test_pool_class_logits_of_large_map_equals_mean_of_sorted_cells(map_size):
    logits = np.random.default_rng(0).normal(size=(2, 3, map_size)).round(1)
    logits[0, 0, :: map_size // 16] += 9  # The highest cells share one group.
    expected = np.sort(logits)[..., -24:].mean(axis=2)
    assert pool_class_logits(logits, 24) == pytest.approx(expected)
