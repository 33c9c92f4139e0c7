"""The mask of the defect that each crop shows."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("crops", sa.Column("mask", sa.JSON()))
