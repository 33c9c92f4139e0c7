"""A PyTorch module behind the runtime's session interface."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

from millsight.core.arrays import Array
from millsight.runtime.backends.base import InferenceSession

# cuDNN keeps its execution plans per thread, and a pipeline starts new threads for each image.
_GPU_THREAD = ThreadPoolExecutor(1)


class TorchSession(InferenceSession):
    """Runs a module in place of its graph, so that validation uses the real pipeline."""

    def __init__(self, module: nn.Module) -> None:
        """`module` returns the graph's outputs, and stays on its current device."""
        self._module = module
        self._device = next(module.parameters()).device

    def __call__(self, batch: Array) -> list[Array]:
        if self._device.type == "cuda":
            return _GPU_THREAD.submit(self._run_module, batch).result()
        return self._run_module(batch)

    def _run_module(self, batch: Array) -> list[Array]:
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
            outputs = self._module(torch.from_numpy(batch).to(self._device))
        return [output.cpu().numpy() for output in outputs]
