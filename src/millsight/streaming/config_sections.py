"""The keys of `line.toml`, except the tables of sources and publishers, which `config` adds."""

import math
from string import Formatter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    model_validator,
)

from millsight.core.class_names import normalize_class_name
from millsight.core.coil_details import RollEntry
from millsight.core.config_files import (
    CASE_INSENSITIVE,
    ConfigPath,
    ConfigT,
    Face,
    NonNegativeNumber,
    PositiveNumber,
)
from millsight.core.grading_rules import GradingRules
from millsight.core.retention import RetentionConfig
from millsight.core.schema import StrictModel, UnitInterval
from millsight.streaming.config_products import AlarmConfig, ProductConfig, inherit_grading

_NAME_FIELDS = ("source", "number", "time")


def _validate_name_template(template: str) -> str:
    for _, field, _, _ in Formatter().parse(template):
        if field is not None and field not in _NAME_FIELDS:
            raise ValueError(f"{{{field}}} is unknown; there are: {', '.join(_NAME_FIELDS)}")
    template.format(source="", number=1, time="")  # Raises for an invalid format specification.
    return template


def _validate_topic_name(name: str) -> str:
    name = name.replace("\N{NO-BREAK SPACE}", " ")
    if not name.isprintable() or set(name) & set("/\\+#"):
        raise ValueError(f"a name cannot hold / \\ + # or control characters, but is {name!r}")
    return name


TopicName = Annotated[
    str, Field(min_length=1, max_length=100), AfterValidator(_validate_topic_name)
]
NodeId = Annotated[str, Field(pattern=r"^(ns=\d+;)?(i=\d+|[sgb]=.+)$")]
"""An OPC UA node id, such as `ns=3;s=Speed`."""


class EncoderConfig(StrictModel):
    """An encoder that triggers each row, which is `pulses_per_row / pulses_per_m` metres long."""

    pulses_per_m: PositiveNumber
    """Encoder pulses per metre of strip."""
    pulses_per_row: PositiveNumber = 1
    """Encoder pulses per image row."""


class CameraConfig(StrictModel):
    """A camera, its position and the format of its frames."""

    name: TopicName = "camera"
    """Names the camera in results and alarms. Each camera needs a unique name."""
    kind: Annotated[Literal["line", "area"], CASE_INSENSITIVE] = "line"
    """`line`: frames continue one another. `area`: each frame is a separate exposure."""
    face: Face = "top"
    """The face of the strip that the camera sees."""
    source: str | None = None
    """The camera's file or directory within SOURCE. With several cameras, it defaults to `name`."""
    across_mm: NonNegativeNumber = 0
    """The position of its first column, among cameras side by side. Their views must meet or
    overlap."""
    downstream_m: NonNegativeNumber = 0
    """The distance along the strip from the first camera."""
    mirrored: bool = False
    """Measure from the edge on the image's right. All cameras of one face must agree."""
    head: Annotated[Literal["top", "bottom", "left", "right"], CASE_INSENSITIVE] = "top"
    """The side of a frame that lies towards the coil's head."""
    overlap_rows: int = Field(default=0, ge=0)
    """The number of rows that each frame repeats from the previous one. A video needs this key,
    even if it is 0."""
    background: Annotated[Literal["dark", "bright", "none"], CASE_INSENSITIVE] = "dark"
    """What lies beside the strip; `bright` is a backlight. If omitted, the model's setting
    applies, where it has one."""
    columns: tuple[Annotated[int, Field(ge=0)], int] | None = None
    """The first column to use and the one after the last, where the background is neither dark nor
    bright. By default, the model's."""
    even_lighting: bool = True
    """Level the lighting across the strip. If omitted, the model's setting applies, where it has
    one."""
    bits: Literal[10, 12, 14, 16] | None = None
    """The bit depth of 16-bit frames; larger values saturate. By default, that of the file, the
    pixel format or the training images, or else 12 or 16, from the first frame that needs more
    than 10 bits."""
    numbered: bool = True
    """Detect lost frames from the counters or timestamps in file names."""
    serial: str | None = None
    """The serial number of the GenICam camera. Required if the producer lists several."""
    features: dict[str, bool | int | float | str] = {}
    """GenICam features to set, in order."""
    silent_seconds: PositiveNumber = 2
    """After this long without a frame, a free-running GenICam camera counts as lost, and a
    triggered one is polled."""

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if self.columns and self.columns[1] <= self.columns[0]:
            raise ValueError(
                f"columns must give the first column, then a later one, not {list(self.columns)}"
            )
        return self


class CoilConfig(StrictModel):
    """Where coils begin, and how they are named."""

    begin: Annotated[Literal["source", "folder", "length", "signal", "weld"], CASE_INSENSITIVE] = (
        "source"
    )
    """`source`: the whole source is one coil. `folder`: each subdirectory or file is one. `length`:
    a coil begins every `length_m`. `signal`: a coil begins when the plant sends a new id.
    `weld`: a coil begins at each weld that the PLC signals, and takes the id sent before it."""
    name: Annotated[str, Field(min_length=1), AfterValidator(_validate_name_template)] | None = None
    """A template for coil names, with the fields `{source}`, `{number}` and `{time}`. It does not
    apply to ids from the plant."""
    length_m: Annotated[float, Field(ge=0.1, allow_inf_nan=False)] | None = None
    """The length of each coil, for `begin = "length"`."""
    id_file: ConfigPath | None = None
    """A file with the current coil id as its first line, or with the coil's metadata as JSON."""
    id_topic: str | None = None
    """An MQTT topic with the current coil id, or with the coil's metadata as JSON."""
    id_node: NodeId | None = None
    """A node of the OPC UA server in `[plc]`, with the same content."""
    id_http: bool = False
    """Take coil ids and metadata that are posted to the station."""
    signal_ahead_m: NonNegativeNumber = 0
    """How far the new coil's head still is from the first camera when its id arrives, or with
    `begin = "weld"` when its weld is signalled."""
    weld_length_m: NonNegativeNumber = 0
    """The length that is scrapped at each weld, half on either side. What lies wholly within it
    does not count."""

    @model_validator(mode="after")
    def _validate_begin(self) -> Self:
        if (self.begin == "length") != bool(self.length_m):
            raise ValueError('begin = "length" and length_m must be given together')
        if self.begin != "weld" and (self.begin == "signal") != self.has_id_source:
            raise ValueError(
                'begin = "signal" and id_file or id_topic must be given together; '
                "id_node and id_http also count"
            )
        if self.weld_length_m and self.begin != "weld":
            raise ValueError('weld_length_m needs begin = "weld"')
        return self

    @property
    def has_id_source(self) -> bool:
        """Whether the plant sends coil ids."""
        return bool(self.id_file or self.id_topic or self.id_node or self.id_http)

    @property
    def is_signalled(self) -> bool:
        """Whether the plant's signals place the boundaries."""
        return self.begin in ("signal", "weld")


class RollConfig(StrictModel):
    """A roll of the line. A periodic series names the rolls whose pitch fits it."""

    name: str
    """Names the roll in results."""
    diameter_mm: PositiveNumber | None = None
    """The roll's diameter. Give this or `circumference_mm`."""
    circumference_mm: PositiveNumber | None = None
    """The roll's circumference. Give this or `diameter_mm`."""
    elongation: PositiveNumber = 1
    """The factor by which the strip lengthens between the roll and the cameras."""
    face: Face | None = None
    """The face that the roll touches. By default, either."""
    tolerance: UnitInterval = 0.02
    """The largest relative difference between the roll's pitch and that of a series."""

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if (self.diameter_mm is None) == (self.circumference_mm is None):
            raise ValueError("give either diameter_mm or circumference_mm")
        return self

    @property
    def pitch_mm(self) -> float:
        """The distance between the roll's marks at the cameras."""
        circumference_mm = self.circumference_mm or math.pi * (self.diameter_mm or 0)
        return self.elongation * circumference_mm


class ScreenConfig(StrictModel):
    """The audit of a detector's screen."""

    audit_share: UnitInterval | None = None
    """The fraction of cleared tiles that the detector still inspects. By default, the model's."""
    alarm_misses: int = Field(default=1, ge=1)
    """The number of misses among the last 200 audited tiles that raises an alarm."""


class StoreConfig(StrictModel):
    """The database, and how long it keeps images of defects."""

    url: ConfigPath | None = None
    """A SQLite file, a directory for one, or a PostgreSQL URL. `--store` takes precedence."""
    crop_days: Annotated[float, Field(ge=0, le=36_500)] = 30
    """Defect images older than this are deleted, except those of reviewed defects."""
    crop_megabytes: NonNegativeNumber = 2000
    """Above this total size, the oldest defect images are deleted, except those of reviewed
    defects."""
    patience_seconds: NonNegativeNumber = 60
    """How long a file source, or a line that is stopping, retries an unavailable store."""


class BaseLineConfig(StrictModel):
    """The line, its cameras and its coils."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: TopicName = "line"
    """Names the line in the store and in messages. A line does not start while another of its name
    is running on the store."""
    pixel_mm: PositiveNumber | None = None
    """A pixel's size across the strip, for all cameras. Without it, positions are in pixels."""
    speed_m_per_min: PositiveNumber | None = None
    """The strip's constant speed, for free-running cameras. If the PLC gives the speed, it is the
    highest one, which with `line_rate_hz` sets the length of a row."""
    line_rate_hz: PositiveNumber | None = None
    """The rows per second of free-running cameras. With neither this nor an encoder, files and
    arrays have square pixels."""
    encoder: EncoderConfig | None = None
    """The encoder that triggers each row. A line whose speed varies needs one, or the speed from
    its PLC."""
    least_width_mm: NonNegativeNumber = 0
    """Strip that looks narrower than this counts as not inspected."""
    wait_seconds: float = Field(default=2, ge=0)
    """A directory has ended once nothing has been written for this long. `inf` follows it until
    the line is stopped."""
    heartbeat_seconds: PositiveNumber = 1
    """The interval between heartbeat messages."""
    camera: tuple[CameraConfig, ...] = Field(default=(CameraConfig(),), min_length=1, max_length=32)
    """A table for each camera."""
    coils: CoilConfig = CoilConfig()
    """Where coils begin, and how they are named."""
    roll: tuple[RollConfig, ...] = ()
    """A table for each roll that may leave periodic defects."""
    grading: GradingRules = GradingRules()
    """The rules that grade each coil."""
    product: tuple[ProductConfig, ...] = Field(default=(), max_length=1000)
    """A table for each product. If there are any, a coil of another product is held."""
    alarms: AlarmConfig = AlarmConfig()
    """The alarms on the process."""
    screen: ScreenConfig = ScreenConfig()
    """The audit of a detector's screen."""
    store: StoreConfig = StoreConfig()
    """The database, and how long it keeps images of defects."""
    retention: RetentionConfig = RetentionConfig()
    """What a running line deletes. By default, nothing."""

    @model_validator(mode="before")
    @classmethod
    def _complete_product_rules(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("product"), list | tuple):
            line_grading = values.get("grading", {})
            products = [inherit_grading(product, line_grading) for product in values["product"]]
            return values | {"product": products}
        return values

    @model_validator(mode="after")
    def _validate_product_names(self) -> Self:
        keys = [normalize_class_name(product.name) for product in self.product]
        for product, key in zip(self.product, keys, strict=True):
            if keys.count(key) > 1:
                raise ValueError(f"several products have name = {product.name!r}")
        return self

    @model_validator(mode="after")
    def _validate_units(self) -> Self:
        metric_settings = {
            "speed_m_per_min": self.speed_m_per_min,
            "encoder": self.encoder,
            "least_width_mm": self.least_width_mm,
            "[[roll]]": self.roll,
            "coils.length_m": self.coils.length_m,
            "coils.signal_ahead_m": self.coils.signal_ahead_m,
            "camera.across_mm": any(camera.across_mm for camera in self.camera),
            "camera.downstream_m": any(camera.downstream_m for camera in self.camera),
            "grading by size, zone or length": any(
                rules.needs_metric_units for rules in self._list_rules()
            ),
            "coils.weld_length_m": self.coils.weld_length_m,
            "alarms.max_defects_per_m2": self.alarms.max_defects_per_m2,
        }
        for name, is_used in metric_settings.items():
            if is_used and not self.pixel_mm:
                raise ValueError(f"{name} needs pixel_mm")
        if self.encoder and (self.speed_m_per_min or self.line_rate_hz):
            raise ValueError("give either encoder, or speed_m_per_min and line_rate_hz, not both")
        return self

    @model_validator(mode="after")
    def _validate_cameras(self) -> Self:
        names = [camera.name for camera in self.camera]
        if len(set(names)) < len(names):
            raise ValueError(f"each camera needs a unique name, but they are {names}")
        if len({(camera.face, camera.across_mm) for camera in self.camera}) < len(self.camera):
            raise ValueError("cameras on one face must differ in across_mm")
        if len({(camera.face, camera.mirrored) for camera in self.camera}) > len(self.faces):
            raise ValueError("the cameras of one face must all be mirrored, or none")
        for rule in (rule for rules in self._list_rules() for rule in rules.rule):
            if rule.face and rule.face not in self.faces:
                raise ValueError(
                    f"the rule {rule.name!r} has face = {rule.face!r}, which no camera sees"
                )
        return self

    def _list_rules(self) -> list[GradingRules]:
        return [self.grading, *(product.grading for product in self.product if product.grading)]

    def describe_rolls(self) -> list[RollEntry]:
        """Return the rolls as a coil's `details` hold them."""
        return [
            RollEntry(
                name=roll.name,
                face=roll.face,
                tolerance=roll.tolerance,
                pitch_mm=round(roll.pitch_mm, 2),
            )
            for roll in self.roll
        ]

    @property
    def faces(self) -> list[str]:
        """The faces that a camera sees, top first."""
        return sorted({camera.face for camera in self.camera}, reverse=True)

    @property
    def mm_per_column(self) -> float:
        """A column's width in millimetres, or 1 on a line that measures in pixels."""
        return self.pixel_mm or 1

    @property
    def m_per_row(self) -> float:
        """A row's length in metres, or 1 on a line that measures in pixels."""
        if self.encoder:
            return self.encoder.pulses_per_row / self.encoder.pulses_per_m
        if self.speed_m_per_min and self.line_rate_hz:
            return self.speed_m_per_min / 60 / self.line_rate_hz
        return self.pixel_mm / 1000 if self.pixel_mm else 1

    @property
    def rows_per_second(self) -> float | None:
        """The row rate, if the speed is constant."""
        if self.speed_m_per_min is None:
            return None
        return self.speed_m_per_min / 60 / self.m_per_row

    def get_table(self, config_class: type[ConfigT]) -> ConfigT:
        """Return the table of the source or publisher whose `config_class` this is."""
        for _, value in self:
            if type(value) is config_class:
                return value
        raise LookupError(f"the configuration has no table of the type {config_class.__name__}")
