"""The device to train on, and the other processes that `torchrun` started."""

import ctypes
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed, nn

from millsight.core.arrays import Array
from millsight.core.parallel import WORKER_COUNT

ValueT = TypeVar("ValueT")

_MAX_LOADER_WORKERS = 4
_MAX_BATCH_SCALE = 4
_MIN_STEPS_PER_EPOCH = 15


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def is_on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def loader_worker_count(self) -> int:
        """The processes that sample batches. On a CPU they would only slow the network."""
        return min(WORKER_COUNT, _MAX_LOADER_WORKERS) if self.is_on_gpu else 0

    def compute_batch_scale(self, steps_per_epoch: float) -> int:
        """Return the factor on a batch size that gives `steps_per_epoch` on a CPU.

        A GPU step takes about as long for a larger batch, but a small data set needs its steps.
        """
        if not self.is_on_gpu:
            return 1
        return max(1, min(int(steps_per_epoch / _MIN_STEPS_PER_EPOCH), _MAX_BATCH_SCALE))

    def autocast(self) -> torch.autocast:
        """Return a context in which a GPU that has bfloat16 uses it for convolutions."""
        has_bfloat16 = self.is_on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16)

    def broadcast(self, value: ValueT) -> ValueT:
        """Return the main process's `value` in every process. Their clocks and disks differ."""
        if self.world_size == 1:
            return value
        objects = [value]
        distributed.broadcast_object_list(objects)
        return objects[0]

    def move_to_device(self, network: nn.Module) -> None:
        """Move `network` to this process's device, in the channels-last memory format."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def to_tensors(self, arrays: Iterable[Array]) -> list[torch.Tensor]:
        """Return `arrays` as tensors on this process's device."""
        tensors = [torch.from_numpy(array) for array in arrays]
        if not self.is_on_gpu:
            return tensors
        # A copy from pageable memory would wait for the kernels queued before it.
        return [tensor.pin_memory().to(self.device, non_blocking=True) for tensor in tensors]

    def average_gradients(self, network: nn.Module) -> None:
        """Replace the gradients of `network` with their mean over all processes."""
        if self.world_size > 1:
            gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
            flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.world_size
            distributed.all_reduce(flat)
            parts = torch.split(flat, [gradient.numel() for gradient in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view(gradient.shape))


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Select the device, and join the process group if `torchrun` started this process."""
    _disable_malloc_trim()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    has_nccl = device.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("nccl" if has_nccl else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _disable_malloc_trim() -> None:
    """By default glibc hands each large tensor back to the kernel, to fault it in next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**30)
