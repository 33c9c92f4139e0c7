import torch

from millsight.methods.fuzzy_yolo.loss import compute_pinball_loss


def test_pinball_loss_is_lowest_at_its_quantile():
    errors, widths = torch.arange(101.0), torch.arange(101.0)[:, None]
    assert compute_pinball_loss(widths, errors, 0.9).sum(1).argmin() == 90
