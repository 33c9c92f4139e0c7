"""The administrator's commands, and the System page."""

import json
from datetime import timedelta

from playwright.sync_api import expect
from support.browser import pytestmark  # noqa: F401
from support.station import MARKUP, add_coil, add_line, api, sqlite_station  # noqa: F401
from typer.testing import CliRunner

from millsight.cli.main import app
from millsight.store.database import Store
from millsight.store.schema.line import get_utc_now

# ruff: noqa: F811


def run_command(command, expected_exit_code=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result.stdout


def test_backup_prune_and_restore_commands_bring_a_coil_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store("plant.db") as store:
        add_coil(store, "C1", [], started=get_utc_now() - timedelta(9))
    assert "coils 1," in run_command("backup --store plant.db --out backup")
    assert "Deleted: coils 1," in run_command("prune --store plant.db --record-days 5")
    run_command("restore backup --store restored.db")
    assert "C1" in run_command("regrade C1 --store restored.db")


def test_doctor_command_reads_the_file_of_init_and_exits_with_1_on_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command("init")
    report = json.loads(run_command("doctor missing --seconds 0 --json", expected_exit_code=1))
    statuses = {check["subject"]: check["status"] for check in report["checks"]}
    assert report["checks"][0]["text"] == "line.toml is valid"
    assert statuses["cameras"] == "failed"


def test_system_page_shows_a_dead_line_until_it_is_removed(api, chromium):
    add_line(api.store, None, MARKUP, age_seconds=600)
    with chromium.new_context(viewport={"width": 360, "height": 740}) as context:
        context.add_cookies([{"name": "millsight", "value": api.server.token, "url": api.home}])
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{api.home}/#system")
        expect(page.locator(".finding").first).to_contain_text(MARKUP, timeout=60_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("button", name=f"Remove {MARKUP}").click()
        expect(page.locator(".history")).to_contain_text("Removed the line", timeout=60_000)
        expect(page.get_by_text("No line has run")).to_be_visible()
