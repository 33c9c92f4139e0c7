"""The coil tracker's input. The supervisor, the coil id reader and the runner produce it."""

from typing import NamedTuple

from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.coils import CoilHold
from millsight.core.line_records import AlarmKind
from millsight.streaming.messages import WindowResult
from millsight.streaming.products import ProductCatalog


class ResultReceived(NamedTuple):
    camera_name: str
    result: WindowResult


class EdgesObserved(NamedTuple):
    """Announces a camera's edges before `result` is due, since its neighbours need them."""

    camera_name: str
    result: WindowResult


class SourceEnded(NamedTuple):
    camera_name: str
    interrupted: bool = False
    """Whether the strip may continue beyond the last frame."""


class AllResultsReceived(NamedTuple):
    """No camera sends another result."""


class CoilIdReceived(NamedTuple):
    """Coil `name` begins where the strip was at `received_at`, plus `coils.signal_ahead_m`.

    It must precede every result that is newer. If it does not, or is `uncertain`, the coils on
    both sides of its boundary are held. A repeated id only adds its `metadata`.
    """

    name: str
    received_at: float
    uncertain: bool = False
    metadata: ParsedMetadata | None = None
    is_weld: bool = False
    """Whether a weld marks the boundary. `name` is then empty if no id preceded it."""
    names_running_coil: bool = False
    """Whether it marks no boundary, and belongs to the coil that began last."""


class CatalogChanged(NamedTuple):
    """Coils that begin from now on take their rules and models from `catalog`."""

    catalog: ProductCatalog


class AlarmsAcknowledged(NamedTuple):
    keys: list[str]


class HoldRequested(NamedTuple):
    """Holds the coil of the latest `CoilIdReceived`."""

    hold: CoilHold


class CoilIdSourceChanged(NamedTuple):
    error: str | None
    """Why no coil ids can be received, or None if they can be again."""


class AlarmChanged(NamedTuple):
    kind: AlarmKind
    subject: str
    """Distinguishes alarms of one kind: a camera or a receiver, for example."""
    message: str | None
    """None clears the alarm."""


LineEvent = (
    ResultReceived
    | EdgesObserved
    | SourceEnded
    | AllResultsReceived
    | CoilIdReceived
    | HoldRequested
    | CoilIdSourceChanged
    | AlarmChanged
    | CatalogChanged
    | AlarmsAcknowledged
)
