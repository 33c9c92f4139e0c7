import numpy as np
import pytest
import torch

from millsight.methods.fuzzy_yolo.loss import compute_dice_loss
from millsight.methods.fuzzy_yolo.network import FuzzyYolo
from millsight.methods.fuzzy_yolo.settings import FuzzyYoloSettings
from millsight.methods.yolov10.network import YoloV10
from millsight.methods.yolov10.settings import YoloV10Settings
from millsight.nn.assignment import DetectionTargets
from millsight.nn.blocks import normalize_exposure

TILES = torch.from_numpy(np.random.default_rng(0).integers(0, 255, (2, 64, 64, 1), np.uint8))
TARGETS = DetectionTargets(torch.tensor([[[8.0, 8, 40, 40]]] * 2), torch.zeros(2, 1).long(), TILES)
MAP_USERS = [
    "membership_input",
    "fuzzy_convolution",
    "piecewise_pooling",
    "piecewise_interpolation",
]
ALL_OFF = dict.fromkeys(
    [*MAP_USERS, "fuzzy_centres", "class_memberships", "mask_weight", "variance_weight"], 0
)


def build_network(**enabled_parts):
    torch.manual_seed(0)
    return FuzzyYolo(FuzzyYoloSettings(backbone="nano", **ALL_OFF | enabled_parts), 2, 1, False)


def compute_loss(network):
    torch.manual_seed(0)
    return network.compute_loss(TILES, TARGETS)[0]


@pytest.fixture(scope="module")
def plain_network():
    torch.manual_seed(0)
    return YoloV10(YoloV10Settings(answer_with="best"), 2, 1, False)


def test_fuzzy_yolo_all_parts_off_equals_yolov10(plain_network):
    network = build_network(schedule="one-stage")
    assert network.state_dict().keys() == plain_network.state_dict().keys()
    assert network.extras == ()
    assert compute_loss(network) == compute_loss(plain_network)


@pytest.mark.parametrize(
    ("part", "layers", "extras"),
    [
        ("membership_input", {"membership"}, ("heat",)),
        ("fuzzy_convolution", {"membership", "convolutions"}, ("heat",)),
        ("piecewise_pooling", {"membership", "joins"}, ("heat",)),
        ("piecewise_interpolation", {"membership"}, ("heat",)),
        ("fuzzy_centres", {"centre_widths"}, ("centre_width",)),
        ("class_memberships", {"spreads"}, ()),
    ],
)
def test_fuzzy_yolo_one_part_on_adds_only_its_layers_and_trains_them(
    part, layers, extras, plain_network
):
    network = build_network(**{part: True})
    compute_loss(network).backward()
    plain_names = plain_network.state_dict().keys()
    added = [
        (name, weight) for name, weight in network.named_parameters() if name not in plain_names
    ]
    assert {name.split(".")[0] for name, _ in added} == layers
    assert {name.split(".")[0] for name, weight in added if weight.grad.any()} == layers
    assert network.extras == extras


@pytest.mark.parametrize("weight_name", ["mask_weight", "variance_weight"])
@torch.no_grad()
def test_fuzzy_yolo_loss_weight_scales_its_own_term(weight_name):
    # An untrained membership map is 0.5 everywhere.
    expected_terms = {
        "mask_weight": compute_dice_loss(
            torch.full((2, 1, 16, 16), 0.5),
            torch.nn.functional.avg_pool2d(TILES.permute(0, 3, 1, 2) / 255, 4),
        ),
        "variance_weight": normalize_exposure(TILES)
        .unfold(2, 32, 32)
        .unfold(3, 32, 32)
        .var((4, 5), correction=0)
        .mean(),
    }
    network = build_network(membership_input=True)
    base_loss = compute_loss(network)
    network.settings = network.settings.model_copy(update={weight_name: 3})
    assert (compute_loss(network) - base_loss).item() == pytest.approx(
        3 * expected_terms[weight_name].item(), rel=1e-3
    )
