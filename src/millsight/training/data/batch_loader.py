"""Sampling batches ahead of a GPU, in worker processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from millsight.core.arrays import Array


class BatchSampler(Protocol):
    rng: np.random.Generator

    def sample_batch(self, strength: float) -> Sequence[Array]:
        """Return the arrays of a batch, augmented at `strength`."""


SamplerT = TypeVar("SamplerT", bound=BatchSampler)
SamplerUpdate = Callable[[Any], None]
BatchRequest = tuple[float, list[SamplerUpdate]]


@dataclass
class _RequestSource:
    """Yields the latest `strength` endlessly, with the updates queued since the last request."""

    strength: float = 0.0
    updates: list[SamplerUpdate] = field(default_factory=list)

    def __iter__(self) -> Iterator[BatchRequest]:
        while True:
            updates, self.updates = self.updates, []
            yield self.strength, updates


class _SamplerDataset(Dataset[list[Array]]):
    def __init__(self, sampler: BatchSampler) -> None:
        self.sampler = sampler

    def __getitem__(self, request: BatchRequest) -> list[Array]:
        strength, updates = request
        for update in updates:
            update(self.sampler)
        return list(self.sampler.sample_batch(strength))


def _seed_worker(worker_index: int) -> None:
    worker = get_worker_info()
    assert worker and isinstance(worker.dataset, _SamplerDataset)
    sampler = worker.dataset.sampler
    sampler.rng = sampler.rng.spawn(worker.num_workers)[worker_index]


class BatchLoader(Generic[SamplerT]):
    """Draws batches from a sampler. Any workers exit when the loader is garbage-collected.

    Workers are processes, because augmenting small crops holds the GIL most of the time.
    """

    def __init__(self, sampler: SamplerT, worker_count: int) -> None:
        """Give each of `worker_count` processes a copy of `sampler`. With 0, call it directly."""
        self.sampler = sampler
        self._requests = _RequestSource()
        self._batches = self._start_workers(worker_count) if worker_count else None

    def load_batch(self, strength: float) -> Sequence[Array]:
        """Return the next batch. With workers, `strength` applies a few batches later."""
        if self._batches is None:
            return self.sampler.sample_batch(strength)
        self._requests.strength = strength
        return [tensor.numpy() for tensor in next(self._batches)]

    def update_sampler(self, update: Callable[[SamplerT], None]) -> None:
        """Call the picklable `update` on the sampler, or on one worker's copy of it."""
        if self._batches is None:
            update(self.sampler)
        else:
            self._requests.updates.append(update)

    def _start_workers(self, worker_count: int) -> Iterator[list[Tensor]]:
        loader = DataLoader(
            _SamplerDataset(self.sampler),
            batch_size=None,
            sampler=self._requests,
            num_workers=worker_count,
            worker_init_fn=_seed_worker,
        )
        # OpenCV's thread pool does not survive a fork.
        thread_count = cv2.getNumThreads()
        cv2.setNumThreads(0)
        batches = iter(loader)
        cv2.setNumThreads(thread_count)
        return batches
