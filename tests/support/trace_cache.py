"""Traces each architecture once in a test run, since a trace takes longer than a short training."""

import hashlib
import logging
from unittest.mock import patch

import onnx_ir
import torch
from filelock import FileLock
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from millsight.nn import onnx_export


class CallRecorder(TorchFunctionMode):
    """Hashes every call into PyTorch with its arguments, and tensors by their shape alone."""

    def __init__(self):
        super().__init__()
        self.digest = hashlib.sha256()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        arguments = tree_map_only(torch.Tensor, lambda tensor: tensor.shape, (args, kwargs))
        self.digest.update(f"{function.__name__}{arguments}".encode())
        return function(*args, **kwargs or {})


def cache_traces(directory):
    """Return a patch under which exports keep their traces in `directory`."""
    trace_module = onnx_export.trace_module

    def trace_once(module, example, dynamic_axes):
        with torch.no_grad(), CallRecorder() as recorder:
            module(example)
        weights = dict(module.named_parameters()) | dict(module.named_buffers())
        recorder.digest.update(" ".join(weights).encode())
        path = directory / f"{recorder.digest.hexdigest()}.onnx"
        # PyTorch renders every graph as text if its logger has a handler, and pytest adds one.
        with (
            FileLock(f"{path}.lock"),
            patch.object(logging.getLogger("torch.__trace"), "handlers", []),
        ):
            if not path.exists():
                onnx_ir.save(trace_module(module, example, dynamic_axes), path)
        model = onnx_ir.load(path)
        for name in weights.keys() & model.graph.initializers.keys():
            values = weights[name].detach().numpy().copy()
            model.graph.initializers[name].const_value = onnx_ir.tensor(values, name=name)
        return model

    return patch.object(onnx_export, "trace_module", trace_once)
