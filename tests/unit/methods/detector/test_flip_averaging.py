import pytest
import torch

from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.detector.settings import DetectorSettings


@pytest.mark.parametrize(("tile_axis", "box_axis"), [(1, 1), (2, 0)])
def test_detector_with_flips_mirrored_tile_gives_mirrored_box(tile_axis, box_axis):
    torch.manual_seed(0)
    network = DetectorNetwork(DetectorSettings(flips=True), 1, 1, False).requires_grad_(False)
    tiles = torch.randint(256, (1, 64, 96, 1), dtype=torch.uint8)
    results = []
    for tile in (tiles, tiles.flip(tile_axis)):  # Batch statistics keep random weights responsive.
        for module in network.modules():
            module.training = isinstance(module, torch.nn.BatchNorm2d)
        boxes, scores, _ = network(tile)
        results.append(boxes[0, scores.argmax()].view(2, 2))
    expected, actual = results
    expected[:, box_axis] = tiles.shape[tile_axis] - expected[:, box_axis].flip(0)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)
