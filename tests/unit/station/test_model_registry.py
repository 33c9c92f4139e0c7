import pytest

from millsight.station.model_registry import find_rollback_model_id
from millsight.store.models import ModelAction, StoredModelChange

A_TO_B, B_TO_C = ("promoted", "b", "a"), ("promoted", "c", "b")
BACK_TO_B, BACK_TO_A = ("rolled back to", "b", "c"), ("rolled back to", "a", "b")


@pytest.mark.parametrize(
    ("stored_changes", "expected"),
    [
        ([], None),
        ([("promoted", "a", "a")], None),
        ([A_TO_B, B_TO_C], "b"),
        ([A_TO_B, B_TO_C, BACK_TO_B], "a"),
        ([A_TO_B, B_TO_C, BACK_TO_B, BACK_TO_A], None),
    ],
)
def test_find_rollback_model_id_each_rollback_undoes_one_promotion(stored_changes, expected):
    history = [
        StoredModelChange(None, "lead", ModelAction(action), model_id, replaced_id)
        for action, model_id, replaced_id in stored_changes
    ]
    assert find_rollback_model_id(history) == expected
