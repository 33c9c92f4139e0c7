"""What every class in `SOURCES` must do. A new source needs an entry in `SOURCE_CASES`."""

import threading
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import psutil
import pytest
from support.line import split_into_frames, write_frames
from support.servers import wait_until
from support.sources import STRIP_PIXELS, find_genicam_producer, list_dropped, stack_frames

from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.streaming.config import LineConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import Frame, SourceSpec
from millsight.streaming.sources.registry import (
    SOURCES,
    can_resume_source,
    is_resumable,
    open_source,
    resolve_sources,
)


class SourceCase(NamedTuple):
    source: Any
    config: dict
    expected_rows: np.ndarray | None
    """None for a source that never ends."""


def make_simulator_case(directory):
    table = {"width": 512, "frame_rows": 32, "frames": 4, "defects_per_megapixel": 0}
    strip = SimulatedStrip(512, 32, defects_per_megapixel=0, roll_pitch=1850)
    expected_rows = np.concatenate([strip.render_frame(index) for index in range(4)])
    return SourceCase("simulator", {"simulator": table}, expected_rows)


FRAMES = split_into_frames(STRIP_PIXELS, 150)
SOURCE_CASES = {
    "arrays": lambda _: SourceCase(FRAMES, {}, STRIP_PIXELS),
    "simulator": make_simulator_case,
    "genicam": lambda _: SourceCase(find_genicam_producer(), {"camera": [{"serial": "0"}]}, None),
    "files": lambda directory: SourceCase(write_frames(directory, FRAMES), {}, STRIP_PIXELS),
}


class ResolvedSource:
    def __init__(self, case):
        self.case, self.config = case, LineConfig.model_validate({"wait_seconds": 0} | case.config)
        (spec,) = resolve_sources(case.source, self.config, live=False)
        # A worker process receives both as JSON.
        self.spec = SourceSpec.model_validate_json(spec.model_dump_json())
        self.config = LineConfig.model_validate_json(self.config.model_dump_json())

    def open(self, position=None):
        position = position or SourcePosition()
        return closing(
            open_source(self.spec, self.config, 0, position, bool, self.case.source, float("inf"))
        )

    def read(self, position=None):
        with self.open(position) as items:
            max_count = 4 if self.case.expected_rows is None else None
            return list(islice(filter(None, items), max_count))


@pytest.fixture(params=SOURCES)
def kind(request):
    return request.param


@pytest.fixture
def source(kind, tmp_path):
    return ResolvedSource(SOURCE_CASES[kind](tmp_path))


def test_source_is_selected_for_its_case(kind, source):
    assert source.spec.kind == kind


def test_source_yields_none_once_open(source):
    with source.open() as items:
        assert next(items) is None


def test_source_yields_every_row_once(source):
    items, expected = source.read(), source.case.expected_rows
    contents = [item.array.tobytes() for item in items if isinstance(item, Frame)]
    assert len(set(contents)) == len(contents) > 1
    if expected is not None:
        assert np.array_equal(stack_frames(items).squeeze(), expected) and not list_dropped(items)


def test_source_resumes_from_every_position_if_resumable(source):
    items = source.read()
    indices = [index for index, item in enumerate(items) if isinstance(item, SourcePosition)]
    assert bool(indices) == is_resumable(source.spec)
    for index in indices:
        assert can_resume_source(source.spec, items[index])
        resumed = source.read(items[index])
        assert np.array_equal(stack_frames(resumed), stack_frames(items[index:]))


def test_source_closed_early_releases_threads_and_files(source):
    process, threads = psutil.Process(), set(threading.enumerate())
    open_paths = {file.path for file in process.open_files()}
    for _ in range(2):  # A device that was left open could not be opened again.
        with source.open() as items:
            assert len(list(islice((item for item in items if isinstance(item, Frame)), 2))) == 2
    wait_until(lambda: set(threading.enumerate()) <= threads, 10)
    assert {file.path for file in process.open_files()} <= open_paths
