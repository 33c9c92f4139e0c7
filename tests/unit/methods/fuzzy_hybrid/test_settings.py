import pytest
import torch

from millsight.methods.fuzzy_hybrid.settings import FuzzyHybridSettings
from millsight.training.optimizers import build_optimizers, compute_learning_rate_factor
from millsight.training.state import TrainerState


def test_paper_preset_explicit_setting_overrides_it():
    settings = FuzzyHybridSettings(preset="paper", size=320)
    assert (settings.backbone, settings.size) == ("efficientnet_b3.ra2_in1k", 320)


def test_paper_preset_classifier_uses_dataset_normalization():
    assert FuzzyHybridSettings(preset="paper").get_classifier_settings().normalization == "dataset"


def test_paper_preset_trains_with_adam_at_constant_rates_without_ema():
    settings = FuzzyHybridSettings(preset="paper")
    recipe = settings.build_recipe(0.5)
    assert recipe == settings.get_classifier_settings().build_recipe(0.5)
    (optimizer,) = build_optimizers(torch.nn.Linear(32, 32, bias=False), recipe)
    (group,) = optimizer.param_groups
    assert type(optimizer) is torch.optim.Adam
    assert (group["weight_decay"], group["betas"][0], recipe.uses_ema) == (0.01, 0.9, False)
    states = [
        TrainerState(step=0, stage=1),
        TrainerState(step=500, progress=0.6, stage=1),
        TrainerState(step=900, progress=0.99),
    ]
    rates = [group["lr"] * compute_learning_rate_factor(recipe, state) for state in states]
    assert rates == pytest.approx([1e-4, 1e-4, 1e-5])
