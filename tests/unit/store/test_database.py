from pathlib import PurePosixPath, PureWindowsPath

import pytest
import sqlalchemy as sa
from alembic import command, config

from millsight.store import filesystems
from millsight.store.database import Store, StoreError
from millsight.store.outbox import OutboxRoute, list_messages


def test_store_of_revision_0002_keeps_its_undelivered_messages(tmp_path):
    engine, settings = sa.create_engine(f"sqlite:///{tmp_path / 'old.db'}"), config.Config()
    settings.set_main_option("script_location", "millsight.store:migrations")
    with engine.begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0002")
        connection.exec_driver_sql("""INSERT INTO outbox VALUES (7, 'line', 'mqtt', '{"a": 1}')""")
    engine.dispose()
    with Store(tmp_path / "old.db") as store, store.read() as connection:
        assert list_messages(connection, OutboxRoute("line", "run", "mqtt"), 10) == {7: {"a": 1}}


def test_store_on_network_share_is_refused(tmp_path, monkeypatch):
    mount_table, share = tmp_path / "mounts", tmp_path / "plant share"
    escaped = str(share).replace(" ", "\\040")
    mount_table.write_text(
        f"/dev/a / ext4 rw 0 0\n//nas/q {escaped} cifs rw 0 0\n/dev/b {escaped}/disk xfs rw 0 0\n"
    )
    monkeypatch.setattr(filesystems, "_MOUNT_TABLE", mount_table)
    with pytest.raises(StoreError, match="network share"):
        Store(share / "line" / "store.db")
    assert not share.exists()
    assert not filesystems.is_network_path(PurePosixPath(share / "disk" / "store.db"))
    assert not filesystems.is_network_path(PurePosixPath(f"{share}2/store.db"))
    assert filesystems.is_network_path(PureWindowsPath("//nas/quality/store.db"))
    assert not filesystems.is_network_path(PureWindowsPath("D:/quality/store.db"))


def test_store_of_later_release_is_refused(tmp_path):
    with Store(tmp_path) as store, store.write() as connection:
        connection.execute(sa.text("UPDATE millsight_version SET version_num = '9999'"))
    with pytest.raises(StoreError, match="newer Millsight"):
        Store(tmp_path)


def test_store_with_other_file_raises_and_keeps_it(tmp_path):
    (tmp_path / "notes.db").write_text("someone's notes")
    with pytest.raises(StoreError, match="notes.db: file is not a database"):
        Store(tmp_path / "notes.db")
    assert (tmp_path / "notes.db").read_text() == "someone's notes"
