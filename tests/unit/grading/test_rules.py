import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.grading import grade_defects, make_defect

from millsight.core.errors import ConfigError
from millsight.core.grading_rules import GRADES, GradingRules


@pytest.mark.parametrize(
    ("rule", "matching", "other"),
    [
        ({"classes": ["PIT"]}, make_defect(5), make_defect(5, label="oil")),
        ({"face": "bottom"}, make_defect(5, face="bottom"), make_defect(5)),
        ({"zone": "edge"}, make_defect(5, across=948), make_defect(5, across=51)),
        ({"zone": "centre"}, make_defect(5, across=48), make_defect(5, across=951)),
        ({"min_length_mm": 30}, make_defect(5, 0.03), make_defect(5, 0.029)),
        ({"min_area_mm2": 100}, make_defect(5, 0.025), make_defect(5, 0.02)),
        ({}, make_defect(5), make_defect(5, harmless=True)),
    ],
)
def test_rule_condition_selects_only_matching_defect(rule, matching, other):
    rule = rule | {"grade": "reject"}
    assert grade_defects([matching], rule, other_classes="release").grade == "reject"
    assert grade_defects([other], rule, other_classes="release").grade == "release"


def test_grade_coil_class_without_rule_holds_unless_accepted():
    oil, rule = [make_defect(5, label="oil")], {"classes": ["pit"]}
    assert grade_defects(oil, rule).grade == "hold"
    assert grade_defects(oil, rule, accepted_classes=["Oil"]).grade == "release"


def test_validate_classes_with_built_in_class_accepts_any_model():
    GradingRules(accepted_classes=("Hole", "edge notch")).validate_classes(["pit"])
    with pytest.raises(ConfigError, match="'notch', which the model does not have"):
        GradingRules(accepted_classes=("notch",)).validate_classes(["pit"])


@pytest.mark.parametrize(
    ("rules", "across", "expected"),
    [
        ([{"zone": "edge"}], 500, "hold"),
        ([{"face": "bottom"}], 500, "hold"),
        ([{"min_length_mm": 200}], 500, "hold"),
        ([{"more_than": 5}], 500, "hold"),
        ([{"classes": ["pit"], "zone": "edge"}], 500, "hold"),
        ([{"classes": ["pit"], "face": "bottom"}], 500, "hold"),
        ([{"classes": ["pit"], "min_length_mm": 200}], 500, "release"),
        ([{"classes": ["pit"], "zone": "edge", "face": "top", "more_than": 1}], 10, "release"),
        ([{"classes": ["pit"], "zone": "edge", "more_than": 1}], 48, "hold"),
        (
            [{"classes": ["pit"], "zone": z, "more_than": 1} for z in ("edge", "centre")],
            48,
            "release",
        ),
    ],
)
def test_grade_coil_excuses_defect_only_if_rule_names_and_covers_it(rules, across, expected):
    assert grade_defects([make_defect(5, across=across)], *rules).grade == expected


LABELS = st.sampled_from(["pit", "oil", "hole"])


FACES = st.sampled_from(["top", "bottom"])


RULE_CONDITIONS = {
    "grade": st.sampled_from(["hold", "reject"]),
    "face": FACES,
    "zone": st.sampled_from(["edge", "centre"]),
    "min_length_mm": st.sampled_from([5, 200]),
    "min_score": st.sampled_from([0.5, 0.9]),
    "periodic": st.booleans(),
    "more_than": st.integers(0, 3),
    "per_m": st.integers(1, 50),
}


DEFECTS = st.builds(
    make_defect,
    st.integers(0, 99),
    st.sampled_from([0.01, 0.3]),
    st.sampled_from([2, 48, 500]),
    LABELS,
    FACES,
)


@given(
    st.lists(DEFECTS, min_size=1, max_size=5),
    st.lists(
        st.fixed_dictionaries({"classes": st.lists(LABELS)}, optional=RULE_CONDITIONS), max_size=3
    ),
    st.fixed_dictionaries({}, optional=RULE_CONDITIONS),
    st.lists(LABELS, max_size=1),
    st.sampled_from(GRADES),
)
def test_grade_coil_added_rule_without_classes_never_improves_grade_or_cut(
    defects, rules, added_rule, accepted_classes, other_classes
):
    settings = {"accepted_classes": accepted_classes, "other_classes": other_classes}
    before, after = (grade_defects(defects, *r, **settings) for r in (rules, [*rules, added_rule]))
    assert GRADES.index(after.grade) >= GRADES.index(before.grade)
    assert after.grading.cut.length <= before.grading.cut.length


@pytest.mark.parametrize("spelling", ["oil_spots", "OIL  Spots", " oil spots"])
def test_rules_other_class_spelling_matches_same_class(spelling):
    GradingRules(accepted_classes=(spelling,)).validate_classes(["oil spots"])
    defects = [make_defect(5, label="oil spots")]
    assert grade_defects(defects, accepted_classes=[spelling]).grade == "release"
    assert grade_defects(defects, {"classes": [spelling], "grade": "reject"}).grade == "reject"
    assert grade_defects(defects, {"classes": [spelling], "more_than": 1}).grade == "release"


def test_grade_coil_periodic_rule_counts_accepted_classes():
    series, rule = [make_defect(2 + 1.7 * turn) for turn in range(20)], {"periodic": True}
    assert grade_defects(series, rule, accepted_classes=["pit"]).grade == "hold"
    assert grade_defects(series[:2], rule, accepted_classes=["pit"]).grade == "release"
