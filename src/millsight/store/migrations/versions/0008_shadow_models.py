"""Models' names, the model that runs in shadow, and its verdicts."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "model_names",
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", name="pk_model_names"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_model_names_model_id"),
    )
    op.create_table(
        "shadow_models",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_shadow_models"),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_shadow_models_model_id"),
    )
    op.create_table(
        "shadow_results",
        sa.Column("picture_id", _BIG_ID, nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("original_model_id", sa.Text(), nullable=False),
        sa.Column("original_verdict", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("record", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("picture_id", "model_id", name="pk_shadow_results"),
        sa.ForeignKeyConstraint(
            ["picture_id"], ["pictures.id"], name="fk_shadow_results_picture_id", ondelete="CASCADE"
        ),
    )
    op.create_index(
        "ix_shadow_results_model_id_picture_id", "shadow_results", ["model_id", "picture_id"]
    )
