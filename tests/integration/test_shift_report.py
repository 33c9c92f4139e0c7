import zipfile
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from python_calamine import CalamineWorkbook
from support.documents import override_coil, store_coil
from support.grading import make_defect
from support.servers import PostgresServer

import millsight
from millsight.api.shift_statistics import build_shift_report
from millsight.core.coils import UninspectedSpan
from millsight.core.shifts import ShiftCalendar
from millsight.store.coils import correct_defect
from millsight.store.database import Store
from millsight.store.defect_statistics import refresh_defect_statistics
from millsight.store.schema import line as tables
from millsight.store.schema.reports import class_statistics, coil_statistics
from millsight.streaming.regrade import regrade_stored_coil

TEXTS = ["=1+1", "{=A1}", "<r><t>&</r>", "0042", "mailto:a", "</td><script>alert(1)</script>"]


def get_january_time(day, hour, minute=0):
    return datetime(2027, 1, day, hour, minute, tzinfo=UTC)


def fill_store(store):
    """On 7 January in Berlin, the late shift has coil A, and the night shift B and C."""
    defects = [make_defect(10, across=0), make_defect(20, across=996), make_defect(999)]
    defects += [make_defect(30, label="oil", harmless=True), make_defect(40), make_defect(50)]
    exposed = {"metadata": {"product": "exposed"}}
    coil_id = store_coil(store, "A", defects, started=get_january_time(7, 20, 59), **exposed)
    with store.write() as connection:
        ids = connection.scalars(sa.select(tables.defects.c.id).order_by("number")).all()
        correct_defect(connection, ids[4], {"dismissed": True})
        correct_defect(connection, ids[5], {"label": "dent", "harmless": False})
        regrade_stored_coil(connection, coil_id)
    gap = UninspectedSpan("top", "camera", (0, 500), None, "too dark")
    bottom = [make_defect(700, face="bottom")]
    coil_id = store_coil(store, "B", bottom, None, [gap], started=get_january_time(7, 21))
    override_coil(store, coil_id, "reject", "edge wave")
    store_coil(store, "C", started=get_january_time(8, 4, 59), faces=["top"], **exposed)
    store_coil(store, "next day", started=get_january_time(8, 5), line="other")
    simulated = {"details": {"notice": "simulated"}}
    store_coil(store, "simulated", defects, started=get_january_time(7, 22), **simulated)
    store_coil(store, "simulated", defects, started=get_january_time(12, 9), **simulated)
    store_coil(store, "pixels", bottom, started=get_january_time(10, 9), metric=False)
    store_coil(store, "running", bottom, started=get_january_time(10, 10), state="running")
    for text in TEXTS:
        columns = {"started": get_january_time(15, 9), "metadata": {"product": text}}
        store_coil(store, text, [make_defect(1, label=text)], **columns)
    return store


@pytest.fixture(scope="module")
def sqlite_store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("shifts")) as database:
        yield fill_store(database)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def store(request, sqlite_store):
    if request.param == "sqlite":
        yield sqlite_store
    else:
        with PostgresServer() as server, Store(server.url) as database:
            yield fill_store(database)


def build_report(store, since="2027-01-07", until=None, **options):
    calendar = ShiftCalendar("Early=6,Late=14,Night=22", "Europe/Berlin")
    return build_shift_report(store, calendar, since, until or since, **options)


def list_rates(report, dimension):
    entries = report.pareto[dimension]
    return [(entry.name, round(entry.defects_per_km, 3)) for entry in entries if entry.defects]


def test_shift_report_coils_count_in_the_local_shift_that_they_began_in(store):
    assert [
        (period.name, period.release, period.hold, period.reject, period.defects_per_km)
        for period in build_report(store).periods
    ] == [("2027-01-07 Late", 0, 1, 0, 4), ("2027-01-07 Night", 1, 0, 1, pytest.approx(1 / 1.5))]


def test_shift_report_rates_are_reviewed_harmful_defects_per_inspected_km(store):
    report = build_report(store)
    assert (report.totals.length_km, report.totals.inspected_km) == (3, 2.5)
    assert list_rates(report, "class") == [("pit", 1.6), ("dent", 0.4)]
    assert [entry.cumulative_share for entry in report.pareto["class"]] == [0.8, 1]
    assert report.pareto["class"][1].trend == [1, 0]
    assert list_rates(report, "product") == [("exposed", 2), ("(no product)", 2)]
    assert list_rates(report, "face") == [("top", 1.6), ("bottom", 0.667)]
    across = [("50 to 60 %", 1.2), ("0 to 10 %", 0.4), ("90 to 100 %", 0.4)]
    assert list_rates(report, "across") == across
    along = [("0 to 10 %", 1.2), ("70 to 80 %", 0.4), ("90 to 100 %", 0.4)]
    assert list_rates(report, "along") == along


def test_shift_report_filters_select_product_and_class(store):
    report = build_report(store, product="exposed", label="dent", line="mill")
    assert (report.totals.coils, report.totals.defects) == (2, 1)
    assert list_rates(report, "class") == [("dent", 0.5)]
    assert list_rates(report, "across") == [("50 to 60 %", 0.5)]


def test_shift_report_unreleased_coils_have_their_effective_grade_and_reason(store):
    assert [(coil.name, coil.grade, coil.reason) for coil in build_report(store).unreleased] == [
        ("B", "reject", "set by inspector: edge wave"),
        ("A", "hold", "4 defects that no rule allows: dent, pit"),
    ]


def test_shift_report_simulated_coils_count_only_without_real_ones(store):
    assert build_report(store).notices == ["Simulated coils, which are left out: 1."]
    report = build_report(store, "2027-01-12")
    assert report.notices[0].startswith("SIMULATED")
    assert list_rates(report, "class") == [("pit", 5)]


def test_shift_report_running_and_pixel_coils_give_no_rate(store):
    report = build_report(store, "2027-01-10")
    totals = report.totals
    assert (totals.coils, totals.ungraded, totals.defects) == (2, 1, 1)
    assert (totals.length_km, totals.defects_per_km, len(report.notices)) == (0, None, 2)


def test_shift_report_unbounded_range_has_periods_only_around_its_coils(store):
    report = build_report(store, "0001-01-01", "9999-12-31")
    assert (report.interval, len(report.periods), report.totals.coils) == ("shift", 24, 12)


def test_refresh_defect_statistics_for_all_coils_restores_the_report(store):
    expected = build_report(store)
    with store.write() as connection:
        connection.execute(class_statistics.delete())
        connection.execute(coil_statistics.delete())
        refresh_defect_statistics(connection)
    assert build_report(store) == expected


def write_report(store, directory, day):
    options = {"since": day, "until": day, "timezone": "Europe/Berlin"}
    millsight.shift_report(directory, store=store.location, **options)
    workbook = CalamineWorkbook.from_path(directory / "shift-report.xlsx")
    sheets = {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
        for name in workbook.sheet_names
    }
    return sheets, (directory / "shift-report.html").read_text("utf-8")


def test_shift_report_workbook_has_local_times_and_numbers(sqlite_store, tmp_path):
    sheets, _ = write_report(sqlite_store, tmp_path, "2027-01-07")
    times = [datetime(2027, 1, 7, 22), datetime(2027, 1, 8, 6)]
    assert sheets["Periods"][2][:5] == ["2027-01-07 22:00-06:00", *times, 8, 2]
    assert sheets["Pareto class"][1] == ["pit", 1.6, 4, 2.5, 0.8, 0.8]


def test_shift_report_users_text_stays_text(sqlite_store, tmp_path):
    sheets, page = write_report(sqlite_store, tmp_path, "2027-01-15")
    assert sorted(row[0] for row in sheets["Pareto product"][1:]) == sorted(TEXTS)
    assert sorted(sheets["Trend class"][0][1:]) == sorted(TEXTS)
    with zipfile.ZipFile(tmp_path / "shift-report.xlsx") as archive:
        content = b"".join(archive.read(name) for name in archive.namelist() if "sheets/" in name)
    assert b"<f" not in content
    assert b"hyperlink" not in content
    assert "<script>" not in page


@pytest.mark.parametrize(("day", "notice"), [("2027-01-01", "No coil"), ("2027-01-10", "pixels")])
def test_shift_report_without_rates_writes_its_notice(sqlite_store, tmp_path, day, notice):
    sheets, page = write_report(sqlite_store, tmp_path, day)
    assert notice in page
    assert notice in str(sheets["Summary"])
