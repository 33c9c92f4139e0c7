import math

import pytest
import torch
from support.training import FakeClock

from millsight.methods.conv1d.network import Conv1dNetwork
from millsight.methods.conv1d.settings import Conv1dSettings
from millsight.methods.conv1d.trainer import Conv1dTrainer
from millsight.training.checkpoint import CheckpointFile
from millsight.training.trainer import DivergenceError

ROWS = torch.linspace(-1, 1, 40).reshape(10, 4)
SECONDS_PER_STEP = 10


def build_trainer(directory, rows=ROWS, deadline=math.inf, interrupt_seconds=math.inf):
    torch.manual_seed(0)
    network, clock = Conv1dNetwork(4, 2, 2), FakeClock()

    def advance_clock(*_):
        clock.seconds += SECONDS_PER_STEP
        if clock.seconds > interrupt_seconds:
            raise KeyboardInterrupt

    network.register_forward_hook(advance_clock)
    settings, checkpoint = Conv1dSettings(batch=3), CheckpointFile(directory, "fit")
    return Conv1dTrainer(network, rows, torch.ones(10, 2), settings, 3, deadline, checkpoint, clock)


@pytest.mark.parametrize(("deadline", "expected_epochs"), [(math.inf, 3), (50, 1.3), (-1, 0.3)])
def test_conv1d_trainer_stops_at_last_epoch_or_deadline(deadline, expected_epochs, tmp_path):
    trainer = build_trainer(tmp_path, deadline=deadline)
    trainer.train()
    assert trainer.get_completed_epochs() == pytest.approx(expected_epochs)


def test_conv1d_trainer_nan_rows_raises_divergence(tmp_path):
    with pytest.raises(DivergenceError):
        build_trainer(tmp_path, torch.full((10, 4), torch.nan)).train()


def test_conv1d_trainer_resumed_run_ends_with_weights_of_unbroken_run(tmp_path):
    unbroken = build_trainer(tmp_path / "unbroken")
    unbroken.train()
    with pytest.raises(KeyboardInterrupt):
        build_trainer(tmp_path, interrupt_seconds=7 * SECONDS_PER_STEP).train()
    resumed = build_trainer(tmp_path)
    assert resumed.state.step == 5
    resumed.train()
    expected, actual = (run.networks["network"].state_dict() for run in (unbroken, resumed))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
