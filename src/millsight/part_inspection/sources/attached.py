"""Images that come with the trigger."""

from millsight.core.arrays import Array
from millsight.core.errors import ImageError
from millsight.core.part_records import PartCode
from millsight.part_inspection.sources.base import Failure, FrameRequest, PartFrame, ViewSource
from millsight.part_inspection.triggers import Trigger


class AttachedSource(ViewSource):
    """The source of a view that has no `source` key."""

    def request_frame(self, trigger: Trigger, deadline: float) -> FrameRequest:
        return _AttachedRequest(self, trigger.images.get(self.config.name))


class _AttachedRequest(FrameRequest):
    def __init__(self, source: ViewSource, image: bytes | Array | None) -> None:
        self._source, self._image = source, image
        self.failure = None
        if image is None:
            self.failure = Failure(PartCode.MISSING_VIEW, "the trigger has no image for this view")

    def wait_for_frame(self) -> PartFrame | None:
        if not isinstance(self._image, bytes):
            return None if self._image is None else PartFrame(self._image)
        try:
            return self._source.decode_file(self._image)
        except ImageError as error:
            self.failure = Failure(PartCode.UNREADABLE, str(error))
            return None
