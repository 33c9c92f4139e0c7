"""What an acceptance test is scored on. Lengths are in millimetres, or else all in pixels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from millsight.core.boxes import Box
from millsight.core.coils import Coil, Span

EvidenceMode = Literal["frames", "coils", "list"]
MM_PER_M = 1000
# Defects within one such length of a coil are not independent evidence.
_CLUSTER_LENGTH = 1000


class LocatedDefect(NamedTuple):
    label: str
    box: Box
    """x is across the strip, and y along it."""
    size: float | None
    """Its longer side, if that is known."""
    face: str | None
    """None matches either face."""
    source: str
    """Where a person finds it: a frame's file, a row of the list, or a defect of a coil."""
    cluster: Hashable


@dataclass(frozen=True, kw_only=True)
class StripEvidence:
    """One run of the line: a coil, or a set of separate frames."""

    coil: Coil
    references: Sequence[LocatedDefect]
    reports: Sequence[LocatedDefect]
    """What the line reported, without harmless classes."""
    section: Span
    """The part of the coil that the references cover."""
    width: float
    """The mean width of the metal."""
    clean_frames: Sequence[Span] = ()

    def list_uninspected_spans(self) -> list[tuple[Span, str]]:
        """Return the extent along the strip, within `section`, and the reason of each span."""
        scale, (start, end) = MM_PER_M if self.coil.metric else 1, self.section
        spans = [
            ((max(span.along[0] * scale, start), min(span.along[1] * scale, end)), span.reason)
            for span in self.coil.uninspected
        ]
        return [(extent, reason) for extent, reason in spans if extent[1] > extent[0]]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    strips: Sequence[StripEvidence]
    mode: EvidenceMode
    model_ids: list[str]
    class_names: list[str]
    harmless_names: set[str]
    class_map: dict[str, str]
    data_checksum: str
    tolerance: Span = (0, 0)
    """How far a report may be from its reference defect, across and along the strip."""
    frame_count: int = 0
    excluded_frames: dict[str, list[str]] = field(default_factory=dict)
    """By cause, the frames that could not be scored."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_metric(self) -> bool:
        return self.strips[0].coil.metric


def get_coil_cluster(coil: Coil, box: Box) -> Hashable:
    """Return the cluster of the defect at `box` of `coil`."""
    return coil.key, box[1] // _CLUSTER_LENGTH


def measure_size(box: Box) -> float:
    """Return the longer side of `box`."""
    return round(max(box[2] - box[0], box[3] - box[1]), 3)
