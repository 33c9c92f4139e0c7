import numpy as np
import pytest
from support.tables import MEASUREMENT_ROW_COUNT as ROW_COUNT
from support.tables import make_measurements

from millsight.tabular.dataset import load_tabular_dataset
from millsight.tabular.exclusion import ExclusionCode

COLUMNS, TARGETS, _ = make_measurements()
TABLE = COLUMNS | {"label": TARGETS}
RNG = np.random.default_rng(1)
NOISE = RNG.normal(size=ROW_COUNT)
MASKS = RNG.integers(4, size=ROW_COUNT)


def flip_one_flag(flags):
    return np.where(np.arange(len(flags)) == RNG.integers(len(flags)), 1 - flags, flags)


MISLEADING_COLUMNS = {
    "counter": (ExclusionCode.IDENTIFIER, {"n": np.arange(ROW_COUNT) + 7}),
    "shuffled counter": (ExclusionCode.IDENTIFIER, {"n": RNG.permutation(ROW_COUNT)}),
    "named": (ExclusionCode.IDENTIFIER, {"OrderID": RNG.integers(10**6, size=ROW_COUNT)}),
    "file": (ExclusionCode.IDENTIFIER, {"f": [f"image{value}.jpg" for value in NOISE]}),
    "coil": (ExclusionCode.GROUP, {"CoilID": RNG.integers(12, size=ROW_COUNT)}),
    "constant": (ExclusionCode.CONSTANT, {"c": np.ones(ROW_COUNT)}),
    "date": (ExclusionCode.DATE, {"d": [f"2024-01-0{day + 1}" for day in MASKS]}),
    "units": (ExclusionCode.UNIT_IN_CELLS, {"w": [f"{value:.2f} mm" for value in NOISE]}),
    "code": (ExclusionCode.LEAK, {"c": np.array(["x", "q", "z", "w"])[TARGETS]}),
    "one class": (ExclusionCode.LEAK, {"c": (TARGETS == 2) * 1}),
    "filled for one class": (ExclusionCode.LEAK, {"c": np.where(TARGETS == 1, NOISE, np.nan)}),
    "blurred code": (ExclusionCode.LEAK, {"c": TARGETS + RNG.random(ROW_COUNT) / 3}),
    "difference": (ExclusionCode.JOINT_LEAK, {"a": NOISE, "b": NOISE + TARGETS}),
    "exclusive or": (ExclusionCode.JOINT_LEAK, {"a": MASKS, "b": MASKS ^ TARGETS}),
    "noisy bits": (
        ExclusionCode.JOINT_LEAK,
        {"a": flip_one_flag(TARGETS // 2), "b": flip_one_flag(TARGETS % 2)},
    ),
}


@pytest.mark.parametrize("case", MISLEADING_COLUMNS)
def test_load_tabular_dataset_misleading_columns_are_excluded_and_reported(case):
    expected_code, columns = MISLEADING_COLUMNS[case]
    dataset = load_tabular_dataset([columns | TABLE])
    codes = {name: exclusion.code for name, exclusion in dataset.exclusions.items()}
    assert codes == dict.fromkeys(columns, expected_code)
    assert list(dataset.columns) == list(COLUMNS)
    assert ", ".join(columns) in dataset.issues[0].message


@pytest.mark.parametrize("case", ["counter", "coil", "code", "difference"])
def test_load_tabular_dataset_keep_and_drop_override_the_exclusions(case):
    _, columns = MISLEADING_COLUMNS[case]
    dataset = load_tabular_dataset([columns | TABLE], keep=list(columns), drop=["m3"])
    assert list(dataset.exclusions) == ["m3"]


def test_load_tabular_dataset_several_separating_columns_are_no_leak():
    separating = {"area": 20 * TARGETS + MASKS, "length": 20 * TARGETS + NOISE}
    dataset = load_tabular_dataset([separating | TABLE])
    assert not dataset.exclusions
    assert any("area, length" in issue.message for issue in dataset.issues)


def test_load_tabular_dataset_copied_rows_are_no_leak_and_share_a_group():
    dataset = load_tabular_dataset([{name: np.tile(cells, 20) for name, cells in TABLE.items()}])
    groups = dataset.groups.indices.reshape(20, ROW_COUNT)
    assert not dataset.exclusions
    assert (groups == groups[0]).all()


def test_load_tabular_dataset_numeric_looking_codes_are_categories():
    steel = np.array(["304", "430", "316L", "304"])[MASKS]
    assert load_tabular_dataset([{"steel": steel} | TABLE]).text_columns == ["steel", "shift"]


def test_load_tabular_dataset_word_among_numbers_excludes_only_its_row():
    dataset = load_tabular_dataset([TABLE | {"m0": ["oops", *TABLE["m0"][1:]]}])
    assert (dataset.text_columns, dataset.row_count) == (["shift"], ROW_COUNT - 1)
    assert dataset.issues[-1].message == "row 1: column m0: 'oops' is not a number"


def test_load_tabular_dataset_coil_column_defines_the_groups():
    coils = np.arange(ROW_COUNT) % 6
    groups = load_tabular_dataset([{"Coil No.": coils} | TABLE]).groups
    assert (groups.column, groups.indices.tolist()) == ("Coil No.", coils.tolist())


def test_load_tabular_dataset_no_group_column_groups_neighbouring_rows():
    dataset = load_tabular_dataset([TABLE])
    assert dataset.is_sorted_by_class and dataset.groups.column is None
    assert set(np.diff(dataset.groups.indices)) == {0, 1}
    assert np.bincount(dataset.groups.indices).min() >= 7


@pytest.mark.parametrize("coils", [np.zeros(ROW_COUNT), TARGETS], ids=["one coil", "one a class"])
def test_load_tabular_dataset_coils_that_cannot_validate_give_blocks_and_a_note(coils):
    dataset = load_tabular_dataset([{"coil": coils} | TABLE])
    assert dataset.groups.column is None
    assert any("several values of coil" in issue.message for issue in dataset.issues)
