import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from millsight.tabular.groups import MIN_BLOCKS_PER_CLASS, assign_blocks, find_group_column


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (["a", "coil", "Group"], "Group"),
        (["Batch", "Coil-Nr."], "Coil-Nr."),
        (["COIL_ID"], "COIL_ID"),
        (["Plate No"], "Plate No"),
        (["lot"], "lot"),
        (["coil width", "plate", "heat", "Steel_Plate_Thickness"], None),
    ],
)
def test_find_group_column_prefers_the_most_specific_identifier(header, expected):
    assert find_group_column(header) == expected


@given(st.lists(st.integers(0, 3), min_size=1, max_size=200))
def test_assign_blocks_cuts_each_class_into_runs(classes):
    targets = np.array(classes)
    blocks = assign_blocks(targets)
    for target in set(classes):
        class_blocks = blocks[targets == target]
        assert (np.diff(class_blocks) >= 0).all()
        assert len(set(class_blocks)) >= min(MIN_BLOCKS_PER_CLASS, len(class_blocks))
        assert not np.isin(blocks[targets != target], class_blocks).any()
