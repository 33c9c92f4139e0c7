"""The limits on the age of stored results."""

from typing import Annotated

from pydantic import Field

from millsight.core.schema import StrictModel

# 0 is refused, since it could be meant as "off" and would delete everything.
RetentionDays = Annotated[float, Field(gt=0, le=36_500)]


class RetentionConfig(StrictModel):
    """What a running line deletes, each hour. Held coils are never deleted."""

    record_days: RetentionDays | None = None
    """The line's coils and cleared alarms that are older than this are deleted from the store. By
    default, none are."""
    output_days: RetentionDays | None = None
    """The coil directories in `--out` that are older than this are deleted. By default, none
    are."""

    @property
    def is_enabled(self) -> bool:
        return bool(self.record_days or self.output_days)
