import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import make_sample

from millsight.core.coils import Coil, UninspectedSpan
from millsight.core.errors import ConfigError
from millsight.evaluation.acceptance.evidence import Evidence, LocatedDefect, StripEvidence
from millsight.evaluation.acceptance.limits import AcceptanceLimits
from millsight.evaluation.acceptance.matching import pair_defects
from millsight.evaluation.acceptance.measurement import Measurement
from millsight.evaluation.acceptance.result import build_acceptance_result
from millsight.evaluation.class_mapping import ClassMapping
from millsight.evaluation.intervals import compute_count_interval, compute_proportion_interval


def make_defect(along_m, label="pit", size=10, face="top", across=100):
    box = across, 1000 * along_m, across + size, 1000 * along_m + size
    return LocatedDefect(label, box, size, face, f"at {along_m}", along_m)


def score_coil(references, reports, limits, **coil_fields):
    """Score a coil of 1 km by 500 mm."""
    coil = Coil("C1", 1000, 500, **coil_fields)
    strip = StripEvidence(
        coil=coil, references=references, reports=reports, section=(0, 1e6), width=500
    )
    evidence = Evidence(
        strips=[strip],
        mode="list",
        model_ids=["m"],
        class_names=["pit", "scratch", "oil"],
        harmless_names={"oil"},
        class_map={},
        data_checksum="",
    )
    parsed_limits = AcceptanceLimits.model_validate(limits)
    return build_acceptance_result(evidence, Measurement(evidence), parsed_limits)


PITS = [make_defect(along) for along in range(100)]
GAP = UninspectedSpan("top", "camera", (500, 600), None, "too dark")


@pytest.mark.parametrize(
    ("found_count", "total_count", "basis", "expected"),
    [
        (100, 100, "interval", "pass"),
        (92, 100, "interval", "inconclusive"),
        (92, 100, "estimate", "pass"),
        (89, 100, "estimate", "fail"),
        (3, 3, "interval", "inconclusive"),
        (0, 0, "estimate", "inconclusive"),
    ],
)
def test_result_detection_limit_depends_on_evidence(found_count, total_count, basis, expected):
    limits = {"min_detection": 0.9, "basis": basis}
    assert score_coil(PITS[:total_count], PITS[:found_count], limits)["result"] == expected


def test_result_without_limits_is_inconclusive():
    assert score_coil(PITS, PITS, {})["result"] == "inconclusive"


def test_result_limit_on_absent_class_is_inconclusive():
    limits = {"min_detection": 0.9, "limit": [{"class": "Scratch", "min_detection": 0.5}]}
    assert score_coil(PITS, PITS, limits)["result"] == "inconclusive"


def test_result_limit_on_misspelt_class_raises_config_error():
    with pytest.raises(ConfigError, match="'scrach'"):
        score_coil(PITS, PITS, {"limit": [{"class": "scrach", "max_false_alarms_per_km": 9}]})


def test_result_size_limit_counts_only_defects_in_range():
    references = [make_defect(1, size=4), make_defect(2, size=5), make_defect(3, size=20)]
    limits = {"limit": [{"min_size_mm": 5, "max_size_mm": 20, "min_detection": 0.5}]}
    criterion = score_coil(references, references[:2], limits)["criteria"][0]
    assert (criterion["count"], criterion["total"]) == (1, 1)


@pytest.mark.parametrize(
    ("allowed", "expected"), [({}, "fail"), ({"max_uninspected": 0.1}, "pass")]
)
def test_result_uninspected_strip_passes_only_if_allowed(allowed, expected):
    result = score_coil(PITS, PITS, {"min_detection": 0.9} | allowed, uninspected=[GAP])
    assert result["result"] == expected


def test_result_defect_in_uninspected_strip_counts_as_missed():
    result = score_coil([make_defect(550)], [], {}, uninspected=[GAP])
    assert result["detection"]["value"] == 0
    assert "missed in strip that was not inspected: 1" in result["notes"][-1]


def test_result_interrupted_coil_is_inconclusive():
    result = score_coil(PITS, PITS, {"min_detection": 0.9}, state="interrupted")
    assert result["result"] == "inconclusive"


def test_result_false_alarm_rates_use_inspected_length_and_both_faces():
    result = score_coil([], PITS[:9], {}, uninspected=[GAP], faces=("top", "bottom"))
    assert result["false_alarms_per_km"]["value"] == pytest.approx(10)
    assert result["false_alarms_per_m2"]["value"] == pytest.approx(0.01)


def test_result_confusion_matrix_has_misses_and_false_alarms():
    references = [make_defect(1), make_defect(2), make_defect(3, "scratch"), make_defect(4, "oil")]
    reports = [make_defect(1), make_defect(2, "scratch"), make_defect(4)]
    assert score_coil(references, reports, {})["confusion"] == {
        "labels": ["pit", "scratch"],
        "counts": [[1, 1, 0], [0, 0, 1], [1, 0, 0]],
    }


def test_pair_defects_report_within_tolerance_finds_only_nearest_reference():
    pairing = pair_defects([make_defect(1), make_defect(1.3)], [make_defect(1.2)], (50, 500))
    assert pairing == ([None, make_defect(1.2)], [])


def test_pair_defects_point_inside_two_reports_pairs_with_its_class():
    reports = [make_defect(1, "scratch", 50), make_defect(1, "pit", 50)]
    point = make_defect(1.01, size=0, across=110)
    assert pair_defects([point], reports, (50, 500)).matches == [reports[1]]


@pytest.mark.parametrize(("label", "expected_count"), [("scratch", 1), ("pit", 50)])
def test_pair_defects_long_report_finds_many_only_of_its_class(label, expected_count):
    report = make_defect(0, label)._replace(box=(100, 0, 110, 49_500))
    pairing = pair_defects(PITS, [report], (50, 400))
    assert (sum(map(bool, pairing.matches)), pairing.false_alarms) == (expected_count, [])


def test_pair_defects_other_face_is_miss_and_false_alarm():
    report = make_defect(1, face="bottom")
    assert pair_defects([make_defect(1)], [report], (50, 500)) == ([None], [report])


_DEFECT_LISTS = st.lists(
    st.builds(
        make_defect, st.integers(0, 9), size=st.integers(1, 3000), across=st.integers(0, 900)
    ),
    max_size=8,
)


@given(_DEFECT_LISTS, _DEFECT_LISTS)
def test_pair_defects_swapped_lists_turn_misses_into_false_alarms(first, second):
    matches = pair_defects(first, second, (0, 0)).matches
    missed = [defect for defect, match in zip(first, matches, strict=True) if match is None]
    assert sorted(missed) == sorted(pair_defects(second, first, (0, 0)).false_alarms)


@pytest.mark.parametrize(("count", "exact"), [(0, (0, 3.689)), (10, (4.795, 18.39))])
def test_count_interval_independent_events_match_exact_poisson(count, exact):
    assert compute_count_interval(range(count)) == pytest.approx(exact, rel=0.01)


def test_proportion_interval_fully_correlated_clusters_count_once():
    independent = compute_proportion_interval([True] * 8 + [False] * 2, range(10))
    clustered = compute_proportion_interval([True] * 40 + [False] * 10, np.arange(50) // 5)
    assert independent == pytest.approx((0.490, 0.943), abs=0.001)
    assert clustered == pytest.approx(independent)


def test_class_mapping_file_and_pair_merge_labels_and_masks(tmp_path):
    (tmp_path / "map.toml").write_text('"Kratzer" = "scratch"')
    mapping = ClassMapping([str(tmp_path / "map.toml"), "riefe = Scratch"], ["scratch"])
    sample = mapping.map_sample(make_sample([(0, 0, 2, 2), (5, 5, 7, 7)], ["KRATZER", "Riefe"]))
    assert sample.read_class_masks()["scratch"].sum() == 8


def test_class_mapping_unknown_target_raises_config_error():
    with pytest.raises(ConfigError, match="'Kratzer', which the model lacks"):
        ClassMapping({"scratch": "Kratzer"}, ["scratch"])
