"""Importing, naming, calibrating and shadowing models through the station's HTTP API."""

import io
import zipfile

import pytest
from support.common import make_strip_image
from support.servers import wait_until
from support.station import (
    CLEAN_PNG,
    encode_pixels,
    get_json,
    make_no_detection_bundle,
    parse_success_json,
    post_json,
    start_station,
    upload_image,
)

from millsight.station import bundle_upload

SCRATCH_PIXELS, SCRATCH_BOX = make_strip_image(1, defect="line")


def zip_files(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def bundle_files(tmp_path_factory):
    directory = make_no_detection_bundle(tmp_path_factory.mktemp("bundle")).directory
    return {f"my model/{path.name}": path.read_bytes() for path in directory.glob("*-*")} | {
        "my model/manifest.json": (directory / "manifest.json").read_bytes()
    }


@pytest.fixture(scope="module")
def api(tmp_path_factory, bundle_files):
    """A station with a reviewed scratch, a clean upload, and a model that detects nothing."""
    with start_station(tmp_path_factory.mktemp("station")) as client:
        client.scratch = upload_image(client, encode_pixels(SCRATCH_PIXELS))
        objects = [{"label": client.scratch["label"], "box": list(map(float, SCRATCH_BOX))}]
        post_json(client, f"/pictures/{client.scratch['id']}/review", objects=objects)
        upload_image(client, CLEAN_PNG)
        content = zip_files(bundle_files | {"my model/../../escaped.txt": b""})
        client.imported = parse_success_json(client.post("/models?name=Blind", content=content))
        yield client


def test_import_model_is_listed_by_name_and_not_used(api, starter):
    state = get_json(api, "/models")
    names = {model["id"]: model["name"] for model in state["items"]}
    assert (state["in_use"], names[api.imported["id"]]) == (starter.id, "Blind")


@pytest.mark.parametrize(
    ("corrupt", "expected_cause"),
    [
        (lambda files: b"not a ZIP file", "cannot be read as a ZIP file"),
        (lambda files: zip_files({"a.txt": b""}), "0 files called manifest.json"),
        (lambda files: zip_files(files | {min(files): b"edited"}), "does not match its checksum"),
    ],
)
def test_import_model_damaged_upload_returns_422(api, bundle_files, corrupt, expected_cause):
    response = api.post("/models", content=corrupt(bundle_files))
    assert response.status_code == 422 and expected_cause in response.text


def test_import_model_past_unpacked_limit_returns_422(api, bundle_files, monkeypatch):
    monkeypatch.setattr(bundle_upload, "MAX_UNPACKED_BYTES", 2**20)
    assert "1 MiB unpacked" in api.post("/models", content=zip_files(bundle_files)).text


@pytest.mark.parametrize(
    "route",
    ["POST /models", "PUT /shadow", "DELETE /shadow", "PUT /{}/name", "POST /{}/calibrations"],
)
def test_model_change_without_token_returns_401(api, route):
    method, path = route.format(f"models/{api.imported['id']}").split()
    assert api.request(method, path, json={}, headers={"Authorization": ""}).status_code == 401


def test_shadow_shows_disagreement_and_changes_no_verdict(api):
    parse_success_json(api.put("/shadow", json={"model": api.imported["id"]}))
    record = upload_image(api, encode_pixels(SCRATCH_PIXELS))
    wait_until(lambda: get_json(api, "/shadow")["compared"] == 3)
    shadow = get_json(api, "/shadow")
    api.delete("/shadow")
    latest = shadow["disagreements"][0]
    assert (record["verdict"], record["model"]) == ("defect", api.scratch["model"])
    assert get_json(api, f"/pictures/{record['id']}")["verdict"] == "defect"
    assert (shadow["disagreed"], latest["in_use"]["id"]) == (2, record["id"])
    assert latest["shadow"]["verdict"] == "ok"
    assert get_json(api, "/shadow")["model"] is None


def test_promote_model_that_misses_a_reviewed_defect_returns_409(api):
    response = api.post(f"/models/{api.imported['id']}/promotion")
    assert response.status_code == 409
    assert "passes 1 of 1 uploads with a reviewed defect as ok" in response.text


def test_calibrate_model_saves_a_copy_with_the_threshold(api):
    path, label = f"/models/{api.imported['id']}", api.scratch["label"]
    copy = post_json(api, f"{path}/calibrations", name="Keen", thresholds={label: 0.25})
    table = get_json(api, f"/models/{copy['id']}/scores")
    thresholds = {entry["name"]: entry["threshold"] for entry in table["classes"]}
    (image,) = table["images"]
    assert (copy["name"], thresholds.pop(label), set(thresholds.values())) == ("Keen", 0.25, {1})
    assert image["scores"][image["labels"][0]] == pytest.approx(api.scratch["score"], abs=0.01)
