import json
import shutil
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from support.released import RELEASE_DIRECTORY
from support.servers import PostgresServer
from support.station import MARKUP, add_coil, make_no_detection_bundle, make_pit_defects

import millsight
from millsight.operations import backup as backup_module
from millsight.operations import restore as restore_module
from millsight.runtime.bundle import Bundle
from millsight.store.database import Store, get_head_revision
from millsight.store.models import add_promotion, get_latest_promotion, register_model
from millsight.store.schema import line as tables

SETTINGS = """
[mqtt]
host = "127.0.0.1"
ca_file = "keys/ca.pem"
[coils]
begin = "signal"
id_file = "id.txt"
"""


def read_tables(location):
    """Every row of every table, except what a backup and a restore themselves change."""
    with Store(location, migrate=False) as store, store.read() as connection:
        metadata = sa.MetaData()
        metadata.reflect(connection)
        return {
            name: sorted(
                repr(sorted((key, value) for key, value in row.items() if key != "path"))
                for row in connection.execute(sa.select(table)).mappings()
            )
            for name, table in metadata.tables.items()
            if name != "maintenance_events"
        }


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A directory with a store, a promoted model, settings and a TLS key."""
    directory = tmp_path_factory.mktemp("plant")
    with Store(directory) as store:
        add_coil(store, f"Öresund\t\\N\n{MARKUP}", make_pit_defects(2))
        add_coil(store, "C2", [], state="running")
        bundle = make_no_detection_bundle(directory / "model")
        with store.write() as connection:
            register_model(connection, bundle)
            add_promotion(connection, bundle.id)
    for name in ("keys/ca.pem", "id.txt", "millsight.env", "millsight-tls/station.key"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(name)
    (directory / "line.toml").write_text(SETTINGS)
    return directory


@pytest.fixture(scope="module")
def backup(plant, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backups") / "{time}"
    return millsight.backup(directory, store=plant, config=plant / "line.toml").directory


@pytest.fixture(scope="module")
def postgres_url(backup, tmp_path_factory):
    """A database into which the backup has been restored."""
    directory = tmp_path_factory.mktemp("postgres")
    with PostgresServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        millsight.restore(backup, store=server.url)
        yield server.url


def test_restore_into_sqlite_gives_every_row(plant, backup, tmp_path):
    millsight.restore(backup, store=tmp_path / "new.db")
    assert read_tables(tmp_path / "new.db") == read_tables(plant)


def test_restore_through_postgresql_gives_every_row(plant, postgres_url, tmp_path):
    millsight.backup(tmp_path / "backup", store=postgres_url)
    millsight.restore(tmp_path / "backup", store=tmp_path / "new.db")
    assert read_tables(postgres_url) == read_tables(tmp_path / "new.db") == read_tables(plant)


def test_restore_into_used_postgresql_raises_and_changes_nothing(backup, postgres_url, tmp_path):
    before = read_tables(postgres_url)
    with pytest.raises(millsight.MillsightError, match="never overwrites"):
        millsight.restore(backup, store=postgres_url, models=tmp_path / "models")
    assert (read_tables(postgres_url), read_tree(tmp_path)) == (before, {})


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_backup_during_writes_is_consistent(kind, request, backup, tmp_path):
    """With PostgreSQL, the writes also show that a restore has advanced the sequences."""
    location = (
        request.getfixturevalue("postgres_url") if kind == "postgresql" else tmp_path / "a.db"
    )
    has_written, stop = threading.Event(), threading.Event()

    def write_coils(store):
        while not stop.is_set():
            add_coil(store, "live", make_pit_defects(2))
            has_written.set()

    with Store(location) as store, ThreadPoolExecutor(1) as pool:
        add_coil(store, "first", make_pit_defects(2))
        writer = pool.submit(write_coils, store)
        try:
            assert has_written.wait(60)
            millsight.backup(tmp_path / "backup", store=location)
        finally:
            stop.set()
        writer.result()
    millsight.restore(tmp_path / "backup", store=tmp_path / "new.db")
    with Store(tmp_path / "new.db") as store, store.read() as connection:
        expected_count = connection.scalar(sa.select(sa.func.sum(tables.coils.c.defect_count)))
        for table in (tables.defects, tables.crops):
            assert (
                connection.scalar(sa.select(sa.func.count()).select_from(table)) == expected_count
            )
    assert expected_count >= 4


def test_restore_points_the_store_at_the_restored_model(backup, tmp_path):
    millsight.restore(backup, store=tmp_path / "new.db")
    with Store(tmp_path / "new.db") as store, store.read() as connection:
        promotion = get_latest_promotion(connection)
    assert promotion.path == str(tmp_path / "new-models" / promotion.model_id)
    assert Bundle.open(promotion.path).id == promotion.model_id


def test_restore_gives_settings_with_their_files_and_the_tls_key(backup, tmp_path):
    result = millsight.restore(backup, store=tmp_path / "new.db")
    names = {
        path.relative_to(tmp_path / "new-settings/line").as_posix() for path in result.settings
    }
    assert names == {"line.toml", "keys/ca.pem", "millsight.env"}
    assert (tmp_path / "new-settings/line/line.toml").read_text() == SETTINGS
    assert (tmp_path / "new-tls/station.key").read_text() == "millsight-tls/station.key"


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_backup_and_restore_write_private_files(backup, tmp_path):
    millsight.restore(backup, store=tmp_path / "new.db")
    for path in (backup, *backup.rglob("*"), *tmp_path.rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def edit_manifest(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_ids": []}))


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("store.db", flip_last_bit, "store.db does not match its checksum"),
        ("store.db", lambda path: path.write_bytes(b"x"), "store.db has 1 bytes"),
        ("models/*/manifest.json", flip_last_bit, "manifest.json does not match"),
        ("settings/line/line.toml", lambda path: path.unlink(), "line.toml is missing"),
        ("backup.json", lambda path: path.unlink(), "interrupted"),
        ("backup.json", flip_last_bit, "backup.json cannot be read"),
        ("backup.json", lambda path: path.write_text("[]"), "backup.json cannot be read"),
        ("backup.json", edit_manifest, "backup.json does not match its checksum"),
    ],
)
def test_restore_damaged_backup_raises_and_writes_nothing(
    backup, tmp_path, pattern, damage, message
):
    copy = shutil.copytree(backup, tmp_path / "copy")
    damage(next(copy.glob(pattern)))
    with pytest.raises(millsight.MillsightError, match=message):
        millsight.restore(copy, store=tmp_path / "target" / "new.db")
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("name", ["new.db", "new.db-wal"])
def test_restore_beside_existing_file_raises_and_changes_nothing(backup, tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(millsight.MillsightError, match="never overwrites"):
        millsight.restore(backup, store=tmp_path / "new.db")
    assert read_tree(tmp_path) == {tmp_path / name: b"old"}


def test_restore_with_existing_models_and_edited_settings_keeps_them(backup, tmp_path):
    millsight.restore(backup, store=tmp_path / "new.db")
    (tmp_path / "new.db").unlink()
    (edited := tmp_path / "new-settings/line/line.toml").write_text("edited")
    assert millsight.restore(backup, store=tmp_path / "new.db").skipped == [edited]
    assert edited.read_text() == "edited"


def raise_disk_full(*_):
    raise OSError(28, "No space left on device")


def test_restore_failure_removes_what_it_wrote(backup, tmp_path, monkeypatch):
    monkeypatch.setattr(restore_module, "log_maintenance_event", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        millsight.restore(backup, store=tmp_path / "target" / "new.db")
    assert read_tree(tmp_path) == {}


def test_restore_exposes_no_file_before_it_is_complete(backup, tmp_path, monkeypatch):
    """A restore that is killed cannot remove a partial file."""
    copy_file, byte_counts = shutil.copyfile, []

    def copy_after_listing(source, destination):
        paths = [path for path in tmp_path.rglob("*") if ".restore-" not in str(path)]
        byte_counts.extend(path.stat().st_size for path in paths if path.is_file())
        copy_file(source, destination)

    monkeypatch.setattr(shutil, "copyfile", copy_after_listing)
    millsight.restore(backup, store=tmp_path / "new.db")
    assert min(byte_counts) > 0


def test_backup_failure_removes_what_it_wrote(plant, tmp_path, monkeypatch):
    monkeypatch.setattr(backup_module, "write_manifest", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        millsight.backup(tmp_path / "backup", store=plant)
    assert read_tree(tmp_path) == {}


def test_backup_into_used_directory_raises_and_changes_nothing(plant, backup):
    before = read_tree(backup)
    with pytest.raises(millsight.MillsightError, match="never overwrites"):
        millsight.backup(backup, store=plant)
    assert read_tree(backup) == before


def test_backup_missing_store_raises_and_creates_nothing(tmp_path):
    with pytest.raises(millsight.MillsightError, match="no store"):
        millsight.backup(tmp_path / "backup", store=tmp_path / "typo.db")
    assert read_tree(tmp_path) == {}


def test_backup_missing_promoted_model_is_incomplete(backup, tmp_path):
    millsight.restore(backup, store=tmp_path / "new.db")
    shutil.rmtree(tmp_path / "new-models")
    manifest = millsight.backup(tmp_path / "backup", store=tmp_path / "new.db").manifest
    assert not manifest.is_complete
    assert "which is in use, is not included" in manifest.warnings[0]


def test_backup_released_store_is_migrated_only_by_the_restore(tmp_path):
    old_path = shutil.copy(next(RELEASE_DIRECTORY.rglob("*.db")), tmp_path / "old.db")
    manifest = millsight.backup(tmp_path / "backup", store=old_path).manifest
    millsight.restore(tmp_path / "backup", store=tmp_path / "new.db")
    with Store(old_path, migrate=False) as old, Store(tmp_path / "new.db", migrate=False) as new:
        assert old.read_revision() == manifest.revision < new.read_revision() == get_head_revision()
    assert len(read_tables(tmp_path / "new.db")["coils"]) == manifest.row_counts["coils"] > 0
