"""The line's tables. A change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)
# SQLite autoincrements only INTEGER keys, and those have 64 bits.
BigId = sa.BigInteger().with_variant(Integer, "sqlite")


class PendingStep(StrEnum):
    """What the line has yet to do for an ended coil."""

    GRADE = "grade"
    WRITE = "write"


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A naive UTC timestamp in the database, and an aware `datetime` in Python."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def get_utc_now() -> datetime:
    """Return the current time, aware of its time zone."""
    return datetime.now(UTC)


def _make_required_columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _make_coil_id_column() -> Column[int]:
    return Column("coil_id", Integer, ForeignKey("coils.id", ondelete="CASCADE"), nullable=False)


models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    *_make_required_columns(Text, "path method"),
    *_make_required_columns(JSON, "classes"),
    *_make_required_columns(UtcDateTime, "added"),
)
# The last row names the model that lines use.
promotions = Table(
    "promotions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model_id", Text, ForeignKey("models.id"), nullable=False),
    *_make_required_columns(UtcDateTime, "promoted"),
)
rules = Table(
    "rules",
    metadata,
    Column("id", Text, primary_key=True),
    *_make_required_columns(Text, "name"),
    *_make_required_columns(JSON, "content"),
)
coils = Table(
    "coils",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    *_make_required_columns(Text, "name line run state"),
    *_make_required_columns(UtcDateTime, "started"),
    Column("ended", UtcDateTime),
    *_make_required_columns(Boolean, "metric"),
    *_make_required_columns(Double, "length width coverage"),
    *_make_required_columns(Integer, "defect_count"),
    *_make_required_columns(JSON, "faces details"),
    Column("grade", Text),
    Column("first_grade", Text),
    Column("grading", JSON(none_as_null=True)),
    Column("rules_id", Text, ForeignKey("rules.id")),
    # The next step for an ended coil: "grade", then "write".
    Column("pending", Text),
    # What the plant said about the coil. The next two columns are derived from it.
    Column("metadata", JSON(none_as_null=True)),
    Column("product", Text),
    Column("search_text", Text),
    Index(None, "product"),
    Index(None, "name"),
    Index(None, "started"),
    Index(None, "run", "pending"),
    Index(None, "pending"),
)
# A graded coil's defects by class, corrections applied, so that trends need no scan.
class_counts = Table(
    "tallies",
    metadata,
    _make_coil_id_column(),
    *_make_required_columns(Text, "label"),
    *_make_required_columns(Integer, "defects"),
    sa.PrimaryKeyConstraint("coil_id", "label"),
)
defects = Table(
    "defects",
    metadata,
    Column("id", BigId, primary_key=True),
    _make_coil_id_column(),
    *_make_required_columns(Integer, "number"),
    *_make_required_columns(Text, "label face camera model_id"),
    *_make_required_columns(
        Double, "score x0 y0 x1 y1 along_from along_to across_from across_to strip_width"
    ),
    *_make_required_columns(Boolean, "harmless"),
    *_make_required_columns(UtcDateTime, "found"),
    *_make_required_columns(sa.Date, "day"),
    # A reviewer's correction. The other columns keep the model's output.
    Column("correction", JSON(none_as_null=True)),
    Column("area", Double),
    sa.UniqueConstraint("coil_id", "number"),
    Index(None, "day", "label"),
    Index(None, "label", "score"),
    Index(None, "score"),
)
# A JPEG of the defect and its surroundings. It spans x0 to y1, in the pixels of the defect's box.
# `mask` has the model's polygons, relative to the corner x0, y0.
crops = Table(
    "crops",
    metadata,
    Column("defect_id", BigId, ForeignKey("defects.id", ondelete="CASCADE"), primary_key=True),
    *_make_required_columns(Double, "x0 y0 x1 y1"),
    *_make_required_columns(Integer, "bytes"),
    *_make_required_columns(UtcDateTime, "stored"),
    Column("kept", Boolean, nullable=False, default=False),
    *_make_required_columns(sa.LargeBinary, "picture"),
    Column("mask", JSON(none_as_null=True)),
    Index(None, "kept", "stored", "bytes"),
)
uninspected_spans = Table(
    "stretches",
    metadata,
    _make_coil_id_column(),
    *_make_required_columns(Integer, "number"),
    *_make_required_columns(Text, "face camera reason"),
    *_make_required_columns(Double, "along_from along_to"),
    Column("across_from", Double),
    Column("across_to", Double),
    # A `ReasonCode`. NULL in rows that were written before revision 0005.
    Column("code", Text),
    sa.PrimaryKeyConstraint("coil_id", "number"),
)
alarms = Table(
    "alarms",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    *_make_required_columns(Text, "line kind message"),
    *_make_required_columns(UtcDateTime, "raised"),
    Column("cleared", UtcDateTime),
    Column("details", JSON(none_as_null=True)),
    Column("acknowledged", UtcDateTime),
    Column("acknowledged_by", Text),
    Index(None, "cleared"),
)
# Each line rewrites its row about twice a second.
lines = Table(
    "lines",
    metadata,
    Column("name", Text, primary_key=True),
    *_make_required_columns(Text, "state model_id"),
    *_make_required_columns(UtcDateTime, "updated"),
    Column("coil_id", Integer, ForeignKey("coils.id", ondelete="SET NULL")),
    *_make_required_columns(Double, "rate coverage position"),
    *_make_required_columns(JSON, "cameras"),
    Column("picture", sa.LargeBinary),
    # In metres a minute, if the PLC gives it.
    Column("speed", Double),
)
# The latest coil ids that the station has received for each line, as they were sent.
coil_announcements = Table(
    "coil_announcements",
    metadata,
    Column("id", Integer, primary_key=True),
    *_make_required_columns(Text, "line"),
    *_make_required_columns(sa.LargeBinary, "payload"),
    *_make_required_columns(Boolean, "is_delayed"),
    Index(None, "line", "id"),
)
# A row for each message and receiver, until the receiver has it.
outbox = Table(
    "outbox",
    metadata,
    Column("id", BigId, primary_key=True),
    *_make_required_columns(Text, "line receiver"),
    *_make_required_columns(JSON, "message"),
    # The run that produced it. NULL if that is unknown: any line of this name then delivers it.
    Column("run_id", Text),
    # The receiver's reason, if it rejected the message.
    Column("rejection", Text),
    Index(None, "line", "receiver", "rejection", "id"),
)
# A row for each output directory, with the settings of its latest start. `coils.run` is this id,
# a slash and the id of an attempt.
runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    *_make_required_columns(Text, "line"),
    *_make_required_columns(Double, "crop_days crop_megabytes"),
    # By receiver name, a digest of its address.
    *_make_required_columns(JSON, "destinations"),
    # An absolute path on the line's PC. NULL if it last started before revision 0006.
    Column("output_directory", Text),
)
# The progress of a run. Written in the same transaction as its results.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("run", Text, primary_key=True),
    *_make_required_columns(BigId, "sequence"),
    *_make_required_columns(Text, "state"),
)
