"""Each run's receivers and crop limits, and messages that a receiver rejected."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("crop_days", sa.Double(), nullable=False),
        sa.Column("crop_megabytes", sa.Double(), nullable=False),
        sa.Column("destinations", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.add_column("outbox", sa.Column("run_id", sa.Text()))
    op.add_column("outbox", sa.Column("rejection", sa.Text()))
    op.drop_index("ix_outbox_line_receiver_id", "outbox")
    op.create_index(
        "ix_outbox_line_receiver_rejection_id", "outbox", ["line", "receiver", "rejection", "id"]
    )
    op.create_index("ix_coils_pending", "coils", ["pending"])
