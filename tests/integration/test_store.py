import pkgutil
from datetime import timedelta
from importlib import import_module

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from support.line import make_strip_with_holes, read_table_rows, run_line
from support.servers import HOST, PostgresServer, find_free_port

from millsight.store import schema
from millsight.store.coils import correct_defect
from millsight.store.database import Store, StoreError, upsert_row
from millsight.store.outbox import OutboxRoute, enqueue_messages, list_messages, save_outcomes
from millsight.store.runs import prune_line_crops, register_run
from millsight.store.schema import line as tables
from millsight.streaming.regrade import regrade_stored_coil


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def store(request, starter, tmp_path_factory):
    """A store with one coil of three defects."""
    directory = tmp_path_factory.mktemp("store")

    def create_filled_store(url):
        pixels = make_strip_with_holes(1000, [(100, 200), (200, 500), (300, 800)])
        run_line([pixels], directory, starter, pixel_mm=0.5, store={"url": url})
        return Store(url)

    if request.param == "sqlite":
        yield create_filled_store(str(directory / "store.db"))
    else:
        with PostgresServer() as server, create_filled_store(server.url) as database:
            yield database


@pytest.fixture
def connection(store):
    with store.read() as uncommitted:
        yield uncommitted


def test_migrations_create_declared_schema(connection):
    for module in pkgutil.iter_modules(schema.__path__):  # Each adds its tables to the metadata.
        import_module(f"{schema.__name__}.{module.name}")
    context = MigrationContext.configure(connection, opts={"version_table": "millsight_version"})
    assert compare_metadata(context, tables.metadata) == []


def test_regrade_with_corrections_changes_grade_and_keeps_model_output(store, connection):
    first, *others = read_table_rows(store, tables.defects)
    for row in others:
        correct_defect(connection, row.id, {"dismissed": True})
    box = [first.x0 + 10, first.y0, first.x1, first.y1 + 100]
    correct_defect(connection, first.id, {"label": "stamp", "harmless": True, "box": box})
    coil = regrade_stored_coil(connection, first.coil_id)
    (defect,) = coil.defects
    assert (coil.grade, defect.label, defect.model_label) == ("release", "stamp", first.label)
    assert defect.along[1] == pytest.approx(first.along_to + 0.05)
    assert defect.across[0] == pytest.approx(first.across_from + 5)
    assert (
        connection.scalar(sa.select(tables.defects.c.label).filter_by(id=first.id)) == first.label
    )
    assert connection.execute(sa.select(tables.class_counts)).all() == [(first.coil_id, "stamp", 1)]


def test_prune_line_crops_applies_each_runs_limits_and_keeps_reviewed(store):
    crops, (run,), other_run_id = tables.crops, read_table_rows(store, tables.runs), "0" * 32
    reviewed, old, *recent = sorted(row.defect_id for row in read_table_rows(store, crops))
    with store.write() as connection:
        connection.execute(crops.update().filter_by(defect_id=reviewed).values(kept=True))
        aged = crops.update().where(crops.c.defect_id.in_([reviewed, old]))
        connection.execute(aged.values(stored=tables.get_utc_now() - timedelta(31)))

    def prune_with_limits(run_id, line, days, megabytes):
        with store.write() as connection:
            register_run(connection, run_id, line, days, megabytes, {})
        prune_line_crops(store, run_id)
        return sorted(row.defect_id for row in read_table_rows(store, crops))

    assert prune_with_limits(run.id, "line", 365, 100) == [reviewed, old, *recent]
    for line in ("other", "line"):
        assert prune_with_limits(other_run_id, line, 0, 0) == [reviewed, old, *recent]
    assert prune_with_limits(run.id, "line", 30, 100) == [reviewed, *recent]
    assert prune_with_limits(run.id, "line", 30, 0.001) == [reviewed]


def test_upsert_of_existing_row_takes_no_sequence_value(connection):
    row = {"line": "line", "kind": "lamp", "message": "", "raised": tables.get_utc_now()}
    for key in "aaab":
        upsert_row(connection, tables.alarms, row | {"key": key}, "key")
    query = sa.select(tables.alarms.c.id).where(tables.alarms.c.key.in_(["a", "b"]))
    first_id, second_id = sorted(connection.scalars(query))
    assert second_id == first_id + 1


def test_save_outcomes_drops_only_superseded_rejected_grade(connection):
    route = OutboxRoute("line", "own", "webhook")
    for run_id in ("own", "other"):
        register_run(connection, run_id, "line", 30, 100, {"webhook": run_id})
        messages = [{"kind": "grade", "coil_key": key, "run": run_id} for key in "aba"]
        enqueue_messages(connection, "line", ["webhook"], messages, run_id)
    pending = list_messages(connection, route, 10)
    save_outcomes(connection, route, pending, dict(zip(pending, ["422", "422", None], strict=True)))
    assert list_messages(connection, route, 10) == {}
    (rejected,) = list_messages(connection, route, 10, rejected_after=0).values()
    assert (rejected["coil_key"], rejected["run"]) == ("b", "own")


def test_store_with_unreachable_postgresql_names_host_without_password():
    with pytest.raises(StoreError, match=HOST) as error:
        Store(f"postgresql://mill:hunter2@{HOST}:{find_free_port()}/coils")
    assert "hunter2" not in str(error.value)
