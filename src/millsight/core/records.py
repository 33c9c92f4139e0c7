"""The result record: one `Inspection` for each input, whatever the method."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any, Literal, Self

from millsight.core.boxes import Box
from millsight.core.errors import DataError
from millsight.core.reasons import REASON_TEXTS, ReasonCode, infer_reason_code

RECORD_FORMAT = 1

Verdict = Literal["error", "defect", "review", "ok"]
VERDICTS: tuple[Verdict, ...] = ("error", "defect", "review", "ok")
UNKNOWN_LABEL = "unknown"
"""The label of a defect that belongs to none of the model's classes."""
BUILT_IN_CLASSES = ("hole", "edge notch")
"""Labels that a line can report with any model."""

Mask = list[list[float]]
"""Polygons, each x, y, x, y... in source pixels. One inside another is a hole."""
# Only some methods give these, and a record has no key for a field that is None.
_DEFECT_EXTRAS = ("mask", "memberships", "centre_width", "area")
_INSPECTION_EXTRAS = ("row", "probabilities", "heat_map")


def _get_present_fields(owner: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(owner, name)) is not None}


@dataclass(frozen=True, slots=True)
class Defect:
    """One detection. `id` counts from 1 within its image, highest score first."""

    id: int
    label: str
    score: float
    box: Box
    harmless: bool = False
    mask: Mask | None = None
    memberships: dict[str, float] | None = None
    """The degree of membership in each class. They need not sum to 1."""
    centre_width: list[float] | None = None
    """The uncertainty of the box's centre in x and in y, in source pixels."""
    area: float | None = None
    """Of the mask, in square source pixels."""

    def to_dict(self) -> dict[str, Any]:
        """Return the defect as `results.jsonl` holds it."""
        return {
            "id": self.id,
            "label": self.label,
            "score": self.score,
            "box": list(self.box),
            "harmless": self.harmless,
            **self.get_optional_fields(),
        }

    def get_optional_fields(self) -> dict[str, Any]:
        """Return those of `mask`, `memberships`, `centre_width` and `area` that are set."""
        return _get_present_fields(self, _DEFECT_EXTRAS)


@dataclass(frozen=True, slots=True)
class Region:
    """A part of an image that was not inspected, and why."""

    box: Box
    reason: str
    code: ReasonCode = ReasonCode.OTHER
    """If it is omitted, it is inferred from `reason`."""

    def __post_init__(self) -> None:
        if self.code is ReasonCode.OTHER:
            object.__setattr__(self, "code", infer_reason_code(self.reason))

    @classmethod
    def from_code(cls, box: Box, code: ReasonCode) -> Self:
        """Return the region `box` with the standard sentence of `code` as its reason."""
        return cls(box, REASON_TEXTS[code], code)

    def to_dict(self) -> dict[str, Any]:
        """Return the region as `results.jsonl` holds it."""
        return {"box": list(self.box), "reason": self.reason, "code": self.code.value}


@dataclass(frozen=True, slots=True)
class Inspection:
    """The result for one image or row. Sizes and `score` are None when `verdict` is "error"."""

    source: str
    model: str
    verdict: Verdict
    width: int | None = None
    height: int | None = None
    score: float | None = None
    label: str | None = None
    reason: str | None = None
    defects: tuple[Defect, ...] = ()
    uninspected: tuple[Region, ...] = ()
    row: int | None = None
    """For a table: the row's number, as a spreadsheet shows it."""
    probabilities: dict[str, float] | None = None
    """From a classifier, for each class."""
    heat_map: str | None = None
    """A small grey PNG in base64 that spans the image. Brighter means a higher defect score."""
    code: ReasonCode | None = None
    """The code of the first sentence in `reason`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the record as `results.jsonl` holds it."""
        # Pydantic's `dump_python` takes half as long again, and tables have millions of rows.
        return {
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "verdict": self.verdict,
            "score": self.score,
            "label": self.label,
            "reason": self.reason,
            "code": self.code and self.code.value,
            "defects": [defect.to_dict() for defect in self.defects],
            "uninspected": [region.to_dict() for region in self.uninspected],
            **_get_present_fields(self, _INSPECTION_EXTRAS),
            "model": self.model,
            "format": RECORD_FORMAT,
        }

    @staticmethod
    def from_dict(record: dict[str, Any]) -> "Inspection":
        """Parse `record`, the result of `to_dict`. Unknown keys are ignored."""
        if record["format"] > RECORD_FORMAT:
            raise DataError(f"record format {record['format']} needs a newer Millsight")
        if record["reason"] and not record.get("code"):
            is_error = record["verdict"] == "error"
            code = ReasonCode.UNREADABLE if is_error else infer_reason_code(record["reason"])
            record = record | {"code": code}
        return _create_parser()(record)


@cache
def _create_parser() -> Callable[[dict[str, Any]], Inspection]:
    from pydantic import TypeAdapter

    return TypeAdapter(Inspection).validate_python


def translate_mask(mask: Mask, x: float, y: float) -> Mask:
    """Return `mask` moved right by `x` and down by `y`."""
    return [
        [round(value + offset, 1) for value, offset in zip(outline, cycle((x, y)))]
        for outline in mask
    ]
