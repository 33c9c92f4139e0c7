import pytest
import torch

from millsight.nn.assignment import DetectionTargets, assign_task_aligned


@pytest.mark.parametrize(("min_value", "expected"), [(0, 0.01), (0.5, 0.5)])
def test_assign_task_aligned_tiny_box_gets_min_quality(min_value, expected):
    tiny, predicted = torch.tensor([[[18.0, 18, 22, 22]]]), torch.tensor([[[0.0, 0, 40, 40]]])
    targets = DetectionTargets(tiny, torch.tensor([[0]]), torch.zeros(1, 40, 40, 1))
    scores, points = torch.full((1, 1, 1), 0.1), torch.tensor([[20.0, 20]])
    positive = assign_task_aligned(scores, predicted, points, targets, 1, 0.5, 6.0, 4.0, min_value)
    assert positive.quality.tolist() == pytest.approx([expected], abs=1e-4)
