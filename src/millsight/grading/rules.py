"""Matching defects against grading rules."""

from collections.abc import Sequence, Set
from functools import lru_cache

from millsight.core.class_names import normalize_class_name
from millsight.core.coils import CoilDefect
from millsight.core.grading_rules import GradingRule, GradingRules

_normalize_label = lru_cache(maxsize=1024)(normalize_class_name)


def select_matching_defects(
    defects: Sequence[CoilDefect],
    rule: GradingRule,
    rules: GradingRules,
    periodic_ids: Set[int],
    pixel_area_mm2: float | None = None,
) -> list[CoilDefect]:
    """Return the `defects` that count towards `rule`, which is one of `rules`.

    `periodic_ids` holds the ids of the defects that belong to a periodic series. Without
    `pixel_area_mm2`, a mask counts with the area of its box.
    """
    named_keys = set(map(normalize_class_name, rule.classes))
    # A periodic series indicates a damaged roll, even if single defects of its class pass.
    exempt_keys = set() if rule.periodic else set(map(normalize_class_name, rules.accepted_classes))

    def matches_class(defect: CoilDefect) -> bool:
        key = _normalize_label(defect.label)
        if named_keys:
            return key in named_keys
        return not defect.harmless and key not in exempt_keys

    return [
        defect
        for defect in defects
        if matches_class(defect)
        and (defect.id in periodic_ids or not rule.periodic)
        and _matches_conditions(defect, rule, rules.edge_zone_mm, pixel_area_mm2)
    ]


def select_unexcused_defects(
    defects: Sequence[CoilDefect], rules: GradingRules
) -> list[CoilDefect]:
    """Return the harmful `defects` that `rules` neither accept nor cover with a rule by name."""
    accepted_keys = set(map(normalize_class_name, rules.accepted_classes))
    rules_by_class: dict[str, list[GradingRule]] = {}
    for rule in rules.rule:
        for name in rule.classes:
            rules_by_class.setdefault(normalize_class_name(name), []).append(rule)

    def is_excused(defect: CoilDefect) -> bool:
        key = _normalize_label(defect.label)
        if defect.harmless or key in accepted_keys:
            return True
        class_rules = rules_by_class.get(key, ())
        zones = {rule.zone for rule in class_rules if rule.face in (None, defect.face)}
        return None in zones or zones.issuperset(_get_zones(defect, rules.edge_zone_mm))

    return [defect for defect in defects if not is_excused(defect)]


def _get_zones(defect: CoilDefect, edge_zone_mm: float) -> list[str]:
    """A defect that crosses the border between the zones lies in both."""
    left, right = defect.across
    far_border = defect.strip_width - edge_zone_mm
    zones = []
    if left < edge_zone_mm or right > far_border:
        zones.append("edge")
    if not zones or max(left, edge_zone_mm) < min(right, far_border):
        zones.append("centre")
    return zones


def _matches_conditions(
    defect: CoilDefect, rule: GradingRule, edge_zone_mm: float, pixel_area_mm2: float | None
) -> bool:
    if rule.zone and rule.zone not in _get_zones(defect, edge_zone_mm):
        return False
    length_mm = round(1000 * (defect.along[1] - defect.along[0]), 6)
    width_mm = round(defect.across[1] - defect.across[0], 6)
    mask_area_mm2 = length_mm * width_mm
    if defect.area and pixel_area_mm2:
        mask_area_mm2 = round(defect.area * pixel_area_mm2, 6)
    return (
        rule.face in (None, defect.face)
        and defect.score >= rule.min_score
        and length_mm >= rule.min_length_mm
        and width_mm >= rule.min_width_mm
        and length_mm * width_mm >= rule.min_area_mm2
        and mask_area_mm2 >= rule.min_mask_area_mm2
    )
