"""Where each line runs, and the log of backups, restores and deletions."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "line_hosts",
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("config_path", sa.Text()),
        sa.Column("output_directory", sa.Text(), nullable=False),
        sa.Column("free_bytes", sa.BigInteger()),
        sa.Column("total_bytes", sa.BigInteger()),
        sa.Column("record_days", sa.Double()),
        sa.Column("output_days", sa.Double()),
        sa.Column("retention_error", sa.Text()),
        sa.Column("updated", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("line", name="pk_line_hosts"),
    )
    op.create_table(
        "maintenance_events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("username", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_maintenance_events"),
    )
    op.create_index("ix_maintenance_events_kind_id", "maintenance_events", ["kind", "id"])
