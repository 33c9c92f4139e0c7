"""The devices that run graphs, and the check that one is present."""

import re
from dataclasses import dataclass
from typing import Literal

from millsight.core.errors import ConfigError
from millsight.runtime.backends import onnxruntime, openvino

_OPENVINO_PATTERN = re.compile(r"(gpu|npu)(?:[:.](\d+))?")
_CUDA_PATTERN = re.compile(r"cuda(?:[:.](\d+))?")
_ONNX_RUNTIME_CPU = "onnxruntime-cpu"


@dataclass(frozen=True)
class Device:
    name: str
    """As `--device` takes it."""
    engine: Literal["openvino", "onnxruntime"]
    target: str
    """OpenVINO's device name, or ONNX Runtime's execution provider."""
    index: int = 0
    """Of a CUDA device."""


CPU = Device("cpu", "openvino", "CPU")


def resolve_device(name: str) -> Device:
    """Return the device `name`: cpu, gpu[:N], npu[:N], cuda[:N] or onnxruntime-cpu.

    Raises:
        MillsightError: If `name` is invalid, or this computer cannot use that device.
    """
    name = name.strip().lower()
    if name == CPU.name:
        return CPU
    if match := _OPENVINO_PATTERN.fullmatch(name):
        return Device(name, "openvino", _find_openvino_target(name, match[1].upper(), match[2]))
    if match := _CUDA_PATTERN.fullmatch(name):
        device = Device(name, "onnxruntime", onnxruntime.CUDA_PROVIDER, int(match[1] or 0))
    elif name == _ONNX_RUNTIME_CPU:
        device = Device(name, "onnxruntime", onnxruntime.CPU_PROVIDER)
    else:
        raise ConfigError(
            f"unknown device {name!r}; choose from: cpu, gpu, gpu:N, npu, cuda, cuda:N, "
            f"{_ONNX_RUNTIME_CPU}"
        )
    onnxruntime.require_provider(device.target, name)
    return device


def _find_openvino_target(name: str, kind: str, index: str | None) -> str:
    """OpenVINO calls a single device "GPU", and several "GPU.0", "GPU.1" and so on."""
    targets = openvino.list_devices()
    device_index = int(index or 0)
    for target in (f"{kind}.{device_index}", *([] if device_index else [kind])):
        if target in targets:
            return target
    available = ", ".join(target.lower().replace(".", ":") for target in targets)
    raise ConfigError(
        f"device {name!r} is not available; OpenVINO finds: {available}. It needs an Intel {kind} "
        "and its driver. For an NVIDIA GPU, use the device 'cuda'"
    )
