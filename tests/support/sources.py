"""Reading of frame sources without a line."""

from pathlib import Path

import numpy as np
import pytest

from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import DroppedFrames, Frame, SourceContext
from millsight.streaming.sources.directory import DirectorySource

STRIP_PIXELS = np.random.default_rng(0).integers(0, 256, (640, 96), np.uint8)


def open_directory(path, position=None, started_at=float("inf"), **config):
    defaults = {"wait_seconds": 0, "camera": [{"overlap_rows": 0}]}
    config = LineConfig.model_validate(defaults | config)
    source = DirectorySource(SourceContext(str(path), config, started_at=started_at))
    return source.read_items(position or SourcePosition())


def read_directory(path, **options):
    return list(open_directory(path, **options))


def list_dropped(items):
    return [item for item in items if isinstance(item, DroppedFrames)]


def stack_frames(items):
    return np.concatenate([item.array for item in items if isinstance(item, Frame)])


def find_genicam_producer():
    """Return the path of the simulated GenTL producer in the `genicam` package."""
    return str(Path(pytest.importorskip("genicam").__file__).with_name("viky.cti"))
