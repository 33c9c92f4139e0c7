"""The commissioning loop on simulated frames, in Python and at the station."""

import shutil

import pytest
from playwright.sync_api import expect
from support.browser import MARKUP
from support.browser import pytestmark as requires_browser
from support.commissioning import label_with_true_boxes, write_simulated_frames
from support.servers import wait_until
from support.station import get_json, start_station

import millsight
from millsight.datasets.loader import load_dataset
from millsight.training.split_digests import read_split_digests

FRAME_COUNT = 40


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """The directory, and the true box by file name."""
    directory = tmp_path_factory.mktemp("frames")
    return directory, write_simulated_frames(directory, FRAME_COUNT)


@pytest.fixture(scope="module")
def labelled_loop(frames, tmp_path_factory):
    """Its first round is labelled."""
    with millsight.commission(frames[0], tmp_path_factory.mktemp("loop"), round_size=20) as loop:
        label_with_true_boxes(loop, loop.start_round(), frames[1])
        yield loop


@pytest.fixture(scope="module")
def station(labelled_loop, tmp_path_factory):
    with start_station(tmp_path_factory.mktemp("store"), commissioning=labelled_loop) as client:
        yield client


def wait_for_job(station):
    wait_until(lambda: get_json(station, "/commissioning")["job"]["state"] != "running", 240)
    return get_json(station, "/commissioning")


@pytest.fixture(scope="module")
def trained_summary(station, tmp_path_factory):
    """The training's process is offline, as on many plant PCs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
        assert station.post("/commissioning/training", json={"minutes": 0.1}).status_code == 202
        return wait_for_job(station)


def copy_output(loop, directory):
    return shutil.copytree(loop.directory, directory / "copy")


def test_commission_on_missing_directory_raises_and_creates_nothing(tmp_path):
    with pytest.raises(millsight.MillsightError, match="no such directory"):
        millsight.commission(tmp_path / "missing", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_commission_on_output_directory_in_use_raises(frames, labelled_loop):
    with pytest.raises(millsight.MillsightError, match="another Millsight command"):
        millsight.commission(frames[0], labelled_loop.directory)


def test_restart_with_other_frames_keeps_labels_settings_and_copies(labelled_loop, tmp_path):
    write_simulated_frames(tmp_path / "later", 3, first_seed=FRAME_COUNT)
    with millsight.commission(tmp_path / "later", copy_output(labelled_loop, tmp_path)) as loop:
        assert loop.state == labelled_loop.state
        assert loop.export(tmp_path / "data") == 20


def test_export_loads_with_the_labels_and_splits_of_the_loop(labelled_loop, tmp_path):
    labelled_loop.export(tmp_path)
    samples = load_dataset(tmp_path).samples
    expected = labelled_loop.state.iterate_labelled("train", "val", "test")
    assert {(sample.digest, sample.split, sample.labels) for sample in samples} == {
        (frame.id, frame.split, tuple(frame.labels)) for frame in expected
    }


def test_training_at_station_uses_no_test_frame_and_selects_next_round(
    labelled_loop, trained_summary
):
    assert trained_summary["job"]["state"] == "done", trained_summary["job"]
    assert trained_summary["round_count"] == 2
    test_frames = [frame for frame in labelled_loop.state.frames.values() if frame.split == "test"]
    assert {frame.reason for frame in test_frames} == {"random"}
    digests = read_split_digests([labelled_loop.model.bundle])
    train_ids = {frame.id for frame in labelled_loop.state.iterate_labelled("train")}
    assert digests["train"] < train_ids, "some clean frames are held out for the threshold"
    assert train_ids <= digests["train"] | digests["val"]
    assert (digests["train"] | digests["val"]).isdisjoint(frame.id for frame in test_frames)


def test_start_round_active_selects_by_score(labelled_loop, trained_summary, tmp_path):
    write_simulated_frames(tmp_path / "later", 12, first_seed=FRAME_COUNT)
    with millsight.commission(tmp_path / "later", copy_output(labelled_loop, tmp_path)) as loop:
        selected = [frame for frame in loop.start_round(6, "active") if frame.split == "train"]
    assert "uncertain" in {frame.reason for frame in selected}


def test_training_offline_gives_a_pretrained_segmenter(labelled_loop, trained_summary):
    assert labelled_loop.model.bundle.manifest.settings == {"preset": "pretrained"}


def test_promotion_of_unready_model_needs_a_waiver(station, labelled_loop, trained_summary):
    """Whether a training of seconds learns anything depends on the machine's speed."""
    has_learnt = "failure_to_learn" not in labelled_loop.model.bundle.manifest.training
    body = {"model": trained_summary["readiness"]["model"]}
    assert station.post("/commissioning/promotion", json=body).status_code == 409
    response = station.post("/commissioning/promotion", json=body | {"despite_concerns": True})
    assert response.is_success if has_learnt else "learnt nothing" in response.text
    assert (get_json(station, "/models")["in_use"] == body["model"]) == has_learnt


def test_frame_review_based_on_old_version_is_refused(station, labelled_loop):
    frame_id = next(iter(labelled_loop.state.frames))
    body = {"objects": [], "based_on": "old"}
    assert station.post(f"/commissioning/frames/{frame_id}/review", json=body).status_code == 409


def test_select_returns_distinct_frames_that_are_not_labelled(frames, labelled_loop, tmp_path):
    for frame in list(labelled_loop.state.frames.values())[:5]:
        (tmp_path / "labelled").mkdir(exist_ok=True)
        shutil.copy(frames[0] / frame.name, tmp_path / "labelled")
    selected = millsight.select(frames[0], 99, labelled=tmp_path / "labelled", out=tmp_path / "out")
    expected_names = frames[1].keys() - {path.name for path in (tmp_path / "labelled").iterdir()}
    assert sorted(entry.path.name for entry in selected) == sorted(expected_names)
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == expected_names


@requires_browser
def test_page_labels_surfaces_in_bulk_and_edits_one_frame(
    station, labelled_loop, trained_summary, page
):
    page.context.set_offline(False)
    page.goto(f"{station.server.sign_in_url}#commission")
    page.get_by_label("New class").fill(MARKUP)
    page.get_by_role("button", name="Add", exact=True).click()
    surfaces = page.locator(".panel", has_text="2. Frames")
    expect(surfaces.get_by_role("option", name=MARKUP)).to_be_attached()
    surfaces.get_by_role("button", name="Select all").click()
    surfaces.get_by_label("Class of the whole surface").select_option(MARKUP)
    expect(page.locator(".class-name", has_text=MARKUP)).to_contain_text("20 frames")

    frame = next(frame for frame in labelled_loop.state.frames.values() if frame.round == 2)
    page.goto(f"{station.home}/#commission?frame={frame.id}")
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.get_by_role("button", name="Clean").click()
    assert labelled_loop.state.frames[frame.id].labels == []
    page.wait_for_load_state("networkidle")
