"""Discrete parts, their images, and the cells that inspect them."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    big_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "parts",
        sa.Column("id", big_id, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("cell", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sequence", sa.BigInteger()),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("protocol", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("label", sa.Text()),
        sa.Column("latency_ms", sa.Double()),
        sa.Column("views", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_parts"),
        sa.UniqueConstraint("key", name="uq_parts_key"),
    )
    op.create_index("ix_parts_name", "parts", ["name"])
    op.create_index("ix_parts_cell_id", "parts", ["cell", "id"])
    op.create_index("ix_parts_time_cell_code_label", "parts", ["time", "cell", "code", "label"])
    op.create_table(
        "part_images",
        sa.Column("picture_id", big_id, nullable=False),
        sa.Column("part_id", big_id, nullable=False),
        sa.Column("view", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("picture_id", name="pk_part_images"),
        sa.ForeignKeyConstraint(
            ["picture_id"], ["pictures.id"], name="fk_part_images_picture_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["part_id"], ["parts.id"], name="fk_part_images_part_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_part_images_part_id", "part_images", ["part_id"])
    op.create_table(
        "part_cells",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("config_path", sa.Text()),
        sa.Column("problems", sa.JSON(), nullable=False),
        sa.Column("updated", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_part_cells"),
    )
