from functools import cache
from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.grading import make_coil, make_defect

from millsight.api.cut_plan import plan_coil
from millsight.core.coils import UninspectedSpan
from millsight.core.errors import ConfigError
from millsight.core.grading_rules import GradingRules
from millsight.grading.grader import grade_coil
from millsight.report.piece_files import write_pieces_csv

LENGTH = 24
SPANS = st.tuples(st.integers(0, LENGTH - 3), st.integers(1, 3)).map(lambda s: (s[0], sum(s)))


def plan_defects(defects, min_length=0, margin=0, rules=None, **fields):
    rules = GradingRules.model_validate(rules or {})
    return plan_coil(grade_coil(make_coil(defects, **fields), rules), rules, min_length, margin)


def list_spans(plan):
    return [(piece.start, piece.end) for piece in plan.pieces]


@settings(max_examples=150)
@given(
    pits=st.lists(SPANS, max_size=8),
    holes=st.lists(SPANS, max_size=1),
    gaps=st.lists(SPANS, max_size=1),
    max_count=st.integers(0, 4),
    density=st.tuples(st.integers(1, 2), st.integers(1, 12), st.sampled_from(["per_m", "per_m2"])),
    min_length=st.integers(1, 9),
    margin=st.integers(0, 2),
    trim=st.integers(0, 2),
)
def test_plan_coil_agrees_with_exhaustive_search(
    pits, holes, gaps, max_count, density, min_length, margin, trim
):
    """All inputs are whole metres, so an optimal plan has whole ones. The strip is 1 m wide."""
    max_dense_count, window, window_key = density

    @cache
    def is_valid_piece(start, end):
        def select_touched(spans):
            return [(a, b) for a, b in spans if b > start - margin and a < end + margin]

        touched_pits = select_touched(span for span in pits if span[1] >= trim)
        return (
            end - start >= min_length
            and start >= trim
            and not select_touched(span for span in holes if span[1] >= trim)
            and not select_touched(span for span in gaps if span[1] > trim)
            and len(touched_pits) <= max_count
            and not any(
                max(a for a, _ in group) - min(b for _, b in group) < window
                for group in combinations(touched_pits, max_dense_count + 1)
            )
        )

    @cache
    def find_best(start):
        """The greatest total length from `start` on, and the negative of its piece count."""
        if start == LENGTH:
            return 0, 0
        options = [find_best(start + 1)]
        for end in range(start + 1, LENGTH + 1):
            if is_valid_piece(start, end):
                options.append((find_best(end)[0] + end - start, find_best(end)[1] - 1))
        return max(options)

    rules = {"uninspected": "release", "trim_head_m": trim}
    rules["rule"] = [
        {"name": "count", "classes": ["pit"], "more_than": max_count},
        {"name": "density", "classes": ["pit"], "more_than": max_dense_count, window_key: window},
    ]
    defects = [make_defect(a, b - a) for a, b in pits]
    defects += [make_defect(a, b - a, across=0, label="hole") for a, b in holes]
    uninspected = [UninspectedSpan("top", "camera", span, None, "too dark") for span in gaps]
    plan = plan_defects(defects, min_length, margin, rules, length=LENGTH, uninspected=uninspected)
    spans = list_spans(plan)
    assert all(is_valid_piece(*span) for span in spans)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    assert (plan.good_length, -len(spans)) == find_best(0)
    assert plan.yield_fraction == plan.good_length / LENGTH


@pytest.mark.parametrize(
    ("metric", "expected"), [(True, [(0, 9.75), (20.251, 99.999)]), (False, [(0, 9), (21, 99)])]
)
def test_plan_coil_fractional_positions_are_rounded_into_the_pieces(metric, expected):
    plan = plan_defects([make_defect(10.0009, 9.9992)], margin=0.25, metric=metric, length=99.9999)
    assert list_spans(plan) == expected


@pytest.mark.parametrize(
    "fields",
    [{"state": "interrupted"}, {"details": {"holds": [{"code": "plc", "text": "no PLC"}]}}],
)
def test_plan_coil_interrupted_or_held_by_the_line_has_no_piece(fields):
    plan = plan_defects([], **fields)
    assert (plan.pieces, plan.yield_fraction) == ([], 0)
    assert plan.notices[0].startswith("No piece")


def test_plan_coil_welds_are_scrap():
    plan = plan_defects([], details={"welds": {"head": 3, "tail": 2}})
    assert (list_spans(plan), plan.scrap_length) == ([(3, 98)], 5)


@pytest.mark.parametrize("margin", [-1, float("nan"), float("inf")])
def test_plan_coil_invalid_margin_raises(margin):
    with pytest.raises(ConfigError, match="margin must be"):
        plan_defects([], margin=margin)


@pytest.mark.parametrize(
    ("details", "expected"), [({"notice": "simulated"}, "true"), ({}, "false")]
)
def test_write_pieces_csv_marks_simulated_coil(tmp_path, details, expected):
    write_pieces_csv(tmp_path / "plan.csv", plan_defects([], details=details))
    lines = (tmp_path / "plan.csv").read_text("utf-8-sig").splitlines()
    assert [line.split(",")[-1] for line in lines] == ["simulated", expected]
