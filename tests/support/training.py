"""Jobs, clocks and images for tests of training."""

import numpy as np
import pytest
import torch

from millsight.core.progress import Progress
from millsight.runtime.backends.openvino import OpenVinoSession, _compile_graph
from millsight.training.distributed import DistributedContext
from millsight.training.job import TrainingJob
from support.common import make_strip_image


class FakeClock:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds


class InterruptingProgress(Progress):
    """Raises `KeyboardInterrupt` once the job reaches `stop_fraction`."""

    def __init__(self, stop_fraction=float("inf")):
        self.stop_fraction = stop_fraction
        self.step_count = 0

    def advance(self, fraction, status, seconds_left=None):
        self.step_count += status != "exporting"
        if fraction >= self.stop_fraction:
            raise KeyboardInterrupt


def make_job(checkpoint_directory, **overrides):
    fields = {
        "method": "test",
        "settings": None,
        "train": [],
        "val": [],
        "classes": [],
        "start_time": 0.0,
        "seconds": None,
        "epochs": None,
        "seed": 0,
        "scale": None,
        "filters": (),
        "metal": None,
        "false_alarm_rate": 0.02,
        "start_from": None,
        "backbone_weights": None,
        "checkpoint_directory": checkpoint_directory,
        "fingerprint": "job",
        "distributed": DistributedContext(torch.device("cpu")),
        "progress": Progress(),
        "clock": FakeClock(),
    }
    return TrainingJob(**fields | overrides)


def make_marked_image(seed, kind, width=64):
    """Return an image and its boxes, with contrast that any method learns in a few dozen steps."""
    pixels, rng = make_strip_image(seed, 64, width), np.random.default_rng(seed)
    if kind is None:
        return pixels, []
    size = rng.integers(16, 26, 2)
    (x0, y0) = corner = rng.integers(2, (width, 64) - size - 2)
    x1, y1 = corner + size
    part = pixels[y0:y1, x0:x1]
    part[:] = part // 3 if kind == "hole" else part // 4 + 175
    return pixels, [(kind, (x0, y0, x1, y1))]


def assert_static_shape_matches(graph, tiles):
    """A long job switches to a graph of fixed shape, which OpenVINO compiles by another route."""
    session = OpenVinoSession(graph)
    import openvino  # After the session, which blocks its telemetry.

    request = _compile_graph(openvino.Core(), graph, tiles.shape)
    # In INT8, a last-digit difference can move a value to the next quantisation step.
    scores = session(tiles)[1]
    assert abs(request.infer(tiles)[1] - scores).sum() <= 0.03 * abs(scores).sum()


@pytest.fixture
def skip_quantization(monkeypatch):
    """Keep graphs in float32, for tests that do not examine INT8."""
    monkeypatch.setattr(
        "millsight.training.export.quantization.quantize_graph", lambda graph, *_: graph
    )
