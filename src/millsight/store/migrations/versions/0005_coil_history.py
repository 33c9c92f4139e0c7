"""Each coil's grade changes, what is needed to undo a review, and uninspected spans' codes."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("stretches", sa.Column("code", sa.Text()))
    op.add_column("reviews", sa.Column("changes", sa.JSON(none_as_null=True)))
    op.add_column("reviews", sa.Column("undo_time", sa.DateTime()))
    op.add_column("reviews", sa.Column("undo_username", sa.Text()))
    op.create_table(
        "grade_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("coil_id", sa.Integer(), nullable=False),
        sa.Column("grade", sa.Text(), nullable=False),
        sa.Column("reasons", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_grade_changes"),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name="fk_grade_changes_coil_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_grade_changes_coil_id_id", "grade_changes", ["coil_id", "id"])
    op.execute(
        "INSERT INTO grade_changes (time, coil_id, grade, reasons) "
        "SELECT COALESCE(ended, started), id, first_grade, '[]' FROM coils "
        "WHERE first_grade IS NOT NULL ORDER BY id"
    )
