"""The stored state of a commissioning. The field names are the keys of `labels.json`."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from millsight.commissioning.selection import SelectionReason
from millsight.core.boxes import Box
from millsight.core.errors import DataError
from millsight.core.records import Mask
from millsight.core.schema import StrictModel
from millsight.datasets.types import Split
from millsight.runtime.metal.config import MetalConfig

STATE_FORMAT = 1
MAX_ROUND_SIZE = 500

FrameStatus = Literal["open", "waiting", "labelled", "set aside"]


class CommissioningSettings(StrictModel):
    round_size: int = Field(default=60, ge=10, le=MAX_ROUND_SIZE)
    false_alarms: float = Field(default=0.05, gt=0, lt=1)
    min_recall: float = Field(default=0.7, gt=0, lt=1)
    background: Literal["dark", "bright", "none"] = "dark"
    columns: tuple[int, int] | None = None
    seed: int = Field(default=0, ge=0, lt=2**31)

    def create_metal_config(self) -> MetalConfig:
        """Return the view of the metal that these settings describe, with default limits."""
        return MetalConfig(background=self.background, columns=self.columns, even_lighting=True)


class CatalogueClass(StrictModel):
    name: str
    harmless: bool = False
    former_names: tuple[str, ...] = ()
    """Its names before renames and merges, which an earlier model may have."""


class FrameRegion(StrictModel):
    """A candidate, or an object that the user drew."""

    id: int
    box: Box
    mask: Mask | None = None
    label: str | None = None
    is_dismissed: bool = False
    """Whether the user said that it is no defect."""
    cluster: int | None = None
    """Of candidates that look alike, within a round. None for a drawn object."""

    @property
    def is_unlabelled(self) -> bool:
        return self.label is None and not self.is_dismissed


class RoundFrame(StrictModel):
    """A frame that a round has offered for labelling."""

    id: str
    """The digest of its pixels."""
    name: str
    """Its path below the directory of frames."""
    file_name: str
    """Of its copy in the output directory."""
    width: int
    height: int
    metal_columns: tuple[int, int]
    bits: int | None
    group: str
    split: Split
    round: int
    reason: SelectionReason
    cluster: int
    """Of surfaces that look alike, within the round."""
    prior_score: float | None = None
    """From the last model that had not been trained on it."""
    regions: tuple[FrameRegion, ...] = ()
    decision: Literal["confirmed", "set aside"] | None = None
    """Confirming says that the frame shows no defect outside `regions`."""
    is_rechecked: bool = False
    """Whether the user saved it again once it was labelled."""

    @property
    def status(self) -> FrameStatus:
        """Only a "labelled" frame is trained on, measured or exported."""
        if self.decision != "confirmed":
            return self.decision or "open"
        return "waiting" if any(region.is_unlabelled for region in self.regions) else "labelled"

    @property
    def is_unfinished(self) -> bool:
        return self.status in ("open", "waiting")

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(region.label for region in self.regions if region.label))

    def list_objects(self) -> list[tuple[str, FrameRegion]]:
        """Return the regions that have a class, each after its class name."""
        return [(region.label, region) for region in self.regions if region.label]


class CommissioningState(StrictModel):
    format: int = STATE_FORMAT
    settings: CommissioningSettings = CommissioningSettings()
    classes: tuple[CatalogueClass, ...] = ()
    frames: dict[str, RoundFrame] = {}
    next_region_id: int = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file `path`, or return an empty state if it does not exist."""
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > STATE_FORMAT:
                raise DataError(f"{path}: format {content['format']} needs a newer Millsight")
            return cls.model_validate(content)
        except FileNotFoundError:
            return cls()
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path}: this is not a file that `commission` wrote, or it is damaged. "
                "Restore it, or choose another output directory."
            ) from error

    @property
    def round_count(self) -> int:
        return max((frame.round for frame in self.frames.values()), default=0)

    def iterate_labelled(self, *splits: Split) -> Iterator[RoundFrame]:
        """Yield the completely labelled frames that are in one of `splits`."""
        for frame in self.frames.values():
            if frame.split in splits and frame.status == "labelled":
                yield frame

    def is_defective(self, frame: RoundFrame) -> bool:
        """Return whether `frame` has an object whose class is not harmless."""
        return any(entry.name in frame.labels for entry in self.classes if not entry.harmless)

    def compute_fingerprint(self) -> str:
        """Return a hash that changes with the labels and classes that a training would use."""
        content = [
            [
                (frame.id, [(label, region.box) for label, region in frame.list_objects()])
                for frame in self.iterate_labelled("train", "val")
            ],
            [entry.name for entry in self.classes if entry.harmless],
        ]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
