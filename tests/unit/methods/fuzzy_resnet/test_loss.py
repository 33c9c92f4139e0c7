import math

import pytest
import torch

from millsight.methods.fuzzy_resnet.loss import compute_fuzzy_loss


def test_fuzzy_loss_equal_memberships_is_cross_entropy_plus_penalty():
    loss = compute_fuzzy_loss(torch.tensor([[0.8, 0.8]]), torch.tensor([0]), weight=0.5)
    assert loss.item() == pytest.approx(math.log(2) + 0.5 * 0.2**2, abs=1e-4)


def test_fuzzy_loss_outside_support_has_gradient():
    memberships = torch.tensor([[-3.0, 0.5]], requires_grad=True)
    compute_fuzzy_loss(memberships, torch.tensor([0]), weight=0.5).backward()
    assert memberships.grad[0, 0] < -1
