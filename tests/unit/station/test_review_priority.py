from types import SimpleNamespace

import pytest

from millsight.core.grading_rules import GradingRule
from millsight.core.records import Defect, Inspection
from millsight.station.review_priority import is_near_rule_limit
from millsight.store.image_priority import compute_image_priority


def compute_priority(verdict, *labels_and_scores):
    defects = tuple(Defect(1, label, score, (0, 0, 9, 9)) for label, score in labels_and_scores)
    record = Inspection("a.png", "m", verdict, score=0.1, defects=defects)
    return compute_image_priority(record, {"pit": 0.5})


def test_compute_image_priority_ranks_unknown_uninspected_uncertain_confident():
    priorities = [
        compute_priority("defect", ("pit", 0.99), ("unknown", 0.1)),
        compute_priority("review"),
        compute_priority("defect", ("pit", 0.52)),
        compute_priority("ok"),
    ]
    assert priorities == sorted(priorities, reverse=True)
    reasons = [priority.reason for priority in priorities]
    assert reasons == ["unknown defect", "the model cannot judge it", "uncertain", ""]


def test_compute_image_priority_faint_defect_beside_a_confident_one_is_not_uncertain():
    assert compute_priority("defect", ("pit", 0.99), ("pit", 0.51)).reason == ""


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"min_length_mm": 11}, True),
        ({"min_length_mm": 20}, False),
        ({"min_length_mm": 11, "classes": ["dent"]}, False),
        ({"min_area_mm2": 45}, True),
        ({"more_than": 10, "classes": ["Pit"]}, True),
        ({"more_than": 10}, False),
        ({"more_than": 10, "classes": ["pit"], "per_m": 5}, False),
    ],
)
def test_is_near_rule_limit_within_a_fifth_of_size_or_count(limits, expected):
    defect = SimpleNamespace(label="pit", length_mm=10, width_mm=5)
    rule = GradingRule(name="r", **limits)
    assert is_near_rule_limit(defect, rule, {"pit": 9, "dent": 30}) == expected
