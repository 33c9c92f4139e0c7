"""`cut_plan`: the pieces of a stored coil that meet the rules."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from millsight.api.document_files import stage_document
from millsight.api.product_rules import read_rules_by_product, select_product_rules
from millsight.core.coil_grading import ReasonKind
from millsight.core.coil_pieces import PiecePlan
from millsight.core.coils import Coil, get_units
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import GradingRules
from millsight.core.plant_messages import is_simulated
from millsight.core.records import UNKNOWN_LABEL
from millsight.grading.cut_plan import RuleViolation, plan_pieces
from millsight.grading.grader import find_violations, get_shipped_span
from millsight.report.piece_files import write_pieces_csv
from millsight.store.coils import find_coil_id, get_coil_rules, list_model_class_names
from millsight.store.database import Store, StoreConnection
from millsight.store.effective_coils import load_effective_coil
from millsight.store.snapshots import read_snapshot

MAX_LENGTH = 1e12


def cut_plan(
    coil: str,
    *,
    min_length: float = 0,
    margin: float = 0,
    rules: str | Path | Mapping[str, Any] | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
) -> PiecePlan:
    """Return the pieces of a stored coil that meet the rules, with the highest yield.

    Args:
        coil: A coil's key, or a name, which selects the latest coil of that name.
        min_length: The shortest piece, in metres; in pixels for a coil that was measured in pixels.
        margin: The distance between a piece and what it must exclude, in the same unit.
        rules: A TOML file of grading rules, or its content. A `line.toml` gives the rules of the
            coil's product. By default, the coil's own rules.
        store: A SQLite file, a directory that holds one, or a PostgreSQL URL.
        out: A CSV file for the pieces, or a directory for `cut-plan.csv`. By default, none.
    """
    other_rules = read_rules_by_product(rules)
    with Store(store, create=False) as database, read_snapshot(database) as connection:
        coil_id = find_coil_id(connection, coil)
        plan = plan_stored_coil(connection, coil_id, min_length, margin, other_rules)
    if out:
        path = Path(out) if Path(out).suffix.lower() == ".csv" else Path(out, "cut-plan.csv")
        with stage_document(path) as staging_path:
            write_pieces_csv(staging_path, plan)
    return plan


def plan_stored_coil(
    connection: StoreConnection,
    coil_id: int,
    min_length: float,
    margin: float,
    rules_by_product: Mapping[str, GradingRules] | None = None,
) -> PiecePlan:
    """Return `plan_coil` of the reviewed coil `coil_id`, by `rules_by_product` or its own."""
    coil = load_effective_coil(connection, coil_id).coil
    if rules := select_product_rules(rules_by_product or {}, coil.product):
        labels = [defect.label for defect in coil.defects]
        rules.validate_classes([*list_model_class_names(connection), *labels, UNKNOWN_LABEL])
    return plan_coil(coil, rules or get_coil_rules(connection, coil_id), min_length, margin)


def plan_coil(coil: Coil, rules: GradingRules, min_length: float, margin: float) -> PiecePlan:
    """Return the pieces of `coil` that meet `rules`, for `min_length` and `margin`."""
    for name, value in (("min_length", min_length), ("margin", margin)):
        if not 0 <= value <= MAX_LENGTH:
            raise ConfigError(f"{name} must be from 0 to {MAX_LENGTH:g}, not {value}")
    violations = find_violations(coil, rules)
    start, end = shipped_span = get_shipped_span(coil, rules)
    # Rules may tolerate uninspected strip in a whole coil, but nothing is known to be good there.
    violations += [
        RuleViolation(*span.along)
        for span in coil.uninspected
        if span.along[1] > start and span.along[0] < end
    ]
    obstacles = _list_obstacles(coil)
    pieces = []
    if not obstacles:
        pieces = plan_pieces(violations, shipped_span, coil.metric, min_length, margin)
    good_length = round(math.fsum(piece.length for piece in pieces), 3)
    return PiecePlan(
        coil=coil.name,
        rules=rules.name,
        unit=get_units(coil.metric)["along"],
        length=coil.length,
        min_length=min_length,
        margin=margin,
        pieces=pieces,
        good_length=good_length,
        scrap_length=round(coil.length - good_length, 3),
        yield_fraction=min(good_length / coil.length, 1) if coil.length else 0,
        simulated=is_simulated(coil.details),
        notices=[*(f"No piece: {text}." for text in obstacles), *_list_notices(coil)],
    )


def _list_obstacles(coil: Coil) -> list[str]:
    """What rules out every piece, wherever the defects are."""
    obstacles = [hold["text"] for hold in coil.details.get("holds", ())]
    if coil.state == "interrupted":
        obstacles.append("inspection did not run from head to tail, so positions are uncertain")
    elif coil.state == "running" or not coil.grading:  # Grading can still find a dark side.
        obstacles.append("the line has not graded the coil yet")
    elif coil.grade != "release" and all(
        reason.kind is ReasonKind.OVERRIDE for reason in coil.grading.reasons
    ):
        obstacles.append(f"a person set the grade {coil.grade} for a cause that no rule locates")
    return obstacles


def _list_notices(coil: Coil) -> list[str]:
    notices = ["SIMULATED: this coil is simulated strip."] if is_simulated(coil.details) else []
    for reason in coil.grading.reasons if coil.grading else ():
        if reason.kind is ReasonKind.OVERRIDE:
            notices.append(
                f"The pieces follow the rules alone. The grade is {reason.grade}, {reason.text}"
            )
    return notices
