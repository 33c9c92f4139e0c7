import multiprocessing
from functools import partial

import numpy as np
import pytest

from millsight.training.data.batch_loader import BatchLoader

# Other tests leave threads running, which Python 3.12 warns of at a fork.
pytestmark = pytest.mark.filterwarnings("ignore:This (process|DataLoader)")


class RecordingSampler:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.offset = 0

    def sample_batch(self, strength):
        return [self.rng.random(1), np.array([strength, self.offset])]

    def set_offset(self, offset):
        self.offset = offset


def load_batches(loader, count, strength=0.0):
    return np.array([np.concatenate(loader.load_batch(strength)) for _ in range(count)])


def test_loader_workers_draw_different_but_reproducible_batches():
    first, second = (load_batches(BatchLoader(RecordingSampler(), 2), 6)[:, 0] for _ in range(2))
    assert len(set(first)) == 6
    assert np.array_equal(first, second)


@pytest.mark.parametrize("worker_count", [0, 1])
def test_loader_strength_and_update_reach_sampler(worker_count):
    loader = BatchLoader(RecordingSampler(), worker_count)
    loader.update_sampler(partial(RecordingSampler.set_offset, offset=7))
    assert load_batches(loader, 3, strength=0.5)[-1, 1:].tolist() == [0.5, 7]


def test_loader_released_stops_workers():
    earlier_children = set(multiprocessing.active_children())
    loader = BatchLoader(RecordingSampler(), 1)
    (worker,) = set(multiprocessing.active_children()) - earlier_children
    del loader
    assert not worker.is_alive()
