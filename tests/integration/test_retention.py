import os
import shutil
import time
from datetime import timedelta

import pytest
import sqlalchemy as sa
from support.line import make_frames, read_table_rows, run_line, start_line, write_frames
from support.servers import wait_until
from support.station import add_coil, make_pit_defects

import millsight
from millsight.store.coils import load_coil
from millsight.store.database import Store
from millsight.store.overrides import override_grade
from millsight.store.schema import line as tables
from millsight.store.schema import station as station_tables

OLD = tables.get_utc_now() - timedelta(100)
REJECTING_RULES = {"other_classes": "reject"}


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store.db") as opened:
        yield opened


def read_coil_names(store):
    return [row.name for row in read_table_rows(store, tables.coils)]


def add_override(store, coil_id, grade, override_time=OLD):
    with store.write() as connection:
        override_grade(connection, load_coil(connection, coil_id), grade, "user", "reason")
        overrides = station_tables.overrides
        connection.execute(overrides.update().filter_by(coil_id=coil_id).values(time=override_time))


def test_prune_deletes_only_old_coils_with_a_final_grade(store):
    add_coil(store, "released", make_pit_defects(1), started=OLD)
    add_coil(store, "rejected", make_pit_defects(1), REJECTING_RULES, started=OLD)
    add_override(store, add_coil(store, "overruled", make_pit_defects(2), started=OLD), "release")
    add_coil(store, "held", make_pit_defects(2), started=OLD)
    add_override(store, add_coil(store, "held by hand", [], started=OLD), "hold")
    add_coil(store, "running", [], started=OLD, state="running")
    add_coil(store, "recent", [])
    result = millsight.prune(store=store.name, record_days=30)
    assert read_coil_names(store) == ["held", "held by hand", "running", "recent"]
    assert (result.records["coils"], result.held_count) == (3, 3)
    assert len(read_table_rows(store, tables.crops)) == 2


def test_prune_keeps_reviewed_and_recently_released_coils(store):
    add_coil(store, "reviewed", make_pit_defects(1), started=OLD)
    review = {"time": OLD, "who": "user", "defect_id": 1, "latest": True, "note": ""}
    with store.write() as connection:
        connection.execute(station_tables.reviews.insert(), review | {"width": 1, "height": 1})
    coil_id = add_coil(store, "just released", make_pit_defects(2), started=OLD)
    add_override(store, coil_id, "release", tables.get_utc_now())
    add_coil(store, "just regraded", make_pit_defects(2), started=OLD)
    millsight.regrade("just regraded", {"other_classes": "release"}, store=store.name, save=True)
    result = millsight.prune(store=store.name, record_days=30)
    assert (result.records["coils"], result.protected_count) == (0, 3)


@pytest.mark.parametrize(
    ("options", "expected_count"), [({"dry_run": True}, 1), ({"line": "other"}, 0)]
)
def test_prune_dry_run_or_other_line_deletes_nothing(store, options, expected_count):
    add_coil(store, "released", [], started=OLD)
    result = millsight.prune(store=store.name, record_days=30, **options)
    assert (result.records["coils"], read_coil_names(store)) == (expected_count, ["released"])


@pytest.mark.parametrize("days", [None, 0, -1, float("nan")])
def test_prune_without_positive_limit_raises(days):
    with pytest.raises(millsight.ConfigError, match="record.days"):
        millsight.prune(record_days=days)


@pytest.fixture
def finished_line(tmp_path, starter):
    """The store of a stopped line, with the old coils A, B (held) and C."""
    for seed, (name, holes) in enumerate({"A": [], "B": [(200, 100)], "C": []}.items()):
        write_frames(tmp_path / "frames" / name, make_frames(256, holes, seed=seed))
    run_line(tmp_path / "frames", tmp_path, starter, coils={"begin": "folder"})
    for path in (tmp_path / "out").glob("*/coil.json"):
        os.utime(path, (time.time() - 100 * 86400,) * 2)
    with Store(tmp_path / "store.db") as store:
        with store.write() as connection:
            connection.execute(sa.update(tables.coils).values(started=OLD, ended=OLD))
        yield store


def list_coil_files(directory):
    paths = (directory / "out").glob("[A-Z]/[a-z]*")
    return sorted(path.relative_to(directory / "out").as_posix() for path in paths)


def test_prune_directories_keeps_held_coils_edited_files_and_copies(finished_line, tmp_path):
    add_override(finished_line, 1, "hold")  # Its coil.json still says "release".
    (tmp_path / "out/C/defects.csv").write_text("edited")
    copy_directory = shutil.copytree(tmp_path / "out/C", tmp_path / "out/C for a claim")
    assert millsight.prune(store=finished_line.name, output_days=30).directory_count == 1
    expected = [
        f"{coil}/{name}" for coil in "AB" for name in ("coil.json", "defects.csv", "report.html")
    ]
    assert list_coil_files(tmp_path) == [*expected, "C/defects.csv"]
    assert (copy_directory / "coil.json").exists()


def test_prune_directory_of_another_store_raises(finished_line, tmp_path):
    Store(tmp_path / "other.db").close()
    with pytest.raises(millsight.ConfigError, match="cannot tell which of its coils are held"):
        millsight.prune(store=tmp_path / "other.db", output_days=30, out=tmp_path / "out")


def test_line_with_retention_prunes_all_but_held_and_open_coils(finished_line, tmp_path, starter):
    config = {"coils": {"begin": "folder"}, "wait_seconds": float("inf")}
    config["retention"] = {"record_days": 30, "output_days": 30}
    with start_line(tmp_path / "frames", tmp_path, starter, **config):
        wait_until(lambda: "A" not in read_coil_names(finished_line))
    assert read_coil_names(finished_line) == ["B", "C"]
    assert not (tmp_path / "out/A").exists()
    assert (tmp_path / "out/B/coil.json").exists()


def test_line_after_pruning_its_last_coil_inspects_it_whole(finished_line, tmp_path, starter):
    millsight.prune(store=finished_line.name, record_days=30)
    assert read_coil_names(finished_line) == ["B"]
    write_frames(tmp_path / "frames/C", make_frames(256, seed=9), start=1)
    summary = run_line(tmp_path / "frames", tmp_path, starter, coils={"begin": "folder"})
    assert (summary.coils[-1].name, summary.coils[-1].length) == ("C", 512)
