import pytest
import safetensors.torch
import torch

from millsight.core.errors import MillsightError
from millsight.nn.backbone import MOBILENET_V4_SMALL, TimmBackbone


def test_backbone_weights_file_is_loaded(weights_file):
    name = "blocks.2.0.pw_exp.conv.weight"
    loaded = TimmBackbone(MOBILENET_V4_SMALL, 1, weights_file).body.state_dict()[name]
    assert torch.equal(loaded, safetensors.torch.load_file(weights_file)[name])


def test_backbone_weights_of_another_network_are_refused(tmp_path):
    path = tmp_path / "other.safetensors"
    safetensors.torch.save_file({"conv_stem.weight": torch.ones(32, 3, 3, 3)}, path)
    with pytest.raises(MillsightError, match="not weights for"):
        TimmBackbone(MOBILENET_V4_SMALL, 1, path)


def test_backbone_pickled_weights_are_refused(tmp_path):
    with pytest.raises(MillsightError, match="pickled"):
        TimmBackbone(MOBILENET_V4_SMALL, 1, tmp_path / "model.pth")


@pytest.mark.parametrize("name", [MOBILENET_V4_SMALL, "resnet10t"])
def test_backbone_extreme_input_has_capped_activations_at_stride_16(name):
    torch.manual_seed(0)
    with torch.no_grad():
        _, middle, _ = TimmBackbone(name, 1, False).eval()(1e6 * torch.randn(1, 1, 64, 64))
    assert middle.abs().max() == 24
