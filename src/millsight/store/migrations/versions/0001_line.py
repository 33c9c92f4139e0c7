"""The line's tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "alarms",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("raised", sa.DateTime(), nullable=False),
        sa.Column("cleared", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_alarms"),
        sa.UniqueConstraint("key", name="uq_alarms_key"),
    )
    op.create_index("ix_alarms_cleared", "alarms", ["cleared"])
    op.create_table(
        "checkpoints",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("sequence", _BIG_ID, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run", name="pk_checkpoints"),
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("classes", sa.JSON(), nullable=False),
        sa.Column("added", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_models"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", _BIG_ID, nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("receiver", sa.Text(), nullable=False),
        sa.Column("message", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_outbox"),
    )
    op.create_index("ix_outbox_line_receiver_id", "outbox", ["line", "receiver", "id"])
    op.create_table(
        "rules",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_rules"),
    )
    op.create_table(
        "coils",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("started", sa.DateTime(), nullable=False),
        sa.Column("ended", sa.DateTime(), nullable=True),
        sa.Column("metric", sa.Boolean(), nullable=False),
        sa.Column("length", sa.Double(), nullable=False),
        sa.Column("width", sa.Double(), nullable=False),
        sa.Column("coverage", sa.Double(), nullable=False),
        sa.Column("defect_count", sa.Integer(), nullable=False),
        sa.Column("faces", sa.JSON(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("grade", sa.Text(), nullable=True),
        sa.Column("first_grade", sa.Text(), nullable=True),
        sa.Column("grading", sa.JSON(), nullable=True),
        sa.Column("rules_id", sa.Text(), nullable=True),
        sa.Column("pending", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["rules_id"], ["rules.id"], name="fk_coils_rules_id"),
        sa.PrimaryKeyConstraint("id", name="pk_coils"),
        sa.UniqueConstraint("key", name="uq_coils_key"),
    )
    op.create_index("ix_coils_name", "coils", ["name"])
    op.create_index("ix_coils_run_pending", "coils", ["run", "pending"])
    op.create_index("ix_coils_started", "coils", ["started"])
    op.create_table(
        "promotions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("promoted", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_promotions_model_id"),
        sa.PrimaryKeyConstraint("id", name="pk_promotions"),
    )
    op.create_table(
        "defects",
        sa.Column("id", _BIG_ID, nullable=False),
        sa.Column("coil_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("face", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("x0", sa.Double(), nullable=False),
        sa.Column("y0", sa.Double(), nullable=False),
        sa.Column("x1", sa.Double(), nullable=False),
        sa.Column("y1", sa.Double(), nullable=False),
        sa.Column("along_from", sa.Double(), nullable=False),
        sa.Column("along_to", sa.Double(), nullable=False),
        sa.Column("across_from", sa.Double(), nullable=False),
        sa.Column("across_to", sa.Double(), nullable=False),
        sa.Column("strip_width", sa.Double(), nullable=False),
        sa.Column("harmless", sa.Boolean(), nullable=False),
        sa.Column("found", sa.DateTime(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("correction", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name="fk_defects_coil_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_defects"),
        sa.UniqueConstraint("coil_id", "number", name="uq_defects_coil_id_number"),
    )
    op.create_index("ix_defects_day_label", "defects", ["day", "label"])
    op.create_index("ix_defects_label_score", "defects", ["label", "score"])
    op.create_index("ix_defects_score", "defects", ["score"])
    op.create_table(
        "lines",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("updated", sa.DateTime(), nullable=False),
        sa.Column("coil_id", sa.Integer(), nullable=True),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.Column("coverage", sa.Double(), nullable=False),
        sa.Column("position", sa.Double(), nullable=False),
        sa.Column("cameras", sa.JSON(), nullable=False),
        sa.Column("picture", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name="fk_lines_coil_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("name", name="pk_lines"),
    )
    op.create_table(
        "stretches",
        sa.Column("coil_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("face", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("along_from", sa.Double(), nullable=False),
        sa.Column("along_to", sa.Double(), nullable=False),
        sa.Column("across_from", sa.Double(), nullable=True),
        sa.Column("across_to", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name="fk_stretches_coil_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("coil_id", "number", name="pk_stretches"),
    )
    op.create_table(
        "tallies",
        sa.Column("coil_id", sa.Integer(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("defects", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name="fk_tallies_coil_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("coil_id", "label", name="pk_tallies"),
    )
    op.create_table(
        "crops",
        sa.Column("defect_id", _BIG_ID, nullable=False),
        sa.Column("x0", sa.Double(), nullable=False),
        sa.Column("y0", sa.Double(), nullable=False),
        sa.Column("x1", sa.Double(), nullable=False),
        sa.Column("y1", sa.Double(), nullable=False),
        sa.Column("bytes", sa.Integer(), nullable=False),
        sa.Column("stored", sa.DateTime(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.Column("picture", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["defect_id"], ["defects.id"], name="fk_crops_defect_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("defect_id", name="pk_crops"),
    )
    op.create_index("ix_crops_kept_stored_bytes", "crops", ["kept", "stored", "bytes"])
