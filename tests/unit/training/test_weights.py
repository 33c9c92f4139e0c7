from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from support.common import make_strip_image

from millsight.core.errors import BundleError
from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.detector.settings import DetectorSettings
from millsight.methods.fuzzy_resnet.network import FuzzyResNet
from millsight.methods.fuzzy_resnet.settings import FuzzyResNetSettings
from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.runtime.bundle import WEIGHTS_PART
from millsight.runtime.graph_outputs import DetectorOutput
from millsight.training.export.torch_session import TorchSession
from millsight.training.weights import load_bundle_weights, serialize_weights


def build_detector(bundle, classes, channel_count=1):
    network = DetectorNetwork(DetectorSettings(), len(classes), channel_count, False).eval()
    load_bundle_weights(network, bundle, classes)
    return network


def replace_weights(bundle, weights):
    return replace(bundle, parts={**bundle.parts, WEIGHTS_PART: weights})


def test_load_bundle_weights_new_class_order_and_colour_keep_known_scores(starter):
    tiles = make_strip_image(1, 96, 96, "hole")[0][None, ..., None]
    names = [entry.name for entry in starter.classes]

    def compute_scores(classes, channel_count):
        session = TorchSession(build_detector(starter.bundle, classes, channel_count))
        return DetectorOutput.from_outputs(session(tiles.repeat(channel_count, axis=3))).scores

    expected = compute_scores(names, 1)[..., names.index("punching")]
    assert expected.max() > 0.1
    assert np.allclose(compute_scores(["new", "Punching"], 3)[..., 1], expected, atol=1e-3)


@pytest.mark.parametrize("replacement", [None, torch.ones(3)])
def test_load_bundle_weights_missing_or_misshapen_weight_raises_with_key(starter, replacement):
    weights = safetensors.torch.load(starter.bundle.parts[WEIGHTS_PART])
    del weights["context.bias"]
    if replacement is not None:
        weights["context.bias"] = replacement
    with pytest.raises(BundleError, match="context.bias"):
        build_detector(replace_weights(starter.bundle, safetensors.torch.save(weights)), ["pit"])


@pytest.mark.parametrize(
    ("head", "had_background"), [("triangles", False), ("triangles", True), ("softmax", False)]
)
def test_load_bundle_weights_background_class_added_or_removed_keeps_class_rows(
    starter, head, had_background
):
    names = [entry.name for entry in starter.classes]
    settings = FuzzyResNetSettings(backbone=MOBILENET_V4_SMALL, head=head)
    previous = FuzzyResNet(settings, len(names), had_background, 1, False)
    network = FuzzyResNet(settings, len(names), not had_background, 1, False)
    load_bundle_weights(
        network, replace_weights(starter.bundle, serialize_weights(previous)), names
    )
    assert torch.equal(network.columns.per_class.bias, previous.columns.per_class.bias)
