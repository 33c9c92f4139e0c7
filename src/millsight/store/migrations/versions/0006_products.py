"""Coils' metadata, coil ids sent over HTTP, acknowledged alarms, and each run's directory."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("coils", sa.Column("metadata", sa.JSON(none_as_null=True)))
    op.add_column("coils", sa.Column("product", sa.Text()))
    op.add_column("coils", sa.Column("search_text", sa.Text()))
    op.create_index("ix_coils_product", "coils", ["product"])
    op.add_column("alarms", sa.Column("details", sa.JSON(none_as_null=True)))
    op.add_column("alarms", sa.Column("acknowledged", sa.DateTime()))
    op.add_column("alarms", sa.Column("acknowledged_by", sa.Text()))
    op.add_column("lines", sa.Column("speed", sa.Double()))
    op.add_column("runs", sa.Column("output_directory", sa.Text()))
    op.create_table(
        "coil_announcements",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("is_delayed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_coil_announcements"),
    )
    op.create_index("ix_coil_announcements_line_id", "coil_announcements", ["line", "id"])
