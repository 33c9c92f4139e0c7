"""Cut plans and regrading where the rules alone would pass a stored coil."""

import pytest
from support.documents import override_coil, store_coil

import millsight
from millsight.store.database import Store
from millsight.store.schema import line as tables


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store.db") as database:
        yield database


def test_cut_plan_coil_rejected_only_by_a_person_has_no_piece(store):
    override_coil(store, store_coil(store, "A"), "reject")
    assert millsight.cut_plan("A", store=store.name).pieces == []


def test_regrade_coil_that_the_line_has_not_graded_is_not_saved(store):
    store_coil(store, "A")
    with store.write() as connection:
        connection.execute(tables.coils.update().values(grade=None, grading=None))
    millsight.regrade("A", store=store.name, save=True)
    assert millsight.cut_plan("A", store=store.name).pieces == []
