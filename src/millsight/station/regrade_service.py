"""Grading the coils of a search again, under rules that the user uploads."""

import logging
from dataclasses import dataclass, replace

from millsight.api.product_rules import read_rules_by_product
from millsight.api.regrade import regrade_matching_coils
from millsight.core.config_files import parse_toml
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import Grade
from millsight.store.database import Store
from millsight.store.queries import CoilFilter, list_coil_ids

logger = logging.getLogger(__name__)

MAX_REGRADED_COIL_COUNT = 1000


@dataclass(frozen=True)
class CoilRegrading:
    """Both grades are by the rules, without an override."""

    id: int
    name: str
    grade: Grade | None
    previous_grade: Grade | None


def regrade_coil_range(
    store: Store, coil_filter: CoilFilter, rules_text: str, *, save: bool, username: str
) -> list[CoilRegrading]:
    """Grade the graded coils of `store` that pass `coil_filter` by the TOML in `rules_text`.

    With `save`, the results replace the stored grades, and `username` is logged.
    """
    if not (coil_filter.since or coil_filter.until):
        raise ConfigError("give a date range with since or until")
    rules_by_product = read_rules_by_product(parse_toml(rules_text, "the rules"))
    coil_filter = replace(coil_filter, only_graded=True)
    with store.read() as connection:
        coil_count = len(list_coil_ids(connection, coil_filter))
    if coil_count > MAX_REGRADED_COIL_COUNT:
        raise ConfigError(
            f"{coil_count:,} coils match, but the limit is {MAX_REGRADED_COIL_COUNT:,}: "
            "choose a shorter range, or use millsight regrade"
        )
    if save:
        logger.info("%s regrades %d coils: %s", username, coil_count, coil_filter)
    entries = regrade_matching_coils(store, coil_filter, rules_by_product, save)
    return [CoilRegrading(coil.id, coil.name, coil.grade, previous) for coil, previous in entries]
