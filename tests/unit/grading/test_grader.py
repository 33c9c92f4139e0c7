from dataclasses import replace

import pytest
from support.grading import grade_defects, make_coil, make_defect

from millsight.core.coil_grading import CoilGrading, CutPlan, ReasonKind
from millsight.core.coils import UninspectedSpan
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import GradingRules
from millsight.grading.grader import grade_coil


def test_grade_coil_with_holds_in_details_holds_under_any_rules():
    coil = make_coil([], details={"holds": [{"code": "boundary", "text": "uncertain boundary"}]})
    result = grade_coil(coil, GradingRules(other_classes="release", uninspected="release"))
    assert result.grading.to_dict()["reasons"] == [
        {"rule": "boundary", "grade": "hold", "text": "uncertain boundary", "defects": []}
    ]
    assert (result.grade, result.grading.cut) == ("hold", None)


def test_grade_coil_interrupted_has_no_cut():
    result = grade_coil(make_coil([make_defect(5)], state="interrupted"), GradingRules())
    assert (result.grade, result.grading.cut) == ("hold", None)


@pytest.mark.parametrize("trim_edge_mm", [500, 600, 5000])
def test_grade_coil_trim_wider_than_strip_holds_and_counts_defects(trim_edge_mm):
    clean = grade_defects([], trim_edge_mm=trim_edge_mm)
    assert (clean.grade, clean.grading.cut) == ("hold", None)
    rule = {"classes": ["pit"], "grade": "reject"}
    assert grade_defects([make_defect(5)], rule, trim_edge_mm=trim_edge_mm).grade == "reject"


def test_grade_coil_ignores_defects_within_trim():
    scrap = [make_defect(1), make_defect(99), make_defect(50, across=2)]
    result = grade_defects(scrap, trim_head_m=2, trim_tail_m=2, trim_edge_mm=10)
    assert (result.grade, result.grading.cut) == ("release", CutPlan(start=2, end=98, length=96))


COIL_WITH_GAP = make_coil(
    [], uninspected=[UninspectedSpan("top", "camera", (30, 30.001), None, "dark")]
)


def test_grade_coil_with_uninspected_span_holds_and_cuts_it_out():
    result = grade_coil(COIL_WITH_GAP, GradingRules())
    assert (result.grade, result.grading.cut.start, result.coverage) == ("hold", 30.001, 0.9999)


def test_grade_coil_with_uninspected_span_below_allowance_releases():
    assert grade_coil(COIL_WITH_GAP, GradingRules(uninspected_allowed_m=1)).grade == "release"


def test_grade_coil_with_metric_rules_and_pixel_coil_raises():
    with pytest.raises(ConfigError, match="measured in pixels"):
        grade_coil(make_coil([], metric=False), GradingRules(uninspected_allowed_m=1))


@pytest.mark.parametrize(
    ("coil", "rules", "expected"),
    [
        (make_coil([make_defect(5)]), {"rule": [{"name": "empty", "classes": ["pit"]}]}, "RULE"),
        (make_coil([make_defect(5)]), {}, "OTHER_CLASSES"),
        (make_coil([], state="interrupted"), {}, "UNFINISHED"),
        (make_coil([]), {"trim_head_m": 100}, "EMPTY"),
        (COIL_WITH_GAP, {}, "UNINSPECTED"),
        (make_coil([]), {"trim_edge_mm": 500}, "EDGE_TRIM"),
        (make_coil([], details={"holds": [{"code": "boundary", "text": ""}]}), {}, "LINE_HOLD"),
    ],
)
def test_grade_reason_has_same_kind_after_json_round_trip(coil, rules, expected):
    grading = grade_coil(coil, GradingRules.model_validate(rules)).grading
    restored = CoilGrading.model_validate(grading.to_dict())
    assert restored == grading
    assert [reason.kind for reason in restored.reasons] == [ReasonKind[expected]]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (make_defect(5.001, label="dent"), "release"),
        (make_defect(5.001), "hold"),
        (make_defect(5.008, label="dent"), "hold"),
        (make_defect(5, length=0.5, label="dent"), "hold"),
        (make_defect(5, across=503, label="dent"), "hold"),
        (make_defect(5, label="dent", face="bottom"), "hold"),
    ],
)
def test_grade_coil_counts_one_box_with_two_classes_once(second, expected):
    rule = {"classes": ["pit", "dent"], "more_than": 1}
    assert grade_defects([make_defect(5), second], rule).grade == expected


def test_grade_coil_with_duplicate_cites_both_and_cuts_past_both():
    defects = [make_defect(5), make_defect(5.002, label="dent")]
    grading = grade_defects(defects, {"classes": ["pit", "dent"]}).grading
    assert (grading.reasons[0].defects, grading.cut.start) == ([1, 2], 5.012)


@pytest.mark.parametrize(("width", "expected_grade"), [(1000, "hold"), (2000, "release")])
def test_grade_coil_per_m2_counts_within_an_area(width, expected_grade):
    coil = replace(make_coil([make_defect(start) for start in (10, 13, 16)]), width=width)
    rule = {"name": "pits", "classes": ["pit"], "more_than": 2, "per_m2": 10}
    assert grade_coil(coil, GradingRules(rule=[rule])).grade == expected_grade


@pytest.mark.parametrize(
    ("area", "expected_grade"), [(39, "release"), (40, "hold"), (None, "hold")]
)
def test_grade_coil_mask_area_is_in_square_millimetres(area, expected_grade):
    coil = make_coil([replace(make_defect(10), area=area)], details={"scale": [0.5, 0.001]})
    rule = {"name": "large", "classes": ["pit"], "min_mask_area_mm2": 20}
    assert grade_coil(coil, GradingRules(rule=[rule])).grade == expected_grade


@pytest.mark.parametrize(("start", "expected_grade"), [(0.4, "release"), (0.495, "hold")])
def test_grade_coil_weld_excuses_only_what_lies_wholly_within(start, expected_grade):
    coil = make_coil([make_defect(start)], details={"welds": {"head": 0.5}})
    assert grade_coil(coil, GradingRules()).grade == expected_grade
