"""The coil record, as `coil.json` holds it.

`along` counts from the coil's head and `across` from the strip's edge: in metres and millimetres
where the line's pixel size is known (`Coil.metric`), and otherwise both in pixels.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from millsight.core.boxes import Box
from millsight.core.coil_details import CoilDetails, HoldEntry
from millsight.core.coil_grading import CoilGrading
from millsight.core.grading_rules import Grade
from millsight.core.reasons import ReasonCode

COIL_FORMAT = 1

Span = tuple[float, float]
CoilState = Literal["running", "finished", "interrupted"]


class HoldCode(StrEnum):
    """Why the line holds a coil under any rules."""

    COIL_ID_LOST = "coil-id-lost"
    COIL_ID_ENCODING = "coil-id-encoding"
    COIL_ID_MISSING = "coil-id-missing"
    STARTER_MODEL = "starter-model"
    METADATA = "metadata"
    UNLISTED_PRODUCT = "unlisted-product"
    PLC = "plc"


class CoilHold(NamedTuple):
    code: HoldCode
    text: str

    def to_dict(self) -> HoldEntry:
        return {"code": self.code.value, "text": self.text}


@dataclass(frozen=True, slots=True)
class CoilDefect:
    """`id` counts from 1 within the coil, and `box` counts rows from the coil's start."""

    id: int
    label: str
    score: float
    box: Box
    harmless: bool
    face: str
    camera: str
    along: Span
    across: Span
    strip_width: float
    model: str
    model_label: str | None = None
    """What the model called it, where a person has corrected it."""
    area: float | None = None
    """Of its mask, in square pixels. None if the model gives boxes only."""

    def to_dict(self) -> dict[str, Any]:
        record = {name: getattr(self, name) for name in self.__slots__}
        return record | {name: list(record[name]) for name in ("box", "along", "across")}


@dataclass(frozen=True, slots=True)
class UninspectedSpan:
    """Strip that was not inspected. Without `across`, it is all that the camera covers."""

    face: str
    camera: str
    along: Span
    across: Span | None
    reason: str
    code: ReasonCode = ReasonCode.OTHER

    def to_dict(self) -> dict[str, Any]:
        across = self.across and list(self.across)
        record = {name: getattr(self, name) for name in self.__slots__}
        return record | {"along": list(self.along), "across": across, "code": self.code.value}


@dataclass(frozen=True)
class Coil:
    """One coil's defects, uninspected spans and grade."""

    name: str
    length: float
    """In metres if `metric`, otherwise in pixels."""
    width: float
    """In millimetres if `metric`, otherwise in pixels."""
    metric: bool = True
    faces: Sequence[str] = ("top",)
    defects: Sequence[CoilDefect] = ()
    uninspected: Sequence[UninspectedSpan] = ()
    state: CoilState = "finished"
    id: int = 0
    """Its number in the store."""
    key: str = ""
    """Unique among all stores. Signals name the coil by it."""
    line: str = ""
    started: datetime | None = None
    ended: datetime | None = None
    grading: CoilGrading | None = None
    """The `grade`, with its `reasons`, `cut`, `periodic` series and `rules`. None until graded."""
    details: CoilDetails = field(default_factory=CoilDetails)
    """`source`, `notice`, `models`, `rolls`, `screening`, `edges`; optionally `holds` and `welds`.

    Each entry of `holds` has a `code` and a `text`, and grades the coil `hold` under any rules.
    """
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the plant sent with the id: `product`, `customer`, `order` and `heat` as text,
    `width_mm` and `thickness_mm` as numbers, and any further keys. Each is optional."""

    @property
    def product(self) -> str | None:
        """The product that `metadata` names."""
        return self.metadata.get("product")

    @property
    def grade(self) -> Grade | None:
        """One of "release", "hold" and "reject", or None until the coil is graded."""
        return self.grading.grade if self.grading else None

    @property
    def coverage(self) -> float:
        """The fraction of the length that was inspected in full."""
        return compute_coverage(self.uninspected, self.length)

    def to_dict(self) -> dict[str, Any]:
        """Return the coil as `coil.json` holds it."""
        return {
            "coil": self.name,
            "metadata": self.metadata,
            "line": self.line,
            "state": self.state,
            "started": self.started and self.started.isoformat(),
            "ended": self.ended and self.ended.isoformat(),
            "units": get_units(self.metric),
            "length": self.length,
            "width": self.width,
            "faces": list(self.faces),
            "coverage": self.coverage,
            "grade": None,
            "reasons": [],
            "cut": None,
            "periodic": [],
            "rules": None,
            **(self.grading.to_dict() if self.grading else {}),
            **self.details,
            "defects": [defect.to_dict() for defect in self.defects],
            "uninspected": [span.to_dict() for span in self.uninspected],
            "id": self.id,
            "key": self.key,
            "format": COIL_FORMAT,
        }


def get_units(metric: bool) -> dict[str, str]:
    """Return the units of `along` and `across` for a coil that is `metric`, or is not."""
    return {"along": "m", "across": "mm"} if metric else {"along": "px", "across": "px"}


def format_length(length: float, metric: bool) -> str:
    """Return `length` with its unit: metres if `metric`, otherwise pixels."""
    return f"{length:,.3f} m" if metric else f"{length:,.0f} px"


def round_inward(span: Span, digits: int) -> Span | None:
    """Return the longest part of `span` whose ends have `digits` decimals, if there is one."""
    scale = 10**digits
    # The inner round removes floating-point error: 0.29 * 100 is 28.999...
    start, end = math.ceil(round(span[0] * scale, 6)), math.floor(round(span[1] * scale, 6))
    return (start / scale, end / scale) if end > start else None


def compute_union_length(spans: Iterable[Span]) -> float:
    """Return the length of the union of `spans`."""
    total, max_end = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, max_end), 0)
        max_end = max(max_end, end)
    return total


def compute_coverage(uninspected: Sequence[UninspectedSpan], length: float) -> float:
    """Return the fraction of `length` outside the `uninspected` spans, never rounded up to 1."""
    if not length:
        return 0.0
    fraction = round(1 - compute_union_length(span.along for span in uninspected) / length, 4)
    return max(min(fraction, 0.9999 if uninspected else 1), 0.0)
