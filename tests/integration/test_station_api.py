"""The station's HTTP API for uploads, coils and health, on SQLite and on PostgreSQL."""

import base64
import csv
import io
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from support.common import make_strip_image, save_image
from support.line import make_strip_with_holes, run_line, split_into_frames, write_frames
from support.station import (  # noqa: F401
    CLEAN_PNG,
    DARK_PNG,
    HOLE_PNG,
    MARKUP,
    add_coil,
    add_line,
    api,
    get_json,
    make_pit_defects,
    parse_success_json,
    post_json,
    read_grade_messages,
    read_signalled_grades,
    sqlite_station,
    start_station,
    upload_image,
)
from support.station_api import (  # noqa: F401
    FIRST_PIT,
    NEW_PIT,
    client,
    list_queued_ids,
    postgres,
    postgres_station,
    review_defect,
)

from millsight.core.grading_rules import GradingRules
from millsight.station import coil_service, services
from millsight.streaming.regrade import regrade_stored_coil

# ruff: noqa: F811


def test_upload_any_file_gives_the_record_of_inspect(api, starter, tmp_path):
    pixels = make_strip_image(1, 200, 300, "hole")[0]
    suffixes = ("png", "jpg", "tif", "bmp", "pgm")
    paths = [save_image(pixels, tmp_path / f"a.{suffix}") for suffix in suffixes]
    for name, content in (("cut.png", HOLE_PNG[:200]), ("empty.jpg", b""), ("dark.png", DARK_PNG)):
        (tmp_path / name).write_bytes(content)
        paths.append(tmp_path / name)
    expected = [starter.inspect(path).to_dict() | {"source": path.name} for path in paths]
    with ThreadPoolExecutor(8) as pool:
        records = list(
            pool.map(lambda path: upload_image(api, path.read_bytes(), path.name), paths)
        )
    form = [("files", (path.name, path.read_bytes())) for path in paths]
    for actual in (records, parse_success_json(api.post("/picture-batches", files=form))):
        assert [{key: record[key] for key in expected[0]} for record in actual] == expected
    assert {record["verdict"] for record in expected} == {"defect", "error", "review"}
    assert api.get(f"/pictures/{records[2]['id']}/file").content == paths[2].read_bytes()


def test_upload_min_score_replaces_thresholds(api):
    record = upload_image(api, HOLE_PNG, min_score=1)
    assert [defect["label"] for defect in record["defects"]] == ["hole"]


def test_upload_form_to_single_file_operation_returns_415(api):
    assert api.post("/pictures", files={"file": HOLE_PNG}).status_code == 415


def test_upload_keep_false_cannot_be_reviewed(api):
    upload_image(api, HOLE_PNG, keep=False)
    assert api.get("/pictures/1/review").status_code == 404
    assert list_queued_ids(api) == []


def test_get_metrics_after_upload_counts_its_verdict(api):
    def read_error_count():
        match = re.search(r'total\{verdict="error"\} (\d+)', api.get(f"{api.home}/metrics").text)
        return int(match[1]) if match else 0

    previous_count = read_error_count()
    upload_image(api, b"")
    assert read_error_count() == previous_count + 1


def test_get_images_pages_cover_each_record_once(client):
    for _ in range(4):
        upload_image(client, b"")
    first_page = get_json(client, "/pictures", limit=3)
    last_page = get_json(client, "/pictures", limit=3, after=first_page["next"])
    assert [item["id"] for item in first_page["items"] + last_page["items"]] == [4, 3, 2, 1]
    assert last_page["next"] is None


def test_get_images_filters_by_name_and_review_state(client):
    for name in ("ÖRESUND/a.png", "b.png", "c.png"):
        upload_image(client, CLEAN_PNG, name)
    post_json(client, "/pictures/1/review", objects=[])
    post_json(client, "/pictures/2/review", objects=None)

    def list_ids(**query):
        return [item["id"] for item in get_json(client, "/pictures", **query)["items"]]

    assert list_ids(text="öresund/ ") == list_ids(review="reviewed") == [1]
    assert (list_ids(review="set_aside"), list_ids(review="unreviewed")) == ([2], [3])


def test_override_outlasts_reviews_and_keeps_the_rules_grade_of_its_time(client):
    add_coil(client.store, MARKUP, make_pit_defects(2))
    username = post_json(client, "/coils/1/overrides", grade="reject", why="seen")["who"]
    assert review_defect(client, 1, [])["grade"] == "reject"
    record = get_json(client, "/coils/1/coil.json")
    assert (record["grade"], record["by_rules"]) == ("reject", "release")
    assert record["overrides"][0]["by_rules"] == "hold"
    assert record["reasons"][0]["text"] == f"set by {username} in place of the rules' hold: seen"
    assert f"set by {username}" in client.get("/coils/1/report.html").text
    assert [coil["id"] for coil in get_json(client, "/coils", grade="reject")["items"]] == [1]
    post_json(client, "/coils/1/overrides", grade=None, why="wrong coil")
    assert read_signalled_grades(client.store) == ["hold", "reject", "release"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/coils/1/overrides", {"grade": "reject", "why": "x"}),
        ("/defects/1/review", {"objects": []}),
    ],
)
def test_override_outdated_version_returns_409(client, path, body):
    add_coil(client.store, "C1", make_pit_defects(3))
    version = get_json(client, "/coils/1")["version"]
    post_json(client, path, **body)
    override = {"grade": "release", "why": "x", "based_on": version}
    assert client.post("/coils/1/overrides", json=override).status_code == 409
    override["based_on"] = get_json(client, "/coils/1")["version"]
    assert post_json(client, "/coils/1/overrides", **override)["grade"] == "release"


def test_override_running_coil_returns_409(api):
    add_coil(api.store, "C1", [], state="running")
    assert api.post("/coils/1/overrides", json={"grade": "release", "why": "x"}).status_code == 409


@pytest.mark.parametrize(
    ("override", "objects", "expected_grade", "is_suspended"),
    [
        ("release", [FIRST_PIT], "release", False),
        ("release", [], "release", False),
        ("release", [FIRST_PIT, NEW_PIT], "hold", True),
        ("release", [FIRST_PIT | {"label": "hole"}], "hold", True),
        ("release", [FIRST_PIT | {"label": "gash"}], "reject", True),
        ("hold", [FIRST_PIT | {"label": "hole"}], "hold", False),
        ("hold", [FIRST_PIT | {"label": "gash"}], "reject", True),
        ("reject", [FIRST_PIT | {"label": "gash"}], "reject", False),
    ],
)
def test_override_new_evidence_from_review_suspends_and_signals(
    client, override, objects, expected_grade, is_suspended
):
    rules = {"name": "r", "rule": [{"name": "r", "classes": ["gash"], "grade": "reject"}]}
    add_coil(client.store, "C1", make_pit_defects(2), rules)
    post_json(client, "/coils/1/overrides", grade=override, why="checked")
    assert review_defect(client, 1, objects)["grade"] == expected_grade
    record, message = get_json(client, "/coils/1"), read_grade_messages(client.store)[-1]
    assert record["grade"] == message["grade"] == expected_grade
    assert (
        record["overrides"][-1]["suspension"] == message["override"]["suspension"] == is_suspended
    )


def test_override_regrading_suspends_only_on_more_severe_reason(api):
    add_coil(api.store, "C1", make_pit_defects(2))
    post_json(api, "/coils/1/overrides", grade="release", why="checked")
    for other_classes in ("hold", "reject"):
        with api.store.write() as connection:
            regrade_stored_coil(connection, 1, GradingRules(other_classes=other_classes))
    assert read_signalled_grades(api.store) == ["hold", "release", "reject"]
    post_json(api, "/coils/1/overrides", grade="release", why="checked again")
    assert review_defect(api, 1, [])["grade"] == "release"


def test_override_line_appends_strip_suspends_release(starter, tmp_path):
    frames = split_into_frames(make_strip_with_holes(2048, [(100, 200), (300, 1700)]))
    source = write_frames(tmp_path / "frames", frames[:4])
    run_line(source, tmp_path, starter)
    with start_station(tmp_path / "store.db") as api:
        post_json(api, "/coils/1/overrides", grade="release", why="checked")
        run_line(source, tmp_path, starter)
        assert get_json(api, "/coils/1")["grade"] == "release"
        run_line(write_frames(source, frames[4:], start=4), tmp_path, starter)
        record = get_json(api, "/coils/1")
    assert (record["length"], record["grade"]) == (2048, "hold")
    assert record["overrides"][-1]["suspension"]


def test_export_report_embeds_only_displayed_data(api):
    rules = {"name": "r", "rule": [{"name": "unbroken rule", "classes": ["gash"]}]}
    add_coil(api.store, "C1", make_pit_defects(2), rules)
    review_defect(api, 1, [])
    review_defect(api, 2, [FIRST_PIT | {"label": "dent", "defect": 2}])
    for grade in ("release", None):
        post_json(api, "/coils/1/overrides", grade=grade, why="internal note")
    page = api.get("/coils/1/report.html").text
    for hidden_text in ("internal note", '"who"', "unbroken rule", "webhook", '"pit"'):
        assert hidden_text not in page
    crops = json.loads(re.search(r'id="crops">(.*?)</script>', page)[1])
    assert list(crops) == ["2"] and base64.b64decode(crops["2"][4]).startswith(b"\xff\xd8")


def test_export_defects_is_an_attachment_with_a_row_for_each(api):
    add_coil(api.store, "Öl 1", make_pit_defects(3))
    response = api.get("/coils/1/defects.csv")
    assert len(response.text.splitlines()) == 4
    assert response.headers["content-disposition"] == "attachment; filename*=utf-8''%C3%96l%201.csv"


def add_coils_around_midnight(store):
    evening = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)
    add_coil(store, "A_100%", make_pit_defects(1), started=evening)
    add_coil(store, MARKUP, make_pit_defects(3), started=evening + timedelta(hours=1))
    add_coil(store, "AB100 ÖRESUND", make_pit_defects(1), state="running")


def test_get_coils_each_filter_selects_its_coils(client):
    add_coils_around_midnight(client.store)

    def list_ids(**query):
        return [coil["id"] for coil in get_json(client, "/coils", **query)["items"]]

    assert list_ids(text="a_1") == list_ids(grade="release") == list_ids(until="2026-03-02") == [1]
    assert list_ids(label="pit", since="2026-03-02T01:00+01:00") == list_ids(text="T(1)>") == [2]
    assert list_ids(text="öresund") == list_ids(text=" b100 ") == [3]
    assert list_ids(text=".") == list_ids(text="[\\") == []


def test_get_trends_groups_by_local_day(client):
    add_coils_around_midnight(client.store)
    assert [day["classes"] for day in get_json(client, "/trends")] == [{"pit": 1}, {"pit": 3}]
    assert get_json(client, "/trends", utc_offset=60) == [
        {"day": "2026-03-02", "grades": {"hold": 1, "release": 1}, "classes": {"pit": 4}}
    ]


def test_export_coils_escapes_spreadsheet_formulas(api):
    add_coils_around_midnight(api.store)
    rows = csv.DictReader(io.StringIO(api.get("/coils.csv").content.decode("utf-8-sig")))
    assert [row["name"] for row in rows] == ["AB100 ÖRESUND", f"'{MARKUP}", "A_100%"]


def test_get_coil_many_defects_are_subsampled_until_zoomed(client, monkeypatch):
    monkeypatch.setattr(coil_service, "MAX_MAP_DEFECT_COUNT", 3)
    add_coil(client.store, "C1", make_pit_defects(18))

    def get_stride_and_ids(**query):
        record = get_json(client, "/coils/1", **query)
        return record["one_in"], [defect["id"] for defect in record["defects"]]

    assert get_stride_and_ids() == (6, [1, 2, 3, 6, 12, 18])
    assert 17 in get_stride_and_ids(include=17)[1]
    assert get_stride_and_ids(start=10, end=12) == (1, [10, 11, 12])
    assert get_json(client, "/coils/1/reasons/0/defects") == list(range(1, 19))


def test_get_lines_running_line_has_latest_defects_and_last_grade(client):
    add_coil(client.store, "C1", [])
    add_line(client.store, add_coil(client.store, "C2", make_pit_defects(9), state="running"))
    [line] = get_json(client, "/lines")
    assert (line["state"], line["last_graded"]["id"], line["coil"]["stalled"]) == (
        "running",
        1,
        False,
    )
    assert [defect["number"] for defect in line["defects"]] == [9, 8, 7, 6, 5, 4, 3, 2]


def test_get_lines_outdated_status_is_silent_and_its_coil_stalled(client):
    add_line(client.store, add_coil(client.store, "C1", [], state="running"), age_seconds=9)
    assert get_json(client, "/lines")[0]["state"] == "silent"
    assert get_json(client, "/coils/1")["stalled"]
    assert 'millsight_line_running{line="mill"} 0.0' in client.get(f"{client.home}/metrics").text


def test_get_health_disk_full_returns_503(api, monkeypatch):
    monkeypatch.setattr(services, "_HEALTH_CACHE_SECONDS", 0)
    usage = shutil.disk_usage(".")._replace(free=4096)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        assert api.get(f"{api.home}/health").status_code == 503
    assert api.get(f"{api.home}/health").status_code == 200


def test_get_health_store_refuses_writes_returns_503(client, monkeypatch):
    monkeypatch.setattr(services, "_HEALTH_CACHE_SECONDS", 0)
    assert client.get(f"{client.home}/health").status_code == 200
    statement = "PRAGMA query_only = 1" if client.store.is_sqlite else "SET TRANSACTION READ ONLY"
    engines = set()

    def refuse_writes(connection):
        if connection.dialect.name == client.store.engine.dialect.name:
            engines.add(connection.engine)
            connection.exec_driver_sql(statement)

    sa.event.listen(sa.Engine, "begin", refuse_writes)
    try:
        assert client.get("/coils").status_code == 200
        assert client.get(f"{client.home}/health").status_code == 503
    finally:
        sa.event.remove(sa.Engine, "begin", refuse_writes)
        for engine in engines:  # The pragma lasts as long as its connection.
            engine.dispose()


def test_station_store_outage_returns_503_and_recovers(postgres, postgres_station):
    api = postgres_station
    postgres.stop()
    responses = [api.post("/pictures", content=HOLE_PNG), api.get(f"{api.home}/health")]
    responses.append(api.get(f"{api.home}/metrics"))
    postgres.start()
    assert [response.status_code for response in responses] == [503, 503, 200]
    assert upload_image(api, HOLE_PNG)["verdict"] == "defect"
