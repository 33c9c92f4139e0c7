"""Coils' metadata and products, from directories, files and HTTP, and edits to the rules."""

import json
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from support.line import make_frames, make_strip_with_holes, read_table_rows, run_line, write_frames
from support.released import BUNDLE_DIRECTORY
from support.servers import wait_until
from support.station import get_json, start_station
from typer.testing import CliRunner

import millsight
from millsight.cli.main import app
from millsight.runtime.bundle import Bundle
from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.streaming.coil_ids import CoilIdQueue

OTHER_MODEL = BUNDLE_DIRECTORY / "detect"
HOLE = [(200, 200)]
TWO_CAMERAS = [{"name": "top"}, {"name": "bottom", "face": "bottom"}]
EXPOSED = {"name": "exposed", "grading": {"other_classes": "reject"}}
METADATA = {
    "1": {"id": "4711", "product": "Exposed", "customer": "Müller <AG>", "order": 88, "slab": 7},
    "2": None,
    "3": {"product": "unlisted"},
    "4": '{"product": "exposed",',
}


@pytest.fixture(scope="module")
def recorded(starter, tmp_path_factory):
    """A run on `COIL/CAMERA` directories with `METADATA`. The first two coils have a hole."""
    directory = tmp_path_factory.mktemp("products")
    for name, metadata in METADATA.items():
        write_frames(directory / "in" / name / "top", make_frames(400, HOLE * (name < "3")))
        write_frames(directory / "in" / name / "bottom", make_frames(400, seed=1))
        if metadata:
            text = metadata if isinstance(metadata, str) else json.dumps(metadata)
            (directory / "in" / name / "metadata.json").write_text(text)
    config = {"camera": TWO_CAMERAS, "coils": {"begin": "folder"}, "product": [EXPOSED]}
    summary = run_line(directory / "in", directory, starter, pixel_mm=1, **config)
    return SimpleNamespace(**vars(summary))


@pytest.fixture(scope="module")
def station(recorded):
    with start_station(recorded.store) as client:
        yield client


@pytest.fixture
def wait_for_coil_id(monkeypatch):
    """Return a function that returns once the line has timestamped a payload."""
    payloads, put = [], CoilIdQueue.put

    def record_put(queue, payload, *arguments, **options):
        put(queue, payload, *arguments, **options)
        payloads.append(payload)

    monkeypatch.setattr(CoilIdQueue, "put", record_put)
    return lambda payload: wait_until(lambda: payload.encode() in payloads)


def test_metadata_file_names_the_coil_and_selects_its_rules(recorded):
    assert [(coil.name, coil.grade, coil.coverage) for coil in recorded.coils[:2]] == [
        ("4711", "reject", 1),
        ("2", "hold", 1),
    ]


def test_unlisted_product_and_invalid_metadata_hold_with_an_alarm(recorded):
    rules = [[reason.rule for reason in coil.grading.reasons] for coil in recorded.coils[2:]]
    assert rules == [["unlisted-product"], ["metadata"]]
    messages = " ".join(alarm.message for alarm in read_table_rows(recorded.store, tables.alarms))
    assert "'unlisted'" in messages and "4/metadata.json: not valid JSON" in messages


def test_metadata_is_written_and_printed(recorded):
    record = json.loads((recorded.folders[0] / "coil.json").read_text("utf-8"))
    assert record["metadata"] == {
        "product": "exposed",
        "customer": "Müller <AG>",
        "order": "88",
        "slab": 7,
    }
    assert "Müller &lt;AG&gt;" in (recorded.folders[0] / "report.html").read_text("utf-8")


@pytest.mark.parametrize("query", [{"text": "MÜLLER"}, {"product": "exposed"}, {"order": "88"}])
def test_station_finds_a_coil_by_metadata(station, query):
    assert [coil["name"] for coil in get_json(station, "/coils", **query)["items"]] == ["4711"]


def test_regrade_date_range_selects_by_day(recorded):
    today, rules = recorded.coils[0].started.astimezone().date(), {"other_classes": "release"}
    coils = millsight.regrade(None, rules, since=today, until=date.today(), store=recorded.store)
    assert [coil.grade for coil in coils] == ["release", "release", "hold", "hold"]
    assert millsight.regrade(until=today - timedelta(1), store=recorded.store) == []


def test_regrade_command_with_line_toml_uses_each_products_rules(recorded, tmp_path):
    text = '[[product]]\nname = "exposed"\ngrading = { other_classes = "release" }'
    (tmp_path / "line.toml").write_text(text)
    arguments = ["--rules", str(tmp_path / "line.toml"), "--store", recorded.store]
    output = CliRunner().invoke(app, ["regrade", "--since", "2000-01-01", *arguments]).output
    assert "Coil 4711: release, was reject.\nCoil 2: hold." in output


def test_regrade_product_that_the_file_does_not_list_keeps_its_rules(recorded):
    rules = {"grading": {"other_classes": "release"}, "product": [{"name": "structural"}]}
    assert millsight.regrade("4711", rules, store=recorded.store).grade == "reject"


def test_regrade_in_the_station_without_a_date_range_is_refused(station):
    response = station.post("/regradings", json={"rules": 'name = "other"'})
    assert response.status_code == 422 and "date range" in response.text


def test_metadata_in_a_subdirectory_without_begin_folder_holds_the_coil(starter, tmp_path):
    write_frames(tmp_path / "in" / "4711", make_frames(400))
    (tmp_path / "in" / "4711" / "metadata.json").write_text('{"product": "exposed"}')
    (coil,) = run_line(tmp_path / "in", tmp_path, starter, product=[EXPOSED]).coils
    assert coil.grade == "hold" and 'needs coils.begin = "folder"' in coil.grading.reasons[0].text


def test_alarms_command_acknowledges_a_listed_alarm(recorded):
    def invoke_alarms(*options):
        return CliRunner().invoke(app, ["alarms", *options, "--store", recorded.store]).output

    alarm_id = invoke_alarms("--cleared").split()[0]
    assert "metadata (cleared, acknowledged by " in invoke_alarms("--acknowledge", alarm_id)


def test_saved_regrade_of_a_stopped_line_rewrites_the_coils_files(recorded):
    millsight.regrade("2", {"other_classes": "reject"}, store=recorded.store, save=True)
    assert json.loads((recorded.folders[1] / "coil.json").read_text())["grade"] == "reject"
    millsight.regrade("2", {}, store=recorded.store, save=True)


def test_override_of_a_stopped_line_rewrites_the_coils_files(recorded, station):
    body = {"grade": "reject", "why": "a dent"}
    station.post(f"/coils/{recorded.coils[2].id}/overrides", json=body).raise_for_status()
    path = recorded.folders[2] / "coil.json"
    wait_until(lambda: '"grade": "reject"' in path.read_text())


def test_posted_coils_switch_model_at_their_heads_without_a_lost_row(
    starter, station, wait_for_coil_id, tmp_path
):
    payloads = ['{"id": "B", "product": "bright"}', "C", '{"id": "D", "width_mm": -1}']
    statuses = []

    def generate_frames():
        yield make_strip_with_holes(300)
        for seed, payload in enumerate(payloads, 1):
            statuses.append(station.post("/lines/line/coil", content=payload).status_code)
            wait_for_coil_id(payload)
            yield from make_frames(700, seed=seed)

    config = {
        "coils": {"begin": "signal", "id_http": True},
        "product": [{"name": "bright", "model": str(OTHER_MODEL)}],
        "store": {"url": station.store.name},
    }
    _, bright, plain, invalid = run_line(generate_frames(), tmp_path, starter, **config).coils
    assert statuses == [200, 200, 422]
    assert bright.details["models"] == [Bundle.open(OTHER_MODEL).id]
    assert all(span.code != "other_model" for span in bright.uninspected)
    assert (plain.details["models"], plain.grade) == ([starter.id], "release")
    assert (bright.length, plain.length, invalid.grade) == (700, 700, "hold")


def test_edited_rules_apply_from_the_next_coil_and_an_invalid_edit_is_ignored(
    starter, wait_for_coil_id, tmp_path
):
    config_path, store = tmp_path / "line.toml", Store(tmp_path / "store.db")
    template = '[coils]\nbegin = "signal"\nid_file = "id.txt"\n[grading]\nname = "{}"\n{}'
    config_path.write_text(template.format("first", ""))
    (tmp_path / "id.txt").write_text("A")

    def generate_frames():
        yield make_strip_with_holes(1200)
        wait_until(lambda: read_table_rows(store, tables.coils))
        config_path.write_text(template.format("second", ""))
        wait_until(lambda: len(read_table_rows(store, tables.rules)) == 2)
        config_path.write_text(template.format("third", 'accepted_classes = ["misspelt"]'))
        wait_until(lambda: read_table_rows(store, tables.alarms))
        (tmp_path / "id.txt").write_text('{"id": "B"}')
        wait_for_coil_id('{"id": "B"}')
        yield make_strip_with_holes(400, seed=1)

    options = {"config": config_path, "model": starter, "store": store.name}
    coils = millsight.line(generate_frames(), tmp_path / "out", **options).coils
    assert [coil.grading.rules.name for coil in coils] == ["first", "second"]
    (alarm,) = read_table_rows(store, tables.alarms)
    assert alarm.kind == "settings" and "misspelt" in alarm.message


def make_strip_of_width(rows, left, right, seed):
    pixels = make_strip_with_holes(rows, width=512, seed=seed)
    pixels[:, :left] //= 16
    pixels[:, right:] //= 16
    return pixels


def test_width_change_between_coils_is_no_lamp_fault(starter, wait_for_coil_id, tmp_path):
    """The strip is guided by its left edge. The last coil is narrower than it is said to be."""
    widths = {"A": (432, 432), "B": (432, 432), "C": (330, 330), "D": (432, 432), "E": (330, 432)}

    def generate_frames():
        for seed, (name, (actual, stated)) in enumerate(widths.items()):
            payload = json.dumps({"id": name, "width_mm": stated})
            (tmp_path / "id.txt").write_text(payload)
            wait_for_coil_id(payload)
            yield make_strip_of_width(1300 + 70 * seed, 40, 40 + actual, seed)

    coils = {"begin": "signal", "id_file": str(tmp_path / "id.txt")}
    summary = run_line(generate_frames(), tmp_path, starter, pixel_mm=1, coils=coils)
    assert [(coil.grading.reasons, coil.coverage) for coil in summary.coils[1:4]] == [([], 1)] * 3
    assert "narrower than its nominal width of 432 mm" in summary.coils[4].grading.reasons[0].text
