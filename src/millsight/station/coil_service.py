"""A coil's map, and overriding its grade."""

import logging

from millsight.core.grading_rules import Grade
from millsight.store import overrides
from millsight.store.coil_history import load_coil_status, lock_coil
from millsight.store.coils import load_coil, load_grading
from millsight.store.database import Store, StoreConnection
from millsight.store.effective_coils import load_effective_coil
from millsight.store.filters import NO_ROWS, JsonRow
from millsight.store.overrides import GradeOverride
from millsight.store.queries import build_subsample_filter
from millsight.store.request_errors import ConflictError, require_version

logger = logging.getLogger(__name__)

MAX_MAP_DEFECT_COUNT = 3000
_MAX_CITED_DEFECT_COUNT = 100


def build_map_record(
    connection: StoreConnection,
    coil_id: int,
    span: tuple[float, float],
    included_number: int | None,
) -> JsonRow:
    """Return the coil `coil_id` for a map, with a subsample of its defects within `span`.

    The subsample has the first defects of each reason, and the defect `included_number`.
    """
    status = load_coil_status(
        connection, coil_id
    )  # First, so that it is never newer than the rest.
    grading = load_grading(connection, coil_id)
    numbers = [] if included_number is None else [included_number]
    for reason in grading.reasons if grading else ():
        numbers += reason.defects[:_MAX_CITED_DEFECT_COUNT]
    defect_filter, stride = build_subsample_filter(
        connection, coil_id, span, MAX_MAP_DEFECT_COUNT, numbers[:MAX_MAP_DEFECT_COUNT]
    )
    record = load_effective_coil(connection, coil_id, defect_filter).to_dict()
    for entry in (*record["reasons"], *record["periodic"]):
        entry["defects"] = entry["defects"][:_MAX_CITED_DEFECT_COUNT]
    return record | status._asdict() | {"one_in": stride}


def override_coil_grade(
    store: Store,
    coil_id: int,
    grade: Grade | None,
    *,
    username: str,
    reason: str,
    based_on: str | None,
) -> GradeOverride:
    """Set a coil's grade in place of the rules', and tell the plant.

    Args:
        store: Holds the coil.
        coil_id: A graded coil.
        grade: None returns the coil to its rules.
        username: Who decided.
        reason: Why.
        based_on: The version that the user saw. If it is outdated, nothing is stored.
    """
    with store.write() as connection:
        lock_coil(connection, coil_id)
        coil = load_coil(connection, coil_id, NO_ROWS)
        require_version(
            f"coil {coil.name}", load_coil_status(connection, coil_id).version, based_on
        )
        if coil.grade is None:
            raise ConflictError(f"coil {coil.name} has no grade yet")
        overrides.override_grade(connection, coil, grade, username, reason)
        override = overrides.list_overrides(connection, coil_id)[-1]
    logger.info("%s set the grade of coil %s to %s", username, coil.name, grade or "the rules'")
    return override
