import numpy as np
import pytest
import torch

from millsight.methods.fuzzy_resnet.network import FuzzyResNet
from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.nn import fuzzy
from millsight.nn.backbone import MOBILENET_V4_SMALL


def test_class_activation_maps_equal_grad_cam_by_autograd():
    torch.manual_seed(0)
    network = FuzzyResNet(FuzzyResNetSettings(backbone=MOBILENET_V4_SMALL), 3, True, 1, False)
    images = torch.randint(0, 255, (2, 64, 64, 1), dtype=torch.uint8)
    features, _ = network.extract_features(images)
    maps = fuzzy.compute_class_activation_maps(
        features, network.columns.concatenate_parameter("weight")
    )
    for column in range(4):
        score = network.columns(features.mean((2, 3)))[:, column].sum()
        (gradient,) = torch.autograd.grad(score, features)
        cam = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu()
        expected = cam / cam.amax((1, 2), keepdim=True).clamp(min=1e-12)
        assert expected.max() == 1
        assert torch.allclose(maps[:, column], expected, atol=1e-3)


@pytest.mark.parametrize("normalization", ["dataset", "exposure"])
def test_fuzzy_resnet_backbone_input_follows_normalization(normalization):
    settings = FuzzyResNetSettings(backbone=MOBILENET_V4_SMALL, normalization=normalization)
    network = FuzzyResNet(settings, 2, False, 1, False).eval()
    images = np.stack([np.full((64, 64, 1), value, np.uint8) for value in (50, 150)])
    network.fit_input_statistics(images)
    inputs = []
    network.backbone.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    network(torch.from_numpy(images))
    expected = [-1, 1] if normalization == "dataset" else [0, 0]
    assert inputs[0].mean((1, 2, 3)).tolist() == pytest.approx(expected, abs=0.1)
