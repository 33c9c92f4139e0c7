"""Each coil's defect counts by class, face and position."""

import sqlalchemy as sa
from alembic import op

from millsight.store.defect_statistics import refresh_defect_statistics

revision = "0010"
down_revision = "0009"

_BAND_COLUMNS = [f"{axis}_{index}" for axis in ("across", "along") for index in range(10)]


def upgrade() -> None:
    flags: list[sa.Column[bool]] = [
        sa.Column(name, sa.Boolean(), nullable=False)
        for name in ("simulated", "has_top", "has_bottom")
    ]
    _create_table("class_statistics", ["label"], sa.Column("label", sa.Text(), nullable=False))
    _create_table("coil_statistics", [], *flags, sa.Column("class_lines", sa.Text()))
    # The tables hold only derived values. A revision that changes them takes over this call.
    refresh_defect_statistics(op.get_bind())


def _create_table(name: str, further_keys: list[str], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("coil_id", sa.Integer(), nullable=False, autoincrement=False),
        *columns,
        *(
            sa.Column(column_name, sa.Integer(), nullable=False)
            for column_name in ("defects", "top", "bottom", *_BAND_COLUMNS)
        ),
        sa.PrimaryKeyConstraint("coil_id", *further_keys, name=f"pk_{name}"),
        sa.ForeignKeyConstraint(
            ["coil_id"], ["coils.id"], name=f"fk_{name}_coil_id", ondelete="CASCADE"
        ),
    )
