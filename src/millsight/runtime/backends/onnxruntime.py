"""ONNX graphs through ONNX Runtime, for CUDA. The package is imported only when it is used."""

from collections.abc import Sequence
from typing import Any

import cv2

from millsight.core.arrays import Array
from millsight.core.errors import ConfigError, require_packages
from millsight.runtime.backends.base import InferenceSession

CUDA_PROVIDER = "CUDAExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
_ERROR_LOG_LEVEL = 3


def require_provider(provider: str, device_name: str) -> None:
    """Raise an error that names `device_name` unless ONNX Runtime is installed with `provider`."""
    require_packages("onnxruntime", extra="cuda", feature=f"device {device_name!r}")
    import onnxruntime

    if provider not in onnxruntime.get_available_providers():
        raise ConfigError(
            f"device {device_name!r} is not available: the installed ONNX Runtime has no "
            f"{provider}. Uninstall onnxruntime, and install Millsight with its cuda extra"
        )


class OnnxRuntimeSession(InferenceSession):
    def __init__(self, graph: bytes, provider: str, device_index: int = 0) -> None:
        """Load the ONNX model `graph` on the execution `provider`'s device `device_index`."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        cv2.setNumThreads(1)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERROR_LOG_LEVEL
        options.intra_op_num_threads = 1  # Work is spread by image, on the callers' threads.
        # Without VNNI instructions, the default INT8 kernels saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
        provider_options: dict[str, Any] = {}
        if provider == CUDA_PROVIDER:
            onnxruntime.preload_dlls()
            # TF32 would round box coordinates, and an exhaustive search stalls on each new shape.
            provider_options = {
                "device_id": device_index,
                "use_tf32": 0,
                "cudnn_conv_algo_search": "HEURISTIC",
            }
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, [(provider, provider_options)], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's exceptions share no other base class.
            cause = str(error).strip().splitlines()[0]
            raise ConfigError(f"{provider} cannot load the model's graph: {cause}") from error
        # If a provider's libraries fail to load, ONNX Runtime only warns, and uses the CPU.
        if self._session.get_providers()[0] != provider:
            raise ConfigError(
                f"device 'cuda:{device_index}' is not available: ONNX Runtime cannot start "
                f"{provider}. Check the NVIDIA driver, and the CUDA and cuDNN libraries"
            )
        self._session.disable_fallback()
        self._input_name = self._session.get_inputs()[0].name

    def __call__(self, batch: Array) -> Sequence[Array]:
        return self._session.run(None, {self._input_name: batch})
