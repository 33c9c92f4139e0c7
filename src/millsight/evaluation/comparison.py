"""Comparing several models' results on the same data."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from millsight.core.boxes import as_boxes, compute_pairwise_iou
from millsight.core.class_names import normalize_class_name
from millsight.core.records import Inspection
from millsight.evaluation.bootstrap import compute_confidence_interval
from millsight.evaluation.metrics import PairedDifference, round_metric
from millsight.evaluation.results import EvaluationResult

_MATCH_IOU = 0.3


def compute_paired_differences(results: Mapping[str, EvaluationResult]) -> list[PairedDifference]:
    """Return the difference in each main metric for each pair of `results`, keyed by model name."""
    differences: list[PairedDifference] = []
    for first, second in combinations(results, 2):
        for title, values in results[first].resampled.items():
            if title not in results[second].resampled:
                continue
            leads = values - results[second].resampled[title]
            interval = compute_confidence_interval(leads)
            low, high = interval or (0, 0)
            differences.append(
                {
                    "first": first,
                    "second": second,
                    "figure": title,
                    "lead": round_metric(leads[0]),
                    "lead_interval": interval,
                    "separated": low > 0 or high < 0,
                }
            )
    return differences


def describe_difference(difference: PairedDifference) -> str:
    """Return a sentence that says which model of `difference` is better, if the data can tell."""
    first, second = difference["first"], difference["second"]
    title, lead = difference["figure"], difference["lead"]
    if lead is None or difference["lead_interval"] is None:
        return f"This data gives no {title} to compare {first} and {second} by."
    low, high = difference["lead_interval"]
    if lead < 0:
        first, second = second, first
        lead, low, high = -lead, -high, -low
    amount = f"{lead:.3f} {title} (95 % interval {low:+.3f} to {high:+.3f})"
    if difference["separated"]:
        return f"{first} is better than {second}, by {amount}."
    return f"This data cannot separate {first} from {second}: they differ by {amount}."


def compute_disagreement(inspections: Sequence[Inspection]) -> float:
    """Return how far `inspections` of one image differ: most by verdict, then by class and box."""
    verdicts = {inspection.verdict for inspection in inspections}
    labels = {normalize_class_name(inspection.label or "") for inspection in inspections}
    fractions = [_compute_unmatched_fraction(*pair) for pair in combinations(inspections, 2)]
    return 2 * (len(verdicts) - 1) + (len(labels) - 1) + float(np.mean(fractions))


def _compute_unmatched_fraction(first: Inspection, second: Inspection) -> float:
    """The fraction of the defects in both inspections that only one of them reports."""
    first_boxes = as_boxes([defect.box for defect in first.defects])
    second_boxes = as_boxes([defect.box for defect in second.defects])
    is_match = compute_pairwise_iou(first_boxes, second_boxes) >= _MATCH_IOU
    unmatched_count = (~is_match.any(axis=0)).sum() + (~is_match.any(axis=1)).sum()
    return unmatched_count / max(sum(is_match.shape), 1)
