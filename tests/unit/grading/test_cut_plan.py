from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st
from support.grading import grade_defects, make_coil, make_defect

from millsight.core.coil_grading import CutPlan
from millsight.core.coils import format_length
from millsight.core.grading_rules import GradingRules
from millsight.grading.grader import grade_coil


@given(st.integers(100, 4_000_000), st.integers(6_000_000, 9_900_000), st.booleans())
def test_grade_coil_formatted_cut_excludes_defects(first, second, metric):
    defects = [make_defect(first / 1e5, 10), make_defect(second / 1e5)]
    cut = grade_coil(make_coil(defects, metric=metric), GradingRules()).grading.cut
    start, end = (float(format_length(end, metric).split()[0]) for end in (cut.start, cut.end))
    assert all(d.along[1] <= start + 1e-9 or d.along[0] >= end - 1e-9 for d in defects)


@given(
    st.lists(st.tuples(st.integers(0, 79), st.integers(1, 20)), max_size=7),
    st.integers(0, 2),
    st.integers(1, 60),
)
def test_grade_coil_agrees_with_exhaustive_search_of_cuts(spans, allowed, per):
    defects = [make_defect(start, length) for start, length in spans]

    def is_releasable(start, end):
        inside = [d.along for d in defects if d.along[1] > start and d.along[0] < end]
        groups = combinations(inside, allowed + 1)
        return all(max(a for a, _ in group) - min(b for _, b in group) >= per for group in groups)

    result = grade_defects(defects, {"classes": ["pit"], "more_than": allowed, "per_m": per})
    cuts = sorted({0, 100, *(end for defect in defects for end in defect.along)})
    longest = max(end - start for start, end in combinations(cuts, 2) if is_releasable(start, end))
    assert (result.grade == "release") == is_releasable(0, 100)
    assert result.grading.cut.length == longest
    assert is_releasable(result.grading.cut.start, result.grading.cut.end)


def test_cut_plan_to_dict_has_stored_keys():
    assert CutPlan(start=2, end=98, length=96).to_dict() == {
        "from": 2,
        "to": 98,
        "length": 96,
    }
