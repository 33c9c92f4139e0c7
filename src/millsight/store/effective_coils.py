"""Coils with their overrides applied."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from millsight.core.coil_grading import CoilGrading, GradeReason, ReasonKind
from millsight.core.coils import Coil
from millsight.core.grading_rules import Grade
from millsight.store import overrides
from millsight.store.coils import get_coil_rules, load_coil
from millsight.store.database import StoreConnection
from millsight.store.filters import Condition, JsonRow
from millsight.store.overrides import GradeOverride


@dataclass(frozen=True)
class EffectiveCoil:
    """A coil with the grade that applies. An active override is its first reason."""

    coil: Coil
    rules_grade: Grade | None
    overrides: Sequence[GradeOverride]

    def to_dict(self) -> JsonRow:
        """Return `coil.json`, with `by_rules` and `overrides`."""
        history = [asdict(entry) | {"time": entry.time.isoformat()} for entry in self.overrides]
        return self.coil.to_dict() | {"by_rules": self.rules_grade, "overrides": history}


def load_effective_coil(
    connection: StoreConnection, coil_id: int, defect_filter: Condition | None = None
) -> EffectiveCoil:
    """Return the coil `coil_id`, with the defects that match `defect_filter`, or all."""
    coil = load_coil(connection, coil_id, defect_filter)
    history = overrides.list_overrides(connection, coil_id)
    grade = overrides.get_active_override(connection, coil_id)
    if not (history and grade):
        return EffectiveCoil(coil, coil.grade, history)
    override = history[-1]
    text = f"set by {override.who} in place of the rules' {override.by_rules}: {override.why}"
    reason = GradeReason(rule=ReasonKind.OVERRIDE.value, grade=grade, text=text, defects=[])
    grading = coil.grading or CoilGrading(
        grade=grade, reasons=[], cut=None, periodic=[], rules=get_coil_rules(connection, coil_id)
    )
    grading = grading.model_copy(update={"grade": grade, "reasons": [reason, *grading.reasons]})
    return EffectiveCoil(replace(coil, grading=grading), coil.grade, history)
