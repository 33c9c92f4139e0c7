"""`millsight serve`, `users` and `tokens`."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from support.servers import wait_until
from support.station import HOLE_PNG, get_json, start_station, upload_image
from typer.testing import CliRunner

from millsight.cli.main import app
from millsight.store import accounts
from millsight.store.database import Store


@pytest.fixture(autouse=True)
def restore_log_handlers(monkeypatch):
    """A command that runs in this process adds a handler, whose stream is then closed."""
    monkeypatch.setattr(logging.root, "handlers", [*logging.root.handlers])


def run_command(store_path, *arguments, input=None):
    result = CliRunner().invoke(app, [*arguments, "--store", str(store_path)], input=input)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def test_users_add_existing_user_resets_password_and_keeps_role(tmp_path):
    run_command(tmp_path, "users", "add", "lead", "--role", "editor", input="hot rolled coil\n")
    run_command(tmp_path, "users", "add", "lead", input="cold rolled coil\n")
    with Store(tmp_path) as store, store.read() as connection:
        assert accounts.check_password(connection, "lead", "cold rolled coil") == ("lead", "editor")


def test_users_add_without_role_creates_a_viewer(tmp_path):
    run_command(tmp_path, "users", "add", "watcher", input="cold rolled coil\n")
    assert run_command(tmp_path, "users", "list") == "viewer  watcher"


def test_tokens_add_prints_a_token_with_its_role(tmp_path):
    token = run_command(tmp_path, "tokens", "add", "mes", "--role", "editor")
    with Store(tmp_path) as store, store.read() as connection:
        assert accounts.find_identity(connection, token) == ("mes", "editor")


def test_serve_killed_has_stored_every_acknowledged_upload(tmp_path):
    command = [sys.executable, "-m", "millsight", "serve", "--port", "0"]
    records = []
    with (
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):

        def upload_until_disconnected():
            with suppress(httpx.TransportError):
                while True:
                    records.append(upload_image(client, HOLE_PNG))

        try:
            client.base_url = process.stdout.readline().split()[4] + "/api/v1"
            client.get(process.stdout.readline().split()[-1])
            assert get_json(client, "/session")["authenticated"]
            for _ in range(8):
                pool.submit(upload_until_disconnected)
            wait_until(lambda: len(records) >= 30)
        finally:
            process.kill()
    with start_station(tmp_path) as api:
        stored = {item["id"]: item for item in get_json(api, "/pictures", limit=1000)["items"]}
    assert all(stored[record["id"]]["defects"] == record["defects"] for record in records)
