"""The documents through the command line, and through the station's pages in Chromium."""

import json
from datetime import UTC, datetime

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from python_calamine import CalamineWorkbook
from support.browser import pytestmark  # noqa: F401
from support.documents import read_pdf_pages, store_coil
from support.grading import make_defect
from support.station import MARKUP, get_json, sqlite_station  # noqa: F401
from typer.testing import CliRunner

from millsight.cli.main import app

# ruff: noqa: F811
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def station(sqlite_station):
    defects = [make_defect(50), make_defect(400, 10)]
    store_coil(sqlite_station.store, "4711", defects, metadata={"product": "structural"})
    store_coil(sqlite_station.store, MARKUP, [make_defect(1, label=MARKUP)])
    return sqlite_station


@pytest.fixture
def open_reports(chromium, station):
    """A download counts as a failed request, which the `page` fixture does not allow."""
    page, errors = chromium.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))

    def open_page(query=""):
        page.goto(f"{station.home}/#reports?{query}")
        return page

    yield open_page
    page.close()
    assert errors == []


def invoke_command(station, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--store", station.store.location])
    assert result.exit_code == 0, result.exception
    return result.stdout


def test_cut_plan_command_prints_json_and_writes_csv(station, tmp_path):
    options = "--min-length", 100, "--margin", 1, "--json", "--out", tmp_path
    plan = json.loads(invoke_command(station, "cut-plan", "4711", *options))
    assert plan["yield"] == pytest.approx(0.93699)
    rows = (tmp_path / "cut-plan.csv").read_text("utf-8-sig").splitlines()
    assert rows[1:] == ["4711,1,51.01,399.0,347.99,false", "4711,2,411.0,1000.0,589.0,false"]


@pytest.mark.parametrize("prefix", ["", '[[product]]\nname = "Structural"\n[product.grading]\n'])
def test_cut_plan_command_applies_other_rules(station, tmp_path, prefix):
    (rules := tmp_path / "rules.toml").write_text(f'{prefix}accepted_classes = ["pit"]')
    assert "yield 100 %" in invoke_command(station, "cut-plan", "4711", "--rules", rules)


def test_certificate_command_writes_the_named_file(station, tmp_path):
    path = tmp_path / "a.pdf"
    assert "On hold" in invoke_command(station, "certificate", "4711", "--out", path)
    assert "Coil 4711" in read_pdf_pages(path)[0]


def test_shift_report_command_writes_page_and_workbook(station, tmp_path):
    options = "--since", "2027-01-06", "--until", "2027-01-08", "--out", tmp_path
    assert "Class pit: 1.00 per km, 2 in all" in invoke_command(station, "shift-report", *options)
    assert {path.suffix for path in tmp_path.glob("shift-report.*")} == {".html", ".xlsx"}


def test_reports_page_shows_and_exports_the_selected_range(open_reports):
    page = open_reports()
    page.get_by_label("From", exact=True).fill("2027-01-06")
    page.get_by_label("To", exact=True).fill("2027-01-08")
    page.get_by_role("button", name="Show", exact=True).click()
    expect(page.locator(".range")).to_contain_text("2027-01-06 06:00 to 2027-01-09 06:00")
    expect(page.locator(".pareto").first.locator("td:first-child")).to_have_text(["pit", MARKUP])
    assert Axe().run(page).response["violations"] == []
    with page.expect_download() as download:
        page.get_by_role("link", name="Export XLSX").click()
    with download.value.path().open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
    sheet = workbook.get_sheet_by_name("Pareto class", load_merged_cells=False)
    assert sheet.to_python()[1][:3] == ["pit", 1, 2]


def test_reports_page_plans_cuts_and_downloads_the_certificate(open_reports):
    page = open_reports("timezone=Mars")
    expect(page.locator(".notice")).to_contain_text("timezone 'Mars' is unknown")
    page.get_by_label("Certificate and cut plan of coil").fill("4711")
    page.get_by_role("button", name="Open").click()
    page.get_by_label("Minimum length, m").fill("400")
    page.get_by_role("button", name="Plan").click()
    expect(page.locator("td")).to_have_text(["1", "410.000 m", "1,000.000 m", "590.000 m"])
    page.get_by_label("Issuer").fill("Сталь & Co")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download PDF").click()
    assert "Issued by Сталь & Co" in read_pdf_pages(download.value.path())[0]


def test_coils_page_previews_and_saves_a_regrading(chromium, station, tmp_path):
    store_coil(station.store, "old", [make_defect(50)], started=datetime(2026, 3, 2, tzinfo=UTC))
    (rules := tmp_path / "rules.toml").write_text('other_classes = "reject"', "utf-8-sig")
    headers = {"Authorization": station.headers["Authorization"]}
    with chromium.new_page(extra_http_headers=headers) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{station.home}/#coils?to=2026-12-31")
        page.get_by_label("Rules or line.toml").set_input_files(rules)
        page.get_by_role("button", name="Preview").click()
        expect(page.get_by_text("1 coil regraded, 1 changed. Not saved.")).to_be_visible()
        assert get_json(station, "/coils", text="old")["items"][0]["grade"] == "hold"
        page.get_by_role("button", name="Save grades").click()
        expect(page.get_by_text("1 changed. Saved.")).to_be_visible()
    assert get_json(station, "/coils", text="old")["items"][0]["grade"] == "reject"
