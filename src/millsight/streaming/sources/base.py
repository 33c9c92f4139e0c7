"""The `FrameSource` protocol, and the items that a source yields."""

import math
import os
import re
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

from millsight.core.arrays import Array
from millsight.core.errors import SourceError
from millsight.core.schema import StrictModel
from millsight.streaming.config_sections import BaseLineConfig, CameraConfig
from millsight.streaming.messages import JsonModel, SourcePosition

FrameArrays = Iterable[Array | None]
LineSource = str | Path | FrameArrays | Mapping[str, FrameArrays]
"""The `source` argument of `millsight.line`."""
START_TIMEOUT_SECONDS = 120
"""How long a camera may take to open."""
# A path collapses the two slashes to one. A one-letter scheme is a Windows drive.
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)


class Frame(NamedTuple):
    """The next rows of the strip. The source must not write to `array` afterwards."""

    array: Array
    """Of the shape (H, W) or (H, W, C), in RGB order."""
    bits: int | None = None
    """The bit depth of 16-bit pixels, if the file or pixel format states it."""
    is_complete: bool = True
    """False for a run of rows from a longer image."""
    timestamp: float | None = None
    """The Unix time of the recording, if that is earlier than the read."""


class DroppedFrames(NamedTuple):
    """Strip without an image: `frame_count` frames of the previous height, or `row_count` rows."""

    reason: str
    frame_count: int = 1
    row_count: int | None = None
    length_known: bool = True
    """If False, the length is an estimate, and the coil is held under any rules."""


class CameraDisconnected(NamedTuple):
    """The camera is unreachable, and cannot tell how much strip passes meanwhile."""

    reason: str


class SourceTimeoutError(SourceError):
    """A growing source has become idle, so its last coil may be incomplete."""


SourceItem = Frame | DroppedFrames | CameraDisconnected | SourcePosition | None
SourceItems = Generator[SourceItem, None, None]


class SourceLocation(NamedTuple):
    """What one camera reads."""

    address: str | Path = ""
    """A resolved path, or any other text from which a worker process can open the source."""
    is_live: bool = False
    """A live source cannot wait, so frames that are not inspected in time are dropped."""


class SourceSpec(JsonModel):
    """A `SourceLocation` and its key in `SOURCES`. Its JSON is part of a checkpoint's identity."""

    kind: str
    path: bytes = b""
    live: bool = False

    @property
    def address(self) -> str:
        return os.fsdecode(self.path)


@dataclass(frozen=True)
class SourceContext:
    """The arguments of a `FrameSource`."""

    address: str
    config: BaseLineConfig
    camera_index: int = 0
    needs_colour: Callable[[], bool] = bool
    """Whether the current model uses colour. If not, a source may decode to grey."""
    arrays: FrameArrays = ()
    """The caller's frames, for a source that runs in the caller's process."""
    started_at: float = math.inf
    """The Unix time at which the line started."""

    @property
    def camera(self) -> CameraConfig:
        return self.config.camera[self.camera_index]


class FrameSource(Protocol):
    """The frames of one camera. Subclass it to inherit the defaults, and add it to `SOURCES`.

    Every process of the line imports every source, so import a large library in `read_items`.
    """

    config_class: ClassVar[type[StrictModel] | None] = None
    """The schema of its table in `line.toml`, in which every key needs a default."""
    is_resumable: ClassVar[bool] = False
    """Whether, unless it is live, it can continue from a `SourcePosition` that it has yielded."""
    is_simulated: ClassVar[bool] = False
    has_coil_directories: ClassVar[bool] = False
    """Whether its positions name coils, as `coils.begin = "folder"` requires."""

    def __init__(self, context: SourceContext) -> None: ...

    @staticmethod
    def accepts_source(source: LineSource) -> bool:
        """Whether this class reads `source`."""

    @staticmethod
    def locate_camera(
        source: LineSource, config: BaseLineConfig, camera: CameraConfig
    ) -> SourceLocation:
        """Validate `source` and `config` before the line starts, and return what `camera` reads."""

    @staticmethod
    def can_resume(address: str, position: SourcePosition) -> bool:
        """Whether the frames at `address` up to `position` are still those that were read."""
        return True

    def read_items(self, position: SourcePosition) -> SourceItems:
        """Yield the strip from `position` on: each row once, in a `Frame` or `DroppedFrames`.

        The first item is None, once the source is open and before acquisition starts. While it
        waits, it yields None at least once a second. A resumable source yields a `SourcePosition`
        before each frame from which it can continue. Closing the generator releases its resources.

        Raises:
            SourceError: If the source cannot be opened or read.
        """


def get_url_scheme(source: str | Path) -> str | None:
    """Return the scheme of `source`, such as "rtsp", or None if it is not a URL."""
    match = _URL.match(str(source))
    return match[1] if match else None


def resolve_existing_path(path: Path) -> Path:
    """Return `path` resolved, or raise `SourceError` if it does not exist."""
    if not path.exists():
        raise SourceError(f"{path}: no such file or directory")
    return path.resolve()
