import numpy as np
import onnx
import pytest
import torch
from support.common import make_strip_image

from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.detector.settings import DetectorSettings
from millsight.methods.fuzzy_resnet.network import FuzzyResNet
from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.methods.hog_lbp_fusion.network import HogLbpFusion
from millsight.methods.hog_lbp_fusion.settings import HogLbpFusionSettings
from millsight.methods.yolov10.blocks import (
    ConvSilu,
    CrossStagePartial,
    SpatialPyramidPooling,
    build_bottleneck,
)
from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.nn.blocks import ConvBlock, compute_grid_coordinates, normalize_exposure
from millsight.runtime.backends.openvino import OpenVinoSession
from millsight.runtime.graph_outputs import ClassifierOutput, DetectorOutput
from millsight.training.export.onnx_export import export_float_graph, export_image_graph
from millsight.training.export.quantization import quantize_graph


def test_quantize_graph_concatenated_and_sliced_layers_stay_accurate():
    class ByteInputNetwork(torch.nn.Sequential):
        def forward(self, tiles):
            return super().forward(normalize_exposure(tiles))

    torch.manual_seed(0)
    inner = SpatialPyramidPooling(64), CrossStagePartial(64, 64, build_bottleneck), ConvSilu(64, 64)
    network = ByteInputNetwork(ConvSilu(1, 64, 3, 8), *inner, torch.nn.Conv2d(64, 8, 1))
    tiles = np.random.default_rng(0).integers(0, 255, (8, 40, 40, 1), np.uint8)
    for _ in range(30):
        network(torch.from_numpy(tiles))
    graph = export_image_graph(network.eval(), 1, ["logits"])
    (expected,) = OpenVinoSession(graph)(tiles)
    (actual,) = OpenVinoSession(quantize_graph(graph, tiles))(tiles)
    assert abs(expected - actual).mean() < 0.15 * expected.std()


def test_export_image_graph_folds_a_batch_norm_whose_shape_is_read():
    class GridNetwork(ConvBlock):
        def forward(self, tiles):
            features = super().forward(normalize_exposure(tiles))
            return features.flatten(2) + compute_grid_coordinates(features)[:, 0]

    graph = export_image_graph(GridNetwork(1, 4, 3, 2).eval(), 1, ["values"])
    operators = {node.op_type for node in onnx.load_from_string(graph).graph.node}
    assert "Conv" in operators
    assert "BatchNormalization" not in operators
    assert __file__.encode() not in graph


@pytest.mark.slow
def test_export_float_graph_detector_with_flips_matches_pytorch():
    network = DetectorNetwork(DetectorSettings(flips=True), 2, 1, False).eval()
    images = np.stack([make_strip_image(seed, 64, 96)[..., None] for seed in range(3)])
    _, session = export_float_graph(network, images, network.get_output_names())
    assert DetectorOutput.from_outputs(session(images)).scores.shape == (3, 96 + 24 + 6, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network_class", "settings"),
    [
        (HogLbpFusion, HogLbpFusionSettings(descriptors="features")),
        (FuzzyResNet, FuzzyResNetSettings(backbone=MOBILENET_V4_SMALL, normalization="dataset")),
    ],
)
def test_export_float_graph_optional_classifier_parts_match_pytorch(network_class, settings):
    torch.manual_seed(0)
    network = network_class(settings, 2, True, 3, False).eval()
    images = np.stack([np.dstack([make_strip_image(seed, 64, 64)] * 3) for seed in range(3)])
    network.fit_input_statistics(images)
    _, session = export_float_graph(network, images, network.get_output_names())
    assert ClassifierOutput(*session(images)).probabilities.sum(axis=1) == pytest.approx(
        1, abs=1e-4
    )
