"""How useful a review would be for a coil's grade."""

from collections.abc import Mapping

from millsight.core.class_names import normalize_class_name
from millsight.core.grading_rules import GradingRule
from millsight.store.image_priority import MAX_UNCERTAIN_SCORE
from millsight.store.images import ReviewPriority
from millsight.store.review_candidates import DefectCandidate

_LIMIT_TOLERANCE = 0.2


def raise_priority_for_grading(priority: ReviewPriority) -> ReviewPriority:
    """Return `priority` for a defect whose review could change its coil's grade."""
    is_urgent = priority.score > MAX_UNCERTAIN_SCORE
    return ReviewPriority(
        priority.score + 1, priority.reason if is_urgent else "near a grading limit"
    )


def is_near_rule_limit(
    defect: DefectCandidate, rule: GradingRule, class_counts: Mapping[str, int]
) -> bool:
    """Return whether `defect` is within 20 % of a size or count in `rule`, on either side.

    `class_counts` has the number of the coil's defects by label.
    """
    rule_keys = {normalize_class_name(name) for name in rule.classes}
    if rule_keys and normalize_class_name(defect.label) not in rule_keys:
        return False
    values_and_limits = [
        (defect.length_mm, rule.min_length_mm),
        (defect.width_mm, rule.min_width_mm),
        (defect.length_mm * defect.width_mm, rule.min_area_mm2),
    ]
    if not rule.per_m:
        matching_count = sum(
            count
            for label, count in class_counts.items()
            if not rule_keys or normalize_class_name(label) in rule_keys
        )
        values_and_limits.append((matching_count, rule.more_than))
    return any(abs(value - limit) < _LIMIT_TOLERANCE * limit for value, limit in values_and_limits)
