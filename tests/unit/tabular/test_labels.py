import numpy as np
import pytest
from support.tables import make_measurements

from millsight.core.errors import DataError
from millsight.tabular.dataset import load_tabular_dataset
from millsight.tabular.labels import match_columns

COLUMNS, TARGETS, _ = make_measurements()
CLASS_NAMES = ["pit", "dent", "rust", "oil"]
ONE_HOT = {name: (index == TARGETS).astype(int) for index, name in enumerate(CLASS_NAMES)}
BOOLEAN_ONE_HOT = {name: flags == 1 for name, flags in ONE_HOT.items()}
STEEL_TYPES = {"a300": np.arange(len(TARGETS)) % 2, "a400": 1 - np.arange(len(TARGETS)) % 2}


@pytest.mark.parametrize(
    ("table", "patterns", "expected_columns"),
    [
        (COLUMNS | {"Defect type": TARGETS}, (), ["Defect type"]),
        (COLUMNS | {"Fehler": np.array(CLASS_NAMES)[TARGETS]}, (), ["Fehler"]),
        (STEEL_TYPES | COLUMNS | ONE_HOT, (), CLASS_NAMES),
        (BOOLEAN_ONE_HOT | COLUMNS | STEEL_TYPES | {"z": COLUMNS["m3"] ** 2}, (), CLASS_NAMES),
        (ONE_HOT | COLUMNS, ["PIT,dent", "rust", "oil"], CLASS_NAMES),
        (ONE_HOT | COLUMNS, ["1-4"], CLASS_NAMES),
        ({"k": TARGETS} | COLUMNS, "K", ["k"]),
    ],
)
def test_read_label_detected_or_named_gives_its_columns(table, patterns, expected_columns):
    dataset = load_tabular_dataset([table], patterns)
    assert dataset.label.columns == expected_columns
    assert dataset.label.targets.tolist() == TARGETS.tolist()
    assert not dataset.exclusions


def test_read_label_trailing_coil_column_is_not_the_label():
    coil_names = [f"C{index % 9}" for index in range(len(TARGETS))]
    table = COLUMNS | {"Fehler": np.array(CLASS_NAMES)[TARGETS], "Coil": coil_names}
    assert load_tabular_dataset([table]).label.columns == ["Fehler"]


def test_match_columns_unknown_pattern_lists_the_columns():
    with pytest.raises(DataError, match="no column is called 'c\\*'; there are: a, b"):
        match_columns("t.csv", ["a", "b"], ["c*"])
