import numpy as np
import pytest
import torch

from millsight.methods.segmenter.pretrained_network import PretrainedSegmenter
from millsight.runtime.segmentation.network_input import pack_patches


@pytest.mark.parametrize("channel_count", [1, 3])
def test_compute_features_gives_the_backbone_the_unpacked_image(channel_count):
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 96, channel_count), np.uint8)
    network, inputs = PretrainedSegmenter(2, channel_count, pretrained=False).eval(), []
    network.backbone.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    logits, features = network(torch.from_numpy(pack_patches(images)))
    actual = inputs[0].permute(0, 2, 3, 1).numpy()
    assert np.corrcoef(actual.ravel(), images.ravel())[0, 1] == pytest.approx(1)
    assert (logits.shape, features.shape[2:]) == ((2, 8, 8, 12), (2, 3))
