"""Frames that the caller of `millsight.line` passes as arrays."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from millsight.core.errors import SourceError
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import (
    DroppedFrames,
    Frame,
    FrameSource,
    LineSource,
    SourceContext,
    SourceItems,
    SourceLocation,
)


class ArraySource(FrameSource):
    """An iterable of arrays, with None for a dropped frame, or a mapping of those by camera."""

    def __init__(self, context: SourceContext) -> None:
        self._arrays = context.arrays

    @staticmethod
    def accepts_source(source: LineSource) -> bool:
        return not isinstance(source, str | Path)

    @staticmethod
    def locate_camera(
        source: LineSource, config: BaseLineConfig, camera: CameraConfig
    ) -> SourceLocation:
        names = [camera.name for camera in config.camera]
        provided_names = set(source) if isinstance(source, Mapping) else {names[0]}
        if provided_names != set(names):
            raise SourceError(
                f"source must be a dictionary with frames for each of: {', '.join(names)}"
            )
        return SourceLocation()

    def read_items(self, position: SourcePosition) -> SourceItems:
        # Cameras reuse their buffers, read-only ones too, and reading runs ahead of inspection.
        copy = None if isinstance(self._arrays, list | tuple) else True
        yield None
        for array in self._arrays:
            if array is None:
                yield DroppedFrames("a frame was dropped")
            else:
                yield Frame(np.array(array, copy=copy))
