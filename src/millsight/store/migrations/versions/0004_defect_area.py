"""The area of each defect's mask."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("defects", sa.Column("area", sa.Double()))
