import safetensors.torch
import torch

from millsight.training.checkpoint import CheckpointFile


def test_checkpoint_file_truncated_is_ignored(tmp_path):
    file, content = (
        CheckpointFile(tmp_path, "job"),
        safetensors.torch.save({"weight": torch.ones(9)}),
    )
    file.write(content)
    assert file.read() == content
    file.write(content[:-4])
    assert file.read() is None


def test_checkpoint_file_of_another_format_is_ignored(tmp_path, monkeypatch):
    file = CheckpointFile(tmp_path, "job")
    file.write(safetensors.torch.save({"weight": torch.ones(9)}))
    monkeypatch.setattr("millsight.training.checkpoint.CHECKPOINT_FORMAT", 99)
    assert file.read() is None
