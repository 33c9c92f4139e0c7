import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support.common import make_strip_image

import millsight
from millsight.runtime.backends import openvino
from millsight.runtime.backends.devices import resolve_device
from millsight.runtime.backends.openvino import OpenVinoSession, StaticShapeSession
from millsight.runtime.bundle import Bundle

BUNDLES = Path(__file__).parents[1] / "fixtures/release_1/bundles"
IMAGES = [make_strip_image(1, defect="hole")[0], make_strip_image(2)]


def test_load_onnxruntime_cpu_gives_same_verdicts_as_openvino(starter):
    model = millsight.load(device="onnxruntime-cpu")
    for actual, expected in zip(
        model.inspect_many(IMAGES), starter.inspect_many(IMAGES), strict=True
    ):
        assert (actual.verdict, actual.label) == (expected.verdict, expected.label)
        assert actual.score == pytest.approx(expected.score, abs=0.03)


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("GPU", ["CPU", "GPU"], "GPU"),
        ("gpu:0", ["CPU", "GPU"], "GPU"),
        ("gpu", ["CPU", "GPU.0", "GPU.1"], "GPU.0"),
        ("GPU.1", ["CPU", "GPU.0", "GPU.1"], "GPU.1"),
        ("npu", ["CPU", "NPU"], "NPU"),
    ],
)
def test_resolve_device_present_device_returns_its_target(monkeypatch, name, targets, expected):
    monkeypatch.setattr(openvino, "list_devices", lambda: targets)
    assert resolve_device(name).target == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gpu:63", "'gpu:63' is not available; OpenVINO finds: cpu"),
        ("cuda", "'cuda' is not available: the installed ONNX Runtime has no CUDA"),
        ("auto", "unknown device 'auto'"),
    ],
)
def test_load_missing_device_raises_config_error(monkeypatch, name, message):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(millsight.ConfigError, match=message):
        millsight.load(device=name)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_load_cuda_provider_that_cannot_start_does_not_fall_back(monkeypatch):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    with pytest.raises(millsight.ConfigError, match="CUDAExecutionProvider"):
        millsight.load(device="cuda:63")


def test_inspect_device_other_than_loaded_models_raises_config_error(starter, tmp_path):
    with pytest.raises(millsight.ConfigError, match="was loaded on the device 'cpu'"):
        millsight.inspect(tmp_path, tmp_path, model=starter, device="onnxruntime-cpu")


def test_static_shape_session_batch_gives_dynamic_sessions_outputs():
    bundle = Bundle.open(BUNDLES / "map")
    graph = bundle.parts[bundle.manifest.steps[0].graph]
    batch = np.stack([image[:64, :64, None] for image in IMAGES])
    pairs = zip(StaticShapeSession(graph, "CPU")(batch), OpenVinoSession(graph)(batch), strict=True)
    assert all(np.allclose(actual, expected, 0.01, 0.01) for actual, expected in pairs)


def test_import_inspect_does_not_import_onnxruntime():
    code = "import sys, millsight.api.inspect; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
