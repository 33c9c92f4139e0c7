"""The result for a discrete part, and the state of the cell that inspects parts."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from millsight.core.plant_messages import MESSAGE_FORMAT
from millsight.core.records import Defect


class PartCode(StrEnum):
    """Why a part passed or was rejected. A PLC gets the position, so add members at the end."""

    OK = "ok"
    DEFECT = "defect"
    REVIEW = "review"
    MISSING_VIEW = "missing_view"
    STALE_FRAME = "stale_frame"
    REPEATED_FRAME = "repeated_frame"
    UNREADABLE = "unreadable"
    WRONG_SIZE = "wrong_size"
    TIMEOUT = "timeout"
    STORE_UNAVAILABLE = "store_unavailable"
    OVERLOAD = "overload"
    INVALID_TRIGGER = "invalid_trigger"
    DUPLICATE_TRIGGER = "duplicate_trigger"
    SUPERSEDED = "superseded"
    STOPPED = "stopped"
    INTERNAL_ERROR = "internal_error"

    @property
    def number(self) -> int:
        """The position among the members, from 1."""
        return list(PartCode).index(self) + 1


@dataclass(frozen=True, slots=True)
class ViewResult:
    """The result for one view of a part."""

    name: str
    code: PartCode
    reason: str | None = None
    model: str | None = None
    score: float | None = None
    label: str | None = None
    defects: tuple[Defect, ...] = ()
    """In the pixels of the whole frame, without masks."""
    digest: str | None = None
    """A hash of the inspected pixels."""

    def to_dict(self) -> dict[str, Any]:
        """Return the view as the result message holds it."""
        return {
            "name": self.name,
            "code": self.code.value,
            "reason": self.reason,
            "model": self.model,
            "score": self.score,
            "label": self.label,
            "defects": [defect.to_dict() for defect in self.defects],
            "digest": self.digest,
        }


@dataclass(frozen=True, slots=True)
class PartResult:
    """The answer to one trigger."""

    id: str
    """Unique for each inspection of a part."""
    cell: str
    part: str
    """The part id of the trigger."""
    sequence: int | None
    time: datetime
    """When the trigger arrived."""
    protocol: str
    code: PartCode
    """A string enum: "ok", or why the part is rejected."""
    reason: str | None = None
    label: str | None = None
    """The class of the defect that rejected the part."""
    views: tuple[ViewResult, ...] = ()
    latency_ms: float | None = None
    """From the trigger's arrival to the answer."""
    duplicate: bool = False
    """Whether the trigger repeated an earlier one, and so was not counted."""

    @property
    def passed(self) -> bool:
        """Whether the part may go on."""
        return self.code is PartCode.OK

    @property
    def verdict(self) -> Literal["pass", "reject"]:
        """`passed`, as "pass" or "reject"."""
        return "pass" if self.passed else "reject"

    def to_dict(self) -> dict[str, Any]:
        """Return the result message."""
        return {
            "id": self.id,
            "kind": "part",
            "format": MESSAGE_FORMAT,
            "cell": self.cell,
            "time": self.time.isoformat(),
            "part": self.part,
            "sequence": self.sequence,
            "pass": self.passed,
            "verdict": self.verdict,
            "code": self.code.value,
            "reason": self.reason,
            "label": self.label,
            "latency_ms": self.latency_ms,
            "duplicate": self.duplicate,
            "views": [view.to_dict() for view in self.views],
        }


@dataclass(frozen=True, slots=True)
class CellStatus:
    """Whether a cell can pass parts, and its counts since it started."""

    cell: str
    problems: tuple[str, ...] = ()
    """What prevents a pass."""
    passed_count: int = 0
    rejected_count: int = 0

    @property
    def ready(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def describe_counts(self) -> str:
        """Return the counts as text."""
        return f"{self.passed_count:,} passed, {self.rejected_count:,} rejected"

    def to_dict(self) -> dict[str, Any]:
        """Return the status message."""
        return {
            "kind": "status",
            "format": MESSAGE_FORMAT,
            "cell": self.cell,
            "ready": self.ready,
            "problems": list(self.problems),
            "passed_count": self.passed_count,
            "rejected_count": self.rejected_count,
        }
