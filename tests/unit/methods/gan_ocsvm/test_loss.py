import torch

from millsight.methods.gan_ocsvm.loss import compute_pull_away_loss


def test_pull_away_loss_is_one_for_equal_features_and_zero_for_orthogonal():
    assert compute_pull_away_loss(torch.ones(4, 4)) == 1
    assert compute_pull_away_loss(torch.eye(4)) == 0
