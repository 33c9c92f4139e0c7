from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrize

from millsight.runtime.manifest import DefectClass
from millsight.runtime.metal.config import MetalConfig, SurfaceLimits
from millsight.training.quality.fitting import fit_ood_scorer
from millsight.training.quality.inheritance import extend_metal_config, extend_ood_scorer
from millsight.training.retention.provisional_classes import (
    detach_retained_classes,
    find_provisional_classes,
)
from millsight.training.retention.trust_region import BoundedUpdate, measure_input_moments


@given(seed=st.integers(0, 99), update_scale=st.floats(0.1, 1e4))
def test_bounded_update_any_size_moves_outputs_within_radius(seed, update_scale):
    torch.manual_seed(seed)
    layer, images = nn.Conv2d(4, 6, 3, bias=False), torch.randn(4, 4, 12, 12).cumsum(1)
    expected = layer(images).detach()
    moments = measure_input_moments({"layer": layer}, lambda: layer(images))["layer"]
    update = BoundedUpdate(layer.weight, moments, 0.05, slice(0))
    parametrize.register_parametrization(layer, "weight", update)
    nn.init.normal_(update.update, std=update_scale)
    deviations = expected.std((0, 2, 3), keepdim=True)
    assert 0 < ((layer(images) - expected) / deviations).square().mean().sqrt() <= 0.05


def test_extend_ood_scorer_accepts_new_surface_and_raises_no_score():
    old, new, foreign = np.random.default_rng(0).normal(size=(3, 200, 8)).astype(np.float32)
    parent = fit_ood_scorer(old)
    scorer = extend_ood_scorer(parent, 2.5, new + 9)
    assert parent.compute_ood_scores(new + 9).min() > 2.5 > scorer.compute_ood_scores(new + 9).max()
    assert (scorer.compute_ood_scores(old) <= parent.compute_ood_scores(old) + 1e-5).all()
    assert scorer.compute_ood_scores(foreign - 9).min() > 2.5


def test_extend_metal_config_widens_appearance_but_not_defect_limits():
    parent = MetalConfig(limits=SurfaceLimits(max_saturated_fraction=0.7, min_detail=1))
    fitted = SurfaceLimits(max_saturated_fraction=0.3, min_detail=0.1, max_hole_area=900)
    limits = extend_metal_config(parent, MetalConfig(limits=fitted)).limits
    actual = limits.max_saturated_fraction, limits.min_detail, limits.max_hole_area
    assert actual == pytest.approx((0.7, 0.1, parent.limits.max_hole_area))


def make_retaining_job(labels):
    """The parent knows "pit". There is an image for each of `labels`, and "stain" is harmless."""
    names = "pit", "dent", "stain", "fold"
    classes = [DefectClass(name=name, threshold=0.5, harmless=name == "stain") for name in names]
    train = [SimpleNamespace(digest=index, labels=(label,)) for index, label in enumerate(labels)]
    return SimpleNamespace(
        retains_parent=True, classes=classes, retained_classes=classes[:1], train=train * 8
    )


def test_find_provisional_classes_lists_only_new_harmful_and_rare_ones():
    job = make_retaining_job(["pit", "stain", *["Dent"] * 29, *["fold"] * 30])
    assert find_provisional_classes(job) == [1]


def test_detach_retained_classes_stops_their_gradient_on_marked_images_only():
    network = nn.ModuleDict({"head": nn.Conv2d(1, 8, 1)})
    network.class_layers = ("head",)
    with detach_retained_classes(make_retaining_job([]), network, np.array([True, False, False])):
        network.head(torch.ones(3, 1, 1, 1)).sum().backward()
    assert network.head.bias.grad.tolist() == [2, 2, 3, 3, 3, 3, 3, 3]
    assert not network.head._forward_hooks
