"""Coils as the line reported them, before any review."""

from dataclasses import replace

import sqlalchemy as sa

from millsight.core.coils import Coil
from millsight.store.coils import iterate_reported_defects, load_coil
from millsight.store.schema.line import models


def load_reported_coil(connection: sa.Connection, coil_id: int) -> Coil:
    """Load coil `coil_id` without its corrections, and so with its dismissed defects."""
    reported = [defect for defect, _ in iterate_reported_defects(connection, coil_id)]
    return replace(load_coil(connection, coil_id, sa.false()), defects=reported)


def get_harmless_flags(connection: sa.Connection, model_ids: list[str]) -> dict[str, bool]:
    """Return, for each class of the models `model_ids`, whether it is harmless."""
    class_lists = connection.scalars(sa.select(models.c.classes).where(models.c.id.in_(model_ids)))
    return {entry["name"]: entry["harmless"] for classes in class_lists for entry in classes}
