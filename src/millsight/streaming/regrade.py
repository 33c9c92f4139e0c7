"""Grading of a stored coil, under new rules or after a review."""

import logging

from millsight.core.coil_grading import CoilGrading
from millsight.core.coils import Coil
from millsight.core.grading_rules import GradingRules
from millsight.grading.grader import grade_coil
from millsight.store.coils import get_coil_rules, load_coil, save_grading
from millsight.store.database import StoreConnection
from millsight.store.overrides import enqueue_grade, get_active_override

logger = logging.getLogger(__name__)


def regrade_stored_coil(
    connection: StoreConnection, coil_id: int, rules: GradingRules | None = None, save: bool = True
) -> Coil:
    """Grade coil `coil_id` by `rules`, or by its own. With `save`, store an ended coil's result."""
    stored = load_coil(connection, coil_id)
    coil = grade_coil(stored, rules or get_coil_rules(connection, coil_id))
    if save and coil.state != "running":
        save_regrading(connection, coil_id, coil, stored.grading)
    return coil


def save_regrading(
    connection: StoreConnection, coil_id: int, coil: Coil, previous: CoilGrading | None
) -> None:
    """Store the grading of `coil`, whose id is `coil_id`, in place of `previous`.

    The plant is told of a suspended override, and of a new grade or cut that is not overridden.
    """
    grading = coil.grading
    assert grading
    is_suspended = save_grading(connection, coil)
    has_changed = not previous or (grading.grade, grading.cut) != (previous.grade, previous.cut)
    logger.info("coil %s regraded: %s", coil.name, grading.grade)
    if is_suspended or (has_changed and get_active_override(connection, coil_id) is None):
        enqueue_grade(connection, coil)
