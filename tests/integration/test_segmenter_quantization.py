import numpy as np
import pytest
import torch
from support.common import (
    make_strip_image,
)

from millsight.methods.segmenter.compact_network import CompactSegmenter
from millsight.methods.segmenter.quantization import export_int8_graph
from millsight.methods.segmenter.settings import ARCHITECTURES
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.segmentation.network_input import pack_patches
from millsight.training.export.torch_session import TorchSession


@pytest.mark.parametrize(("preset", "channel_count"), [("standard", 1), ("large", 3)])
def test_export_int8_graph_follows_the_network(preset, channel_count):
    torch.manual_seed(0)
    network = CompactSegmenter(ARCHITECTURES[preset], 2, channel_count)
    images = [make_strip_image(seed, 128, 128, "hole")[0] for seed in range(4 * channel_count)]
    batch = pack_patches(np.stack([np.dstack(images[index::4]) for index in range(4)]))
    for _ in range(30):  # Gives the batch norms their statistics.
        network(torch.from_numpy(batch))
    expected = TorchSession(network.eval())(batch)
    actual = OpenVinoSession(export_int8_graph(network, [batch]))(batch)
    for actual_output, expected_output in zip(actual, expected, strict=True):
        assert np.corrcoef(actual_output.ravel(), expected_output.ravel())[0, 1] > 0.97
