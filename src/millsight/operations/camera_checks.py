"""The checks of `doctor` on cameras, and the frames with which it measures the PC's rate."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import MillsightError
from millsight.operations.checks import CheckResult
from millsight.operations.health import HealthLevel
from millsight.streaming.config import LineConfig
from millsight.streaming.config_sections import CameraConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.base import CameraDisconnected, DroppedFrames, Frame, SourceSpec
from millsight.streaming.sources.registry import open_source

_SAMPLE_TIMEOUT_SECONDS = 5
_MAX_SAMPLE_COUNT, _MAX_SAMPLE_BYTES = 8, 2**26
_MIN_BRIGHT_LEVEL, _MAX_SATURATED_FRACTION = 0.06, 0.5
_NOISE_FRAME_COUNT = 251  # More than the frames among which a line looks for repeats.


@dataclass
class CameraSample:
    """The first frames of a camera."""

    frames: list[Array] = field(default_factory=list)
    bits: int | None = None
    faults: list[str] = field(default_factory=list)


def sample_camera(spec: SourceSpec, config: LineConfig, camera_index: int) -> CameraSample:
    """Read a few frames from `spec`, for the camera `camera_index` of `config`."""
    sample, deadline = CameraSample(), math.inf
    items = open_source(spec, config, camera_index, SourcePosition(), bool, (), math.inf)
    with closing(items):
        for item in items:
            deadline = min(deadline, time.monotonic() + _SAMPLE_TIMEOUT_SECONDS)
            if isinstance(item, Frame):
                sample.frames.append(item.array)
                sample.bits = item.bits
            elif isinstance(item, DroppedFrames | CameraDisconnected):
                sample.faults.append(item.reason)
            is_full = sum(frame.nbytes for frame in sample.frames) > _MAX_SAMPLE_BYTES
            if is_full or len(sample.frames) == _MAX_SAMPLE_COUNT or time.monotonic() > deadline:
                break
    return sample


def check_camera(
    spec: SourceSpec, config: LineConfig, camera_index: int
) -> tuple[CheckResult, CameraSample]:
    """Check the frames of `spec`, for the camera `camera_index` of `config`, and return them."""
    camera = config.camera[camera_index]
    subject = f"camera {camera.name}"
    try:
        sample = sample_camera(spec, config, camera_index)
    except MillsightError as error:
        return CheckResult(subject, HealthLevel.FAILED, str(error)), CameraSample()
    if not sample.frames:
        text = next(iter(sample.faults), f"no frame came within {_SAMPLE_TIMEOUT_SECONDS} s")
        if config.encoder and not sample.faults:
            text += ", as expected if the strip is not moving"
            return CheckResult(subject, HealthLevel.WARNING, text), sample
        return CheckResult(subject, HealthLevel.FAILED, text), sample
    frame = sample.frames[-1]
    faults = sample.faults + list(_find_image_faults(sample, camera))
    text = "; ".join([f"frames of {frame.shape[1]} x {frame.shape[0]} pixels", *faults[:3]])
    return CheckResult(subject, HealthLevel.WARNING if faults else HealthLevel.OK, text), sample


def _find_image_faults(sample: CameraSample, camera: CameraConfig) -> Iterator[str]:
    frame = sample.frames[-1]
    bits = 8 if frame.dtype == np.uint8 else camera.bits or sample.bits
    if bits:
        levels = frame[::4, ::4] / (2**bits - 1)
        if np.quantile(levels, 0.95) < _MIN_BRIGHT_LEVEL:
            yield "they are dark: check the lamp, the lens cap and the exposure"
        elif np.mean(levels >= 1) > _MAX_SATURATED_FRACTION:
            yield "they are mostly saturated: shorten the exposure"
    if len(sample.frames) > 1 and np.array_equal(frame, sample.frames[-2]):
        yield "successive frames are identical: the camera may be frozen"


def get_frame_size(frame: Array, camera: CameraConfig) -> tuple[int, int]:
    """Return the pixels of `frame` along and across the strip, as `camera` is mounted."""
    height, width = frame.shape[:2]
    return (width, height) if camera.head in ("left", "right") else (height, width)


class FrameRepeater:
    """Repeats each camera's sample for a time, so that all cameras give equally many frames."""

    def __init__(self, samples: Mapping[str, CameraSample], seconds: float) -> None:
        """Repeat `samples`, which are by camera name, for `seconds` from the first frame."""
        self._samples, self._seconds = samples, seconds
        self._deadline = math.inf
        self._lock = threading.Lock()
        self.frame_count = 0
        """For each camera."""

    def generate_frames(self, camera_name: str) -> Iterator[Array]:
        """Yield the frames of `camera_name`. Each has new noise, or it would count as frozen."""
        frames = self._samples[camera_name].frames
        max_size = max(frame.size for frame in frames) + _NOISE_FRAME_COUNT
        noise = np.random.default_rng(0).integers(0, 2, max_size, np.uint8)
        for index in count():
            with self._lock:
                self._deadline = min(self._deadline, time.monotonic() + self._seconds)
                if time.monotonic() < self._deadline:
                    self.frame_count = max(self.frame_count, index + 1)
                if index >= self.frame_count:
                    return
            frame, offset = frames[index % len(frames)], index % _NOISE_FRAME_COUNT
            if frame.dtype.kind == "f":
                yield frame + noise[offset : offset + frame.size].reshape(frame.shape) * 1e-6
            else:
                yield frame ^ noise[offset : offset + frame.size].reshape(frame.shape)
