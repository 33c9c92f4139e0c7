"""The interface of a view's source."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from millsight.core.arrays import Array
from millsight.core.part_records import PartCode
from millsight.imaging.io import read_raw_image
from millsight.part_inspection.config import ViewConfig
from millsight.part_inspection.triggers import Trigger

MAX_FILE_BYTES = 128 * 2**20


class PartFrame(NamedTuple):
    """`bits` is the depth that the source states, and `content` the file, if there is one."""

    array: Array
    bits: int | None = None
    content: bytes | None = None


class Failure(NamedTuple):
    """Why a part is rejected."""

    code: PartCode
    reason: str


NO_FRAME = Failure(PartCode.MISSING_VIEW, "no frame arrived before the deadline")


class FrameRequest(ABC):
    """One part's claim to a frame."""

    failure: Failure | None = NO_FRAME
    """Why there is no frame so far. Another thread reads it at the deadline."""

    @abstractmethod
    def wait_for_frame(self) -> PartFrame | None:
        """Return the frame, or None with `failure` set, at the deadline at the latest."""


class ViewSource(ABC):
    """The frames of one view."""

    def __init__(self, config: ViewConfig, needs_colour: Callable[[], bool]) -> None:
        """`needs_colour` tells whether the view's current model uses colour."""
        self.config = config
        self._needs_colour = needs_colour

    @abstractmethod
    def request_frame(self, trigger: Trigger, deadline: float) -> FrameRequest:
        """Claim the frame for `trigger`, without blocking. It is called in trigger order.

        `deadline` is a value of `time.monotonic`.
        """

    def get_problem(self) -> str | None:
        """Return why no frame can arrive, if that is known."""
        return None

    def close(self) -> None:
        """Release the source."""
        return

    def decode_file(self, content: bytes) -> PartFrame:
        """Return the frame in the image file `content`, or raise `ImageError`."""
        return PartFrame(*read_raw_image(content, self._needs_colour()), content)
