import os
import socket
import subprocess
import sys

import pytest
from support.common import run_cli

import millsight


@pytest.mark.slow
def test_train_under_torchrun_two_processes_write_one_model(tiny_set, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    arguments = [
        "-m",
        "millsight",
        "train",
        tiny_set,
        "--out",
        tmp_path,
        "--backbone-weights",
        "starter",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(
        [sys.executable, *launcher.split(), *arguments, "--epochs", "20"],
        env=os.environ | loopback | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Model:") == 1
    training = millsight.load(tmp_path).bundle.manifest.training
    assert training["processes"] == 2
    assert training["validation"]["map50"] > 0.6


def test_train_offline_without_weights_suggests_backbone_weights(tiny_set, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    done = run_cli(
        "train",
        tiny_set,
        "--out",
        tmp_path / "model",
        "--method",
        "centernet",
        "--epochs",
        "0.1",
        env=os.environ | offline,
    )
    assert done.returncode == 2
    assert "--backbone-weights" in done.stderr
    assert not (tmp_path / "model" / "manifest.json").exists()
