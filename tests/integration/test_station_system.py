import io
import shutil
import zipfile
from datetime import timedelta

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.servers import wait_until
from support.station import (  # noqa: F401
    add_coil,
    add_line,
    api,
    get_json,
    make_pit_defects,
    post_json,
    sqlite_station,
)

import millsight
from millsight.store.outbox import enqueue_messages
from millsight.store.part_cells import save_cell_state
from millsight.store.schema.line import get_utc_now

# ruff: noqa: F811


def get_health(client, **query):
    response = client.get(f"{client.home}/health", params=query)
    return response.status_code, [
        problem["code"] for problem in response.json().get("problems", ())
    ]


def get_metrics(client):
    families = text_string_to_metric_families(client.get(f"{client.home}/metrics").text)
    return {
        (sample.name.removeprefix("millsight_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def wait_for_job(client):
    wait_until(lambda: get_json(client, "/system")["job"]["state"] != "running")
    return get_json(client, "/system")


def test_health_running_line_is_ok(api):
    add_line(api.store, None)
    assert get_health(api) == (200, [])
    assert get_metrics(api)["line_coverage_ratio", "mill"] == 0.9999


def test_health_killed_line_fails_and_has_no_coverage(api):
    add_line(api.store, None, age_seconds=60)
    assert get_health(api) == (503, ["line-silent"])
    assert get_health(api, scope="station") == (200, [])
    metrics = get_metrics(api)
    assert metrics["line_coverage_ratio", "mill"] == metrics["healthy",] == 0
    assert metrics["line_heartbeat_age_seconds", "mill"] >= 60


def test_health_part_cell_that_is_not_ready_fails_until_it_stops(api):
    statuses = []
    for is_running in (True, False):
        with api.store.write() as connection:
            save_cell_state(connection, "press", None, is_running, ["the camera is lost"])
        statuses.append(get_health(api))
    assert statuses == [(503, ["cell-not-ready"]), (200, [])]


@pytest.mark.parametrize(
    ("age_seconds", "expected"),
    [(-3600, (200, [])), (31, (200, ["outbox-late"])), (3600, (503, ["outbox-late"]))],
)
def test_health_follows_the_oldest_waiting_message(api, age_seconds, expected):
    add_line(api.store, None)
    times = get_utc_now() - timedelta(seconds=age_seconds), get_utc_now() + timedelta(1)
    with api.store.write() as connection:
        messages = [{"time": time.isoformat()} for time in times]
        enqueue_messages(connection, "mill", ["mqtt"], messages, "run")
    assert get_health(api) == expected
    assert get_metrics(api)["outbox_messages", "mill", "mqtt"] == 2


@pytest.mark.parametrize(("free_bytes", "expected_status"), [(10**9, 200), (10**7, 503)])
def test_health_follows_the_free_space(api, monkeypatch, free_bytes, expected_status):
    usage = shutil.disk_usage(".")._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert get_health(api) == (expected_status, ["disk-space", "disk-space"])


def test_health_anonymous_client_of_sign_in_station_gets_no_names(api, monkeypatch):
    add_line(api.store, None, age_seconds=60)
    authenticator = "millsight.station.authentication.Authenticator.get_acting_user"
    monkeypatch.setattr(authenticator, lambda _, identity: identity)
    response = httpx.get(f"{api.home}/health", trust_env=False)
    assert response.status_code == 503
    assert "mill" not in response.text


def test_remove_line_clears_a_silent_line_and_refuses_a_running_one(api):
    add_line(api.store, None, "dead", age_seconds=60)
    add_line(api.store, None, "alive")
    assert api.delete("/system/lines?line=alive").status_code == 409
    assert api.delete("/system/lines?line=dead").status_code == 204
    assert get_health(api) == (200, [])


def test_start_backup_writes_a_restorable_backup(api):
    add_coil(api.store, "C1", [])
    post_json(api, "/system/backups")
    system = wait_for_job(api)
    manifest = millsight.restore(system["events"][0]["details"]["directory"], check=True).manifest
    assert (manifest.row_counts["coils"], len(manifest.model_ids)) == (1, 1)
    assert system["health"]["backup_age_seconds"] is not None


def test_start_pruning_deletes_what_the_preview_counted(api):
    for name, defect_count in (("released", 0), ("held", 2)):
        add_coil(
            api.store, name, make_pit_defects(defect_count), started=get_utc_now() - timedelta(9)
        )
    assert get_json(api, "/system/pruning", record_days=5)["records"]["coils"] == 1
    post_json(api, "/system/pruning", record_days=5)
    assert wait_for_job(api)["events"][0]["details"]["records"]["coils"] == 1
    assert [coil["name"] for coil in get_json(api, "/coils")["items"]] == ["held"]


@pytest.mark.parametrize(
    "operation", ["POST backups", "POST pruning", "POST checks", "DELETE lines"]
)
def test_system_operation_without_token_returns_401(api, operation):
    method, path = operation.split()
    headers = {"Authorization": ""}
    response = api.request(method, f"/system/{path}", json={"record_days": 1}, headers=headers)
    assert response.status_code == 401


def test_run_checks_reports_the_store(api):
    statuses = {check["subject"]: check["status"] for check in post_json(api, "/system/checks")}
    assert statuses["store"] == "ok"


def test_download_setup_files_names_the_stations_store(api):
    archive = zipfile.ZipFile(io.BytesIO(api.get("/system/setup.zip?name=two").content))
    assert "millsight-line-two.service" in archive.namelist()
    assert "millsight.db" in archive.read("line.toml").decode()
