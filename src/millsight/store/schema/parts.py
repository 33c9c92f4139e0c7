"""The tables of part inspection. A change here needs a revision in `migrations/versions`."""

import sqlalchemy as sa
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Table, Text

from millsight.store.schema.line import BigId, UtcDateTime, metadata
from millsight.store.schema.station import images

# A row for each answered trigger.
parts = Table(
    "parts",
    metadata,
    Column("id", BigId, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("cell", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("sequence", sa.BigInteger),
    Column("time", UtcDateTime, nullable=False),
    Column("protocol", Text, nullable=False),
    Column("passed", Boolean, nullable=False),
    Column("code", Text, nullable=False),
    Column("reason", Text),
    Column("label", Text),
    # NULL between the commit that precedes a pass and the update that follows the answer.
    Column("latency_ms", Double),
    Column("views", JSON, nullable=False),
    Index(None, "time", "cell", "code", "label"),
    Index(None, "cell", "id"),
)
part_images = Table(
    "part_images",
    metadata,
    Column("picture_id", BigId, ForeignKey(images.c.id, ondelete="CASCADE"), primary_key=True),
    Column(
        "part_id", BigId, ForeignKey("parts.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("view", Text, nullable=False),
)
# A running cell rewrites its row twice a second.
part_cells = Table(
    "part_cells",
    metadata,
    Column("name", Text, primary_key=True),
    Column("running", Boolean, nullable=False),
    Column("config_path", Text),
    Column("problems", JSON, nullable=False),
    Column("updated", UtcDateTime, nullable=False),
)
