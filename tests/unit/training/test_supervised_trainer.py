import numpy as np
import pytest
import torch
from support.training import InterruptingProgress, make_job

from millsight.nn.recipe import TrainingRecipe, TwoStageSchedule
from millsight.training.hooks import _VALIDATION_PROGRESS
from millsight.training.supervised_trainer import SupervisedTrainer
from millsight.training.trainer import DivergenceError

INPUTS = torch.linspace(-1, 1, 64).reshape(4, 16)


class TinyNetwork(torch.nn.Sequential):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = torch.nn.Linear(16, 16)
        self.head = torch.nn.Linear(16, 1)


@pytest.fixture(autouse=True)
def restore_validation_schedule(monkeypatch):
    """The schedule was imported at collection, before `shorten_training` replaced it."""
    monkeypatch.setattr("millsight.training.hooks._VALIDATION_PROGRESS", _VALIDATION_PROGRESS)


def run_trainer(
    job, recipe=None, validate=lambda _: (0.5, 0.5, 0.5), step_seconds=1.0, inputs=INPUTS
):
    """Train on a fixed batch. Each step is a quarter of an epoch, and advances the job's clock."""
    network = TinyNetwork()
    trainer = SupervisedTrainer(
        job, network, validate, "metric", recipe or TrainingRecipe(), export_seconds=20
    )

    def compute_batch_loss(_strength):
        job.clock.seconds += step_seconds
        return (network(inputs) - 1).square().mean(), 0.25

    trainer.fit(compute_batch_loss)
    return trainer


@pytest.mark.parametrize(("start_up_seconds", "step_seconds"), [(0, 5), (90, 7)])
def test_trainer_time_budget_ends_when_only_export_time_is_left(
    tmp_path, start_up_seconds, step_seconds
):
    job = make_job(tmp_path, seconds=300)
    job.clock.seconds = start_up_seconds
    trainer = run_trainer(job, step_seconds=step_seconds)
    assert job.clock() == pytest.approx(300 - 20, abs=step_seconds)
    assert trainer.state.progress == 1


def test_trainer_slow_validation_stays_within_time_budget(tmp_path):
    job = make_job(tmp_path, seconds=300)

    def validate(_network):
        job.clock.seconds += 10
        return 0.5, 0.5

    trainer = run_trainer(job, validate=validate, step_seconds=5)
    assert job.clock() == pytest.approx(300 - 20, abs=5)
    assert len(trainer.state.validations) == 3


@pytest.mark.parametrize("is_resumed", [False, True])
def test_trainer_slow_first_step_does_not_advance_schedule(tmp_path, is_resumed):
    if is_resumed:
        with pytest.raises(KeyboardInterrupt):
            run_trainer(make_job(tmp_path, seconds=300, progress=InterruptingProgress(0.2)))
    job = make_job(tmp_path, seconds=300)
    network, progress_by_step = TinyNetwork(), []
    trainer = SupervisedTrainer(job, network, lambda _: (0.5, 0.5), "metric", export_seconds=20)

    def compute_batch_loss(_strength):
        job.clock.seconds += 2 if progress_by_step else 100
        progress_by_step.append(trainer.state.progress)
        return network(INPUTS).square().mean(), 0.25

    trainer.fit(compute_batch_loss)
    assert np.diff(progress_by_step).max() < 0.02
    assert (trainer.resumed_seconds > 0) == is_resumed
    assert trainer.resumed_seconds + job.clock() == pytest.approx(300 - 20, abs=2)


def test_trainer_resumed_run_counts_interrupted_time(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_trainer(
            make_job(tmp_path, seconds=300, progress=InterruptingProgress(0.6)), step_seconds=5
        )
    job = make_job(tmp_path, seconds=300)
    trainer = run_trainer(job, step_seconds=5)
    assert trainer.resumed_seconds > 120
    assert trainer.resumed_seconds + job.clock() == pytest.approx(300 - 20, abs=5)


@pytest.mark.parametrize("stages", [None, TwoStageSchedule(0.9)])
def test_trainer_resumed_run_equals_uninterrupted_run(tmp_path, stages):
    recipe = TrainingRecipe(stages=stages)
    expected = run_trainer(make_job(tmp_path / "uninterrupted", epochs=10), recipe, step_seconds=4)
    with pytest.raises(KeyboardInterrupt):
        run_trainer(
            make_job(tmp_path, epochs=10, progress=InterruptingProgress(0.5)),
            recipe,
            step_seconds=4,
        )
    progress = InterruptingProgress()
    resumed = run_trainer(make_job(tmp_path, epochs=10, progress=progress), recipe, step_seconds=4)
    assert 20 < progress.step_count < 30
    assert np.array_equal(resumed.state.losses, expected.state.losses)
    torch.testing.assert_close(
        resumed.best_network.state_dict(), expected.best_network.state_dict(), rtol=0, atol=0
    )


def test_trainer_nan_loss_raises_divergence(tmp_path):
    with pytest.raises(DivergenceError, match="at step 1"):
        run_trainer(make_job(tmp_path, epochs=1), inputs=INPUTS * torch.nan)


def test_trainer_metric_falls_keeps_earlier_weights(tmp_path):
    biases = []

    def validate(network):
        biases.append(network.head.bias.item())
        return (1, 1) if len(biases) == 2 else (0, 0)

    trainer = run_trainer(make_job(tmp_path, epochs=5), validate=validate)
    assert trainer.best_network.head.bias.item() == biases[1] != biases[-1]


@pytest.mark.parametrize("uses_ema", [True, False])
def test_trainer_exported_weights_lag_only_with_ema(tmp_path, uses_ema):
    trainer = run_trainer(make_job(tmp_path, epochs=5), TrainingRecipe(uses_ema=uses_ema))
    latest = trainer.networks["network"].head.weight
    assert torch.equal(trainer.best_network.head.weight, latest) != uses_ema


@pytest.mark.parametrize(
    ("early_stop_metric", "expected_stage", "expected_steps"), [(0.4, 1, 4), (0.9, 2, 40)]
)
def test_trainer_two_stages_trains_backbone_only_if_first_stage_falls_short(
    tmp_path, early_stop_metric, expected_stage, expected_steps
):
    trainer = run_trainer(
        make_job(tmp_path, epochs=10), TrainingRecipe(stages=TwoStageSchedule(early_stop_metric))
    )
    assert (trainer.state.stage, trainer.state.step) == (expected_stage, expected_steps)
    is_unchanged = torch.equal(trainer.best_network.backbone.weight, TinyNetwork().backbone.weight)
    assert is_unchanged == (expected_stage == 1)
