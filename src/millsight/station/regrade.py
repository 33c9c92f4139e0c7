"""Grading a coil again after a review."""

from millsight.core.grading_rules import Grade
from millsight.store import reviews
from millsight.store.coils import load_grading
from millsight.store.database import Store, StoreConnection
from millsight.store.overrides import get_active_override
from millsight.streaming.coil_finalizer import update_stale_files
from millsight.streaming.regrade import regrade_stored_coil, save_regrading

# Grading more takes so long that the line would wait for the store, and the reviewer for the page.
MAX_INLINE_DEFECT_COUNT = 3000
_MAX_UPDATED_COIL_COUNT = 5


def regrade_after_review(connection: StoreConnection, coil_id: int, review_id: int) -> Grade | None:
    """Return the effective grade of the coil `coil_id` once the review `review_id` is included.

    For a running or a large coil it is None, and `regrade_next_pending_coil` grades it later.
    """
    defect_count = reviews.get_graded_defect_count(connection, coil_id)
    if defect_count is None or defect_count > MAX_INLINE_DEFECT_COUNT:
        reviews.defer_regrade(connection, review_id)
        return None
    rules_grade = regrade_stored_coil(connection, coil_id).grade
    return get_active_override(connection, coil_id) or rules_grade


def regrade_next_pending_coil(store: Store) -> None:
    """Grade one coil of `store` whose grading was deferred, and update a stopped line's files."""
    _grade_deferred_coil(store)
    update_stale_files(store, _MAX_UPDATED_COIL_COUNT)


def _grade_deferred_coil(store: Store) -> None:
    """Only saving takes the write lock."""
    with store.read() as connection:
        if not (pending := reviews.find_pending_regrade(connection)):
            return
        previous_grading = load_grading(connection, pending.coil_id)
        coil = regrade_stored_coil(connection, pending.coil_id, save=False)
    with store.write() as connection:
        if load_grading(connection, pending.coil_id, for_update=True) != previous_grading:
            return  # Another process has graded it meanwhile, so the next call starts from there.
        save_regrading(connection, pending.coil_id, coil, previous_grading)
        reviews.complete_regrade(connection, pending)
