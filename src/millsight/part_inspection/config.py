"""`parts.toml`: the cell, its views, and the protocols that trigger it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from millsight.core.config_files import CASE_INSENSITIVE, ConfigPath, parse_config, read_toml
from millsight.core.retention import RetentionDays
from millsight.core.schema import StrictModel
from millsight.part_inspection.roi import MAX_CORNER_COUNT, validate_polygon
from millsight.streaming.config_sections import TopicName
from millsight.streaming.publishers.base import ConnectionConfig, Port
from millsight.streaming.publishers.mqtt import MqttBrokerConfig
from millsight.streaming.publishers.opcua import OpcUaServerConfig

PART_FIELD = "{part}"
_NAMED_FILE_MAX_AGE_MS = 60_000

Milliseconds = Annotated[float, Field(ge=0, le=86_400_000)]
Coordinate = Annotated[float, Field(ge=0, le=100_000)]
Side = Annotated[int, Field(ge=1, le=16_384)]
Polygon = Annotated[
    tuple[tuple[Coordinate, Coordinate], ...],
    Field(min_length=3, max_length=MAX_CORNER_COUNT),
    AfterValidator(validate_polygon),
]


class ViewConfig(StrictModel):
    """One image of each part: where it comes from, and what to inspect in it."""

    name: TopicName = "view"
    """Names the view in results. Each view needs a unique name."""
    source: ConfigPath | None = None
    """A directory that a camera writes to, or a GenTL producer (`.cti`). Without it, the image
    comes with the trigger, by HTTP or from Python."""
    file: str | None = None
    """The name of a part's file in the directory, such as `"{part}.png"`. Without it, a part gets
    the first frame that arrives after its trigger."""
    roi: Polygon | None = None
    """The region of interest: the corners `[x, y]` of a polygon, in the frame's pixels. By default,
    the whole frame."""
    exclude: tuple[Polygon, ...] = Field(default=(), max_length=100)
    """Polygons within `roi` that are not inspected, such as designed holes."""
    size: tuple[Side, Side] | None = None
    """The frame's width and height. Any other size rejects the part."""
    model: ConfigPath | None = None
    """A model bundle for this view alone."""
    harmless: tuple[str, ...] = ()
    """Classes that are reported, but do not reject the part."""
    max_age_ms: Milliseconds | None = None
    """How long before the trigger the frame may have arrived: by default 60,000 with `file`, and
    otherwise 0."""
    delay_ms: Milliseconds = 0
    """Frames that arrive sooner after the trigger are stale. For a free-running camera, set its
    exposure and transfer time."""
    late_frame_ms: Milliseconds = 2000
    """For this long after the deadline of a part that got no frame, the next frame is taken to be
    that part's, and is discarded. It does not apply with `file`."""
    bits: Literal[10, 12, 14, 16] | None = None
    """The bit depth of 16-bit frames. By default, that of the file, the pixel format or the
    training images."""
    serial: str | None = None
    """The serial number of the GenICam camera. Required if the producer lists several."""
    features: dict[str, bool | int | float | str] = {}
    """GenICam features to set, in order."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.file is not None and (not self.source or self.is_camera):
            raise ValueError("file needs a directory as the source")
        if self.file is not None and PART_FIELD not in self.file:
            raise ValueError(f"file must contain {PART_FIELD}, but is {self.file!r}")
        if (self.serial or self.features) and not self.is_camera:
            raise ValueError("serial and features need a GenTL producer (.cti) as the source")
        if self.delay_ms and (self.max_age_ms or self.file):
            raise ValueError("delay_ms cannot be used with max_age_ms or file")
        return self

    @model_validator(mode="after")
    def _validate_roi(self) -> Self:
        if self.exclude and not self.roi:
            raise ValueError("exclude needs roi")
        for x, y in self.roi or ():
            if self.size and (x > self.size[0] or y > self.size[1]):
                raise ValueError(f"roi has the corner [{x:g}, {y:g}], outside {list(self.size)}")
        return self

    @property
    def is_camera(self) -> bool:
        """Whether `source` is a GenTL producer."""
        return (self.source or "").lower().endswith(".cti")

    @property
    def max_age_seconds(self) -> float:
        """`max_age_ms`, or its default, in seconds."""
        if self.max_age_ms is None:
            return _NAMED_FILE_MAX_AGE_MS / 1000 if self.file else 0
        return self.max_age_ms / 1000


class PartStoreConfig(StrictModel):
    """The database, and what it keeps."""

    url: ConfigPath | None = None
    """A SQLite file, a directory for one, or a PostgreSQL URL. `--store` takes precedence."""
    images: Annotated[Literal["all", "rejected", "none"], CASE_INSENSITIVE] = "all"
    """The parts whose images are stored and queued for review."""
    image_megabytes: Annotated[float, Field(ge=0, le=1e9)] = 2000
    """Above this total size, the cell's oldest unreviewed images are deleted, those of passed parts
    first."""
    record_days: RetentionDays | None = None
    """The cell's parts that are older than this are deleted, except those with a reviewed image. By
    default, none are."""


class HttpConfig(ConnectionConfig):
    """An HTTP server that answers each POST with the part's result."""

    host: str = "127.0.0.1"
    """The address to listen on. Off loopback, the server needs `token_variable` and
    `certificate_file`."""
    port: Port = 8751
    """The port to listen on."""
    token_variable: str | None = None
    """The environment variable that holds the bearer token that each request must send."""
    certificate_file: ConfigPath | None = None
    """The server's certificate, as a PEM file. It makes the server use HTTPS."""
    key_file: ConfigPath | None = None
    """The certificate's private key, as a PEM file without a passphrase."""

    @model_validator(mode="after")
    def _validate_security(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs certificate_file")
        if not (self.token_variable and self.certificate_file):
            self._require_loopback(
                self.host,
                "the server would lack encryption or authentication",
                "set token_variable, certificate_file and key_file",
            )
        return self


class PartOpcUaConfig(OpcUaServerConfig):
    """An OPC UA server with the handshake's variables and method."""

    hold_seconds: Annotated[float, Field(gt=0, le=3600)] = 5
    """A result that the PLC has not acknowledged is cleared after this long."""


class PartsConfig(StrictModel):
    """The content of `parts.toml`."""

    name: TopicName = "parts"
    """Names the cell in the store and in messages. A cell does not start while another of its name
    is running on the store."""
    deadline_ms: Annotated[float, Field(gt=0, le=600_000)] = 500
    """A part that has no verdict this long after its trigger arrived is rejected."""
    repeat_window: int = Field(default=1000, ge=0, le=100_000)
    """A frame that is identical to one in this many recent parts rejects the part. 0 disables the
    check, for trials with recorded images."""
    view: tuple[ViewConfig, ...] = Field(default=(ViewConfig(),), min_length=1, max_length=16)
    """A table for each view. A part passes only if every view does."""
    store: PartStoreConfig = PartStoreConfig()
    """The database, and what it keeps."""
    http: HttpConfig | None = None
    """An HTTP server that answers each POST with the part's result."""
    mqtt: MqttBrokerConfig | None = None
    """An MQTT 5 broker that carries triggers, results and the cell's status."""
    opcua: PartOpcUaConfig | None = None
    """An OPC UA server with the handshake's variables and method."""

    @model_validator(mode="after")
    def _validate_views(self) -> Self:
        names = [view.name for view in self.view]
        if len(set(names)) < len(names):
            raise ValueError(f"each view needs a unique name, but they are {names}")
        for view in self.view:
            if not view.source and (self.mqtt or self.opcua):
                raise ValueError(
                    f"the view {view.name!r} needs a source, "
                    "since MQTT and OPC UA triggers carry no image"
                )
            waited_ms = view.delay_ms or (0 if view.file else view.max_age_ms or 0)
            if waited_ms >= self.deadline_ms:
                key = "delay_ms" if view.delay_ms else "max_age_ms"
                raise ValueError(f"{key} of the view {view.name!r} must be below deadline_ms")
        return self

    @property
    def default_image_view(self) -> str:
        """The view that gets a trigger's only image: the first that has no source."""
        return min(self.view, key=lambda view: bool(view.source)).name


def read_parts_config(path: str | Path) -> PartsConfig:
    """Read the TOML file at `path`. Paths in it are relative to its directory."""
    return parse_config(PartsConfig, read_toml(path), path, base_directory=Path(path).parent)
