"""The station's tables. A change here needs a revision in `migrations/versions`."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from millsight.store.schema.line import BigId, UtcDateTime, metadata


def _make_audit_columns() -> list[Column[Any]]:
    return [Column("time", UtcDateTime, nullable=False), Column("who", Text, nullable=False)]


images = Table(
    "pictures",
    metadata,
    Column("id", BigId, primary_key=True),
    *_make_audit_columns(),
    Column("verdict", Text, nullable=False),
    # Its rank in the review queue. NULL once it is reviewed, or if its file is not kept.
    Column("usefulness", Double, key="priority"),
    Column("why", Text, nullable=False, key="priority_reason"),
    Column("record", JSON, nullable=False),
    Index(None, "verdict", "id"),
    Index(None, "priority", "id"),
)
image_files = Table(
    "picture_files",
    metadata,
    Column("picture_id", BigId, ForeignKey("pictures.id", ondelete="CASCADE"), primary_key=True),
    Column("bytes", Integer, nullable=False),
    Column("kept", Boolean, nullable=False),
    Column("content", sa.LargeBinary, nullable=False),
    Index(None, "kept", "picture_id", "bytes"),
)
# Of an uploaded image, or of a defect's crop. `latest` marks the one review of each that holds.
reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True),
    *_make_audit_columns(),
    Column("picture_id", BigId, ForeignKey("pictures.id", ondelete="CASCADE"), index=True),
    Column("defect_id", BigId, ForeignKey("defects.id", ondelete="CASCADE"), index=True),
    Column("latest", Boolean, nullable=False, index=True),
    Column("grade_due", Boolean, nullable=False, default=False, index=True),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
    # NULL if the image is set aside as unusable.
    Column("objects", JSON(none_as_null=True)),
    Column("note", Text, nullable=False),
    # What it did to the coil's defects. NULL for an upload, and in rows older than this column.
    Column("changes", JSON(none_as_null=True)),
    Column("undo_time", UtcDateTime),
    Column("undo_username", Text),
)
# A row each time that the rules give a coil its first or a different grade.
grade_changes = Table(
    "grade_changes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", UtcDateTime, nullable=False),
    Column("coil_id", Integer, ForeignKey("coils.id", ondelete="CASCADE"), nullable=False),
    Column("grade", Text, nullable=False),
    Column("reasons", JSON, nullable=False),
    Index(None, "coil_id", "id"),
)
classes = Table(
    "classes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
)
# A coil's last row applies. A NULL grade returns the coil to its rules.
overrides = Table(
    "overrides",
    metadata,
    Column("id", Integer, primary_key=True),
    *_make_audit_columns(),
    Column("coil_id", Integer, ForeignKey("coils.id", ondelete="CASCADE"), nullable=False),
    Column("grade", Text),
    Column("by_rules", Text),
    Column("why", Text, nullable=False),
    Index(None, "coil_id", "id"),
)
users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password", Text, nullable=False),
)
# Programs' tokens, and users' sessions, which expire.
tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("expires", UtcDateTime),
)
retrainings = Table(
    "retrainings",
    metadata,
    Column("model_id", Text, ForeignKey("models.id"), primary_key=True),
    Column("started_from", Text, nullable=False),
    Column("comparison", JSON, nullable=False),
)
model_changes = Table(
    "model_changes",
    metadata,
    Column("id", Integer, primary_key=True),
    *_make_audit_columns(),
    Column("action", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("replaced", Text, nullable=False),
)
model_names = Table(
    "model_names",
    metadata,
    Column("model_id", Text, ForeignKey("models.id"), primary_key=True),
    Column("name", Text, nullable=False),
)
# The last row applies. A NULL model means that none runs in shadow.
shadow_models = Table(
    "shadow_models",
    metadata,
    Column("id", Integer, primary_key=True),
    *_make_audit_columns(),
    Column("model_id", Text, ForeignKey("models.id")),
)
# What another model than the deciding one makes of an upload. No verdict is read from here.
shadow_results = Table(
    "shadow_results",
    metadata,
    Column("picture_id", BigId, ForeignKey("pictures.id", ondelete="CASCADE"), primary_key=True),
    Column("model_id", Text, primary_key=True),
    Column("original_model_id", Text, nullable=False),
    Column("original_verdict", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    # NULL where its verdict and its label are those of the original record.
    Column("record", JSON(none_as_null=True)),
    Index(None, "model_id", "picture_id"),
)
