"""`regrade`: stored coils under other rules."""

from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple, overload

from millsight.api.product_rules import RulesInput, read_rules_by_product, select_product_rules
from millsight.core.coils import Coil
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import Grade, GradingRules
from millsight.core.records import UNKNOWN_LABEL
from millsight.core.shifts import ShiftCalendar, TimeInput
from millsight.grading.grader import grade_coil
from millsight.store.coil_history import lock_coil
from millsight.store.coils import find_coil_id, get_coil_rules, list_model_class_names, load_coil
from millsight.store.database import Store
from millsight.store.queries import CoilFilter, list_coil_ids, list_coil_labels
from millsight.streaming.coil_finalizer import export_coil, find_coil_directory, update_stale_files
from millsight.streaming.regrade import save_regrading


class RegradedCoil(NamedTuple):
    coil: Coil
    previous_grade: Grade | None


@overload
def regrade(
    coil: str,
    rules: RulesInput = None,
    *,
    store: str | Path | None = None,
    out: str | Path | None = None,
    save: bool = False,
) -> Coil: ...


@overload
def regrade(
    coil: None = None,
    rules: RulesInput = None,
    *,
    since: TimeInput | None = None,
    until: TimeInput | None = None,
    product: str | None = None,
    line: str | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    save: bool = False,
) -> list[Coil]: ...


def regrade(
    coil: str | None = None,
    rules: RulesInput = None,
    *,
    since: TimeInput | None = None,
    until: TimeInput | None = None,
    product: str | None = None,
    line: str | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    save: bool = False,
) -> Coil | list[Coil]:
    """Grade a stored coil, or all those of a date range, again without their frames.

    Args:
        coil: A coil's key, or a name, which selects the latest coil of that name.
        rules: A TOML file of grading rules, or its content. A `line.toml` gives each coil the rules
            of its product. By default, the coil's own rules.
        since: In place of `coil`: the first day, or a time, on which the coils began. Without a
            zone, it is local.
        until: The last day, or a time that is excluded.
        product: Of that range, only the coils of this product.
        line: Of that range, only the coils of this line.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
        out: A directory for the coil's files, or for a directory for each coil of a range. By
            default, none are written.
        save: Whether the result replaces the stored grade, and is signalled.

    Returns:
        The coil, or the graded coils of the range, oldest first.
    """
    selection = build_selection(coil, since, until, product, line)
    coils = [entry.coil for entry in regrade_coils(selection, rules, store, out, save)]
    return coils[0] if coil else coils


def build_selection(
    coil: str | None,
    since: TimeInput | None,
    until: TimeInput | None,
    product: str | None,
    line: str | None,
) -> str | CoilFilter:
    """Return `coil`, or a filter for `since`, `until`, `product` and `line`, as in `regrade`."""
    if coil and not (since or until or product or line):
        return coil
    if coil or not (since or until):
        raise ConfigError("give either a coil, or a date range with since or until")
    calendar = ShiftCalendar("00:00", None)
    start, end = calendar.resolve_range(since or date.min, until or date.max, datetime.now(UTC))
    return CoilFilter(line=line, since=start, until=end, product=product, only_graded=True)


def regrade_coils(
    selection: str | CoilFilter,
    rules: RulesInput,
    store: str | Path | None,
    out: str | Path | None,
    save: bool,
) -> Iterator[RegradedCoil]:
    """Yield each coil of `selection`. `rules`, `store`, `out` and `save` are as in `regrade`."""
    rules_by_product = read_rules_by_product(rules)
    with Store(store, create=False) as database:
        coil_filter = selection
        if isinstance(coil_filter, str):
            with database.read() as connection:
                coil_filter = CoilFilter(id=find_coil_id(connection, coil_filter))
        for entry in regrade_matching_coils(database, coil_filter, rules_by_product, save):
            if out and isinstance(selection, str):
                export_coil(database, entry.coil, Path(out))
            elif out:
                export_coil(database, entry.coil, find_coil_directory(entry.coil, Path(out)))
            yield entry
        if save:
            update_stale_files(database)


def regrade_matching_coils(
    store: Store, coil_filter: CoilFilter, rules_by_product: Mapping[str, GradingRules], save: bool
) -> Iterator[RegradedCoil]:
    """Grade the coils of `store` that pass `coil_filter` by `rules_by_product`, and `save` them.

    Each coil has a transaction of its own, so a running line never waits for long.
    """
    with store.read() as connection:
        coil_ids = list_coil_ids(connection, coil_filter)
        classes = [*list_model_class_names(connection), UNKNOWN_LABEL]
        classes += list_coil_labels(connection, coil_filter)
    for rules in rules_by_product.values():
        rules.validate_classes(classes)
    for coil_id in coil_ids:
        with store.write() if save else store.read() as connection:
            if save:
                lock_coil(connection, coil_id)
            stored = load_coil(connection, coil_id)
            coil_rules = select_product_rules(rules_by_product, stored.product)
            graded = grade_coil(stored, coil_rules or get_coil_rules(connection, coil_id))
            # The first grade is the line's, since only the line checks for a dark side.
            if save and stored.grading and graded.state != "running":
                save_regrading(connection, coil_id, graded, stored.grading)
        yield RegradedCoil(graded, stored.grade)
