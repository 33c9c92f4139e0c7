"""The administrator's tables. A change here needs a revision in `migrations/versions`."""

import sqlalchemy as sa
from sqlalchemy import JSON, Column, Double, Index, Integer, Table, Text

from millsight.store.schema.line import UtcDateTime, metadata

# Where each line last ran. It has the path of line.toml, whose content may hold secrets.
line_hosts = Table(
    "line_hosts",
    metadata,
    Column("line", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("config_path", Text),
    Column("output_directory", Text, nullable=False),
    # Of the disk that holds `output_directory`. NULL if it cannot be read.
    Column("free_bytes", sa.BigInteger),
    Column("total_bytes", sa.BigInteger),
    Column("record_days", Double),
    Column("output_days", Double),
    # Why the line's last attempt at retention failed.
    Column("retention_error", Text),
    Column("updated", UtcDateTime, nullable=False),
)
# A row for each backup, restore and deletion.
maintenance_events = Table(
    "maintenance_events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", UtcDateTime, nullable=False),
    Column("username", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("details", JSON, nullable=False),
    Index(None, "kind", "id"),
)
