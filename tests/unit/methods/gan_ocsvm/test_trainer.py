import pytest
import torch
from support.training import InterruptingProgress, make_job

from millsight.methods.gan_ocsvm.network import FewDefectGan
from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings
from millsight.methods.gan_ocsvm.trainer import GanTrainer
from millsight.training.trainer import DivergenceError


def build_trainer(directory, patches, **job_fields):
    torch.manual_seed(0)
    settings = GanOcsvmSettings(rounds=6, batch=6, width=8)
    return GanTrainer(
        make_job(directory, settings=settings, **job_fields),
        FewDefectGan(settings, 1),
        patches,
        None,
    )


def test_gan_trainer_after_interruption_restores_weights_and_runs_remaining_steps(tmp_path):
    patches = torch.rand(8, 1, 32, 32)
    interrupted = build_trainer(tmp_path, patches, progress=InterruptingProgress(0))
    with pytest.raises(KeyboardInterrupt):
        interrupted.train()
    progress = InterruptingProgress()
    resumed = build_trainer(tmp_path, patches, progress=progress)
    torch.testing.assert_close(
        resumed.networks["gan"].state_dict(), interrupted.networks["gan"].state_dict()
    )
    resumed.train()
    assert progress.step_count == 5
    assert [row[0] for row in resumed.build_metadata()["gan_losses"]] == [1, 2, 3, 4, 5, 6]


def test_gan_trainer_nan_patches_raises_divergence(tmp_path):
    with pytest.raises(DivergenceError):
        build_trainer(tmp_path, torch.full((8, 1, 32, 32), torch.nan)).train()
