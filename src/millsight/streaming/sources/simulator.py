"""Simulated strip, with edges, wander, uneven light, defects and roll marks."""

import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from millsight.core.schema import StrictModel
from millsight.imaging.strip_simulation import SimulatedStrip
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import (
    Frame,
    FrameSource,
    LineSource,
    SourceContext,
    SourceItems,
    SourceLocation,
)

SIMULATOR = "simulator"
_DEFAULT_ROWS_PER_SECOND = 1000
_POLL_SECONDS = 0.1


class SimulatorConfig(StrictModel):
    """The strip that the source `simulator` generates."""

    width: int = Field(default=2048, ge=512, le=16384)
    """The width of a frame in pixels."""
    frame_rows: int = Field(default=512, ge=16, le=8192)
    """The height of a frame in pixels."""
    frames: int = Field(default=48, ge=1)
    """The number of frames."""
    defects_per_megapixel: float = Field(default=0.2, ge=0, le=100)
    """The mean density of random defects."""
    roll_pitch_rows: float | None = Field(default=1850, ge=100)
    """The pitch of the roll marks that the first camera sees, in rows."""
    seed: int = Field(default=0, ge=0)
    """The random seed."""
    live: bool = False
    """Deliver frames in real time, as a camera does: at the line's speed, or else at 1,000 rows a
    second."""


class SimulatorSource(FrameSource):
    """The source `simulator`, unless a file or directory has that name."""

    config_class = SimulatorConfig
    is_resumable = True
    is_simulated = True

    def __init__(self, context: SourceContext) -> None:
        self._config = config = context.config.get_table(SimulatorConfig)
        self._rows_per_second = (
            context.config.line_rate_hz
            or context.config.rows_per_second
            or _DEFAULT_ROWS_PER_SECOND
        )
        self._strip = SimulatedStrip(
            config.width,
            config.frame_rows,
            defects_per_megapixel=config.defects_per_megapixel,
            roll_pitch=config.roll_pitch_rows if context.camera_index == 0 else None,
            seed=config.seed + context.camera_index,
        )

    @staticmethod
    def accepts_source(source: LineSource) -> bool:
        return isinstance(source, str) and source == SIMULATOR and not Path(source).exists()

    @staticmethod
    def locate_camera(
        source: LineSource, config: BaseLineConfig, camera: CameraConfig
    ) -> SourceLocation:
        return SourceLocation(is_live=config.get_table(SimulatorConfig).live)

    def read_items(self, position: SourcePosition) -> SourceItems:
        frame_seconds = self._config.frame_rows / self._rows_per_second
        yield None
        started_at = time.monotonic()
        for index in range(int(position.file or 0), self._config.frames):
            array = self._strip.render_frame(index)
            if self._config.live:
                yield from _wait_until(started_at + (index + 1) * frame_seconds)
            yield SourcePosition(file=str(index))
            yield Frame(array)


def _wait_until(deadline: float) -> Iterator[None]:
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        time.sleep(min(remaining_seconds, _POLL_SECONDS))
        yield None
