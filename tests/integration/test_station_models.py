"""Promotion, rollback and retraining through the station's HTTP API."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.common import make_simulated_dataset, make_strip_image, write_severstal, write_yolo
from support.servers import wait_until
from support.station import (
    HOLE_PNG,
    add_coil,
    add_line,
    encode_pixels,
    get_json,
    make_no_detection_bundle,
    post_json,
    start_station,
    upload_image,
)

import millsight
from millsight.core.progress import Progress
from millsight.datasets.loader import load_dataset
from millsight.station import retraining_process
from millsight.station.retraining_messages import RetrainingJob
from millsight.station.retraining_worker import run_retraining_job
from millsight.store.models import get_latest_promotion, register_model


@pytest.fixture
def api(tmp_path):
    with start_station(tmp_path) as client:
        yield client


def register_other_model(api, directory):
    bundle = make_no_detection_bundle(directory / "other")
    with api.store.write() as connection:
        register_model(connection, bundle)
    return bundle


def get_line_model_id(api):
    with api.store.read() as connection:
        promotion = get_latest_promotion(connection)
    return promotion and promotion.model_id


def add_reviewed_pits(api, count):
    for seed in range(count):
        pixels, box = make_strip_image(seed, 160, 280, "hole")
        image_id = upload_image(api, encode_pixels(pixels))["id"]
        objects = [{"label": "pit", "box": list(map(float, box))}]
        post_json(api, f"/pictures/{image_id}/review", objects=objects)


def test_promote_during_uploads_loses_no_image(api, starter, tmp_path):
    other = register_other_model(api, tmp_path)
    assert get_line_model_id(api) is None  # Starting a station must not change a line.
    with ThreadPoolExecutor(4) as pool:
        pending_records = pool.map(lambda _: upload_image(api, HOLE_PNG), range(40))
        first_record = next(pending_records)
        assert post_json(api, f"/models/{other.id}/promotion")["previous"] == starter.id
        records = [first_record, *pending_records, upload_image(api, HOLE_PNG)]
    outcomes = {(record["model"], record["label"] == "hole") for record in records}
    assert outcomes == {(starter.id, False), (other.id, True)}


def test_roll_back_after_restart_needs_no_original_bundle(starter, tmp_path):
    with start_station(tmp_path) as api:
        other = register_other_model(api, tmp_path)
        assert api.post("/rollback").status_code == 409
        post_json(api, f"/models/{other.id}/promotion")
    (other.directory / "manifest.json").unlink()
    with start_station(tmp_path) as api:
        assert upload_image(api, HOLE_PNG)["model"] == other.id
        state = post_json(api, "/rollback")
        assert (state["in_use"], state["previous"]) == (starter.id, None)
        assert [change["action"] for change in state["history"]] == ["rolled back to", "promoted"]
        assert get_line_model_id(api) == starter.id


def test_model_change_outdated_version_returns_409(api, starter, tmp_path):
    other = register_other_model(api, tmp_path)
    post_json(api, f"/models/{other.id}/promotion")
    body = {"based_on": post_json(api, f"/models/{starter.id}/promotion")["version"]}
    paths = ["/rollback", "/rollback", f"/models/{starter.id}/promotion"]
    assert [api.post(path, json=body).status_code for path in paths] == [200, 409, 409]
    assert get_line_model_id(api) == other.id


def test_promote_model_without_a_rules_class_returns_409(api, tmp_path):
    other = register_other_model(api, tmp_path)
    add_line(api.store, add_coil(api.store, "C1", []))
    response = api.post(f"/models/{other.id}/promotion")
    assert response.status_code == 409 and "rules name the class 'pit'" in response.text


def test_retraining_too_few_reviews_returns_409(api):
    assert api.post("/training", json={}).status_code == 409


def test_retraining_stop_and_restart_are_reported(tmp_path):
    with start_station(tmp_path) as api:
        add_reviewed_pits(api, 5)
        post_json(api, "/training", minutes=5)
        assert api.post("/training", json={}).status_code == 409
        api.delete("/training")
        stopped = get_json(api, "/training")
        post_json(api, "/training", minutes=5)
    with start_station(tmp_path) as api:
        interrupted = get_json(api, "/training")
    assert (stopped["state"], stopped["interrupted"]) == ("stopped", False)
    assert (interrupted["state"], interrupted["interrupted"]) == ("stopped", True)


def test_retraining_keeps_classes_adds_one_and_is_not_promoted(starter, tmp_path, monkeypatch):
    monkeypatch.setattr(retraining_process, "_NICENESS", 0)  # Or other tests would starve it.
    replayed = {
        name: (pixels, [("scratches", box) for _, box in objects])
        for name, (pixels, objects) in make_simulated_dataset(30, seed=1).items()
        if objects and objects[0][0] == "line"
    }
    write_yolo(tmp_path / "replayed", replayed)
    with start_station(tmp_path, replay=[tmp_path / "replayed"]) as api:
        add_reviewed_pits(api, 14)
        post_json(api, "/training", minutes=0.1)
        wait_until(lambda: get_json(api, "/training")["state"] != "running", timeout=280)
        training, model = get_json(api, "/training"), get_json(api, "/models")["items"][0]
        assert training["state"] == "done", training
        expected_classes = [*(entry.name for entry in starter.classes), "pit"]
        assert (model["id"], model["classes"]) == (training["model"], expected_classes)
        sets = {entry["name"]: entry for entry in model["comparison"]["sets"]}
        assert sets["Reviewed pictures"]["pictures"] == 2 and "Earlier classes" in sets
        assert "of 2" in sets["Reviewed pictures"]["summary"][0]
        assert upload_image(api, HOLE_PNG)["model"] == starter.id
        post_json(api, f"/models/{model['id']}/promotion", despite_concerns=True)
        assert upload_image(api, HOLE_PNG)["model"] == model["id"]
    directory = tmp_path / "millsight-models"
    assert {path.name for path in directory.iterdir() if path.is_dir()} == {starter.id, model["id"]}
    digests = json.loads(next((directory / model["id"]).glob("split-*")).read_text())
    assert not set(digests["train"]) & set(digests["val"])


def test_retraining_segmenter_trains_on_the_reviewed_masks(tmp_path):
    write_severstal(tmp_path / "data", make_simulated_dataset(20))
    options = {"method": "segmenter", "epochs": 1, "settings": {"preset": "fast"}}
    segmenter = millsight.train(tmp_path / "data", tmp_path / "base", **options)
    triangle = {"label": "stain", "box": [10, 10, 70, 70], "mask": [[10, 10, 70, 10, 10, 70]]}
    with start_station(tmp_path) as api:
        for seed in range(14):
            image_id = upload_image(api, encode_pixels(make_strip_image(seed, 96, 96)))["id"]
            post_json(api, f"/pictures/{image_id}/review", objects=[triangle] if seed % 2 else [])
    job = RetrainingJob(
        store_location=str(tmp_path),
        base_model_directory=segmenter.bundle.directory,
        replay_paths=[],
        minutes=0.02,
        work_directory=tmp_path / "work",
    )
    comparison = run_retraining_job(job, Progress())
    manifest = millsight.load(tmp_path / "work" / "model").bundle.manifest
    assert manifest.method == "segmenter" and "stain" in [entry.name for entry in manifest.classes]
    assert comparison.sets[0].image_count == 2
    samples = load_dataset(tmp_path / "work" / "reviews").samples
    areas = [sample.read_class_masks()["stain"].sum() for sample in samples if sample.labels]
    assert areas == pytest.approx([60 * 60 / 2] * 7, rel=0.1)
