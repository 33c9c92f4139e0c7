import json
from dataclasses import replace

import numpy as np
import pytest
from support.common import make_strip_image, write_text_file, write_yolo
from typer.testing import CliRunner

import millsight
from millsight.cli.main import app
from millsight.datasets.loader import load_dataset
from millsight.store.coils import correct_defect
from millsight.store.database import Store
from millsight.training.split_digests import serialize_split_digests

LIMITS = {"min_detection": 0.9, "basis": "estimate"}
HOLES = [make_strip_image(seed, defect="hole") for seed in (1, 5)]
FRAMES = {
    "f1": (HOLES[0][0], [("Loch", HOLES[0][1])]),
    "f2": (make_strip_image(2), []),
    "f3": (HOLES[1][0], [("Loch", HOLES[1][1])]),
}


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    root = tmp_path_factory.mktemp("frames")
    write_yolo(root, FRAMES)
    return root


@pytest.fixture(scope="module")
def hole_class(starter):
    return starter.inspect(HOLES[0][0]).label


def mark_as_trained(model, samples):
    digests = {"train": {sample.digest for sample in samples}, "val": set(), "test": set()}
    trained = model.with_options()
    parts = model.bundle.parts | {"split.json": serialize_split_digests(digests)}
    trained.bundle = replace(model.bundle, parts=parts)
    return trained


def test_accept_labelled_frames_writes_passing_protocol(starter, frames, hole_class, tmp_path):
    limits = LIMITS | {"title": "<b>Line 2</b>", "min_classification": 0.5}
    # The store of the real line must not get the frames of a test.
    config = {"pixel_mm": 0.5, "store": {"url": str(tmp_path / "plant.db")}}
    options = {"model": starter, "config": config, "class_map": {"loch": hole_class}}
    result = millsight.accept(frames, limits, out=tmp_path, **options)
    assert result["result"] == "pass"
    assert result["by_class"][hole_class]["detection"]["count"] == 2
    assert result["false_alarms_per_m2"]["total"] == pytest.approx(0.03)
    assert json.loads((tmp_path / "acceptance.json").read_text()) == result
    protocol = (tmp_path / "protocol.html").read_text("utf-8")
    assert "&lt;b&gt;Line 2" in protocol
    assert "Signature" in protocol
    assert not (tmp_path / "plant.db").exists()


def test_accept_consecutive_sideways_frames_joins_label_across_frames(starter, tmp_path):
    pixels, (x0, y0, x1, y1) = HOLES[0]
    row = (y0 + y1) // 2
    halves = {
        "f1": (np.rot90(pixels[:row], -1), [("hole", (0, x0, row - y0, x1))]),
        "f2": (np.rot90(pixels[row:], -1), [("hole", (200 - y1, x0, 200 - row, x1))]),
    }
    write_yolo(tmp_path, halves)
    config = {"camera": [{"head": "right"}]}
    result = millsight.accept(tmp_path, LIMITS, model=starter, config=config, consecutive=True)
    assert (result["detection"]["count"], result["detection"]["total"]) == (1, 1)


def test_accept_trained_frame_is_excluded_and_blocks_pass(starter, frames):
    model = mark_as_trained(starter, load_dataset(frames).samples[1:2])
    result = millsight.accept(frames, LIMITS, model=model)
    assert (result["result"], result["frames"]) == ("inconclusive", 2)


def test_accept_only_trained_frames_raises_error(starter, frames):
    model = mark_as_trained(starter, load_dataset(frames).samples)
    with pytest.raises(millsight.MillsightError, match="needs frames that it has never seen"):
        millsight.accept(frames, LIMITS, model=model)


def test_accept_metric_limit_without_pixel_size_raises_config_error(frames):
    with pytest.raises(millsight.ConfigError, match="need the pixel size"):
        millsight.accept(frames, {"max_false_alarms_per_km": 1})


def test_evaluate_class_map_makes_label_known(starter, frames, hole_class):
    metrics = millsight.evaluate(frames, starter, class_map={"Loch": hole_class})
    assert metrics["unknown_classes"] == []


@pytest.fixture(scope="module")
def stored_coil(starter, tmp_path_factory):
    """A coil of 6 m with a hole in its first and its last third, and its store."""
    directory = tmp_path_factory.mktemp("line")
    config = {"pixel_mm": 10, "camera": [{"kind": "area"}], "coils": {"name": "C7"}}
    source = [pixels for pixels, _ in FRAMES.values()]
    summary = millsight.line(
        source, directory / "out", config=config, model=starter, store=directory
    )
    with Store(directory) as store, store.write() as connection:
        correct_defect(connection, len(summary.coils[0].defects), {"dismissed": True})
    return directory


def write_first_hole(path, from_tail=False):
    x0, y0, x1, y1 = HOLES[0][1]
    along = (y0 + y1) / 200
    row = f"C7,hole,{6 - along if from_tail else along},{(x0 + x1) * 5}"
    return write_text_file(path, f"coil,class,along,across\n{row}\n")


def test_accept_command_list_counts_dismissed_false_alarm_and_exits_1(stored_coil, tmp_path):
    limits = write_text_file(tmp_path / "limits.toml", "max_false_alarms_per_km = 1")
    defect_list = write_first_hole(tmp_path / "list.csv")
    arguments = ["accept", defect_list, "--limits", limits, "--store", stored_coil, "--json"]
    outcome = CliRunner().invoke(app, list(map(str, arguments)))
    result = json.loads(outcome.stdout)
    assert (outcome.exit_code, result["result"]) == (1, "fail")
    assert (result["detection"]["value"], result["false_alarms_per_km"]["count"]) == (1, 1)


def test_accept_list_section_from_tail_scores_only_that_part(stored_coil, tmp_path):
    defect_list = write_first_hole(tmp_path / "list.csv", from_tail=True)
    result = millsight.accept(
        defect_list, LIMITS, store=stored_coil, section=(3, 6), from_tail=True
    )
    assert (result["result"], result["length"]) == ("pass", 3)
    assert result["false_alarms_per_km"]["count"] == 0


def test_accept_list_coil_in_two_spellings_scores_all_rows(stored_coil, tmp_path):
    rows = "coil,class,along\nC7,hole,1\nC8,hole,2\nc7,hole,3\n"
    defect_list = write_text_file(tmp_path / "list.csv", rows)
    assert millsight.accept(defect_list, coil="C7", store=stored_coil)["detection"]["total"] == 2


def test_accept_list_position_beyond_coil_raises_error(stored_coil, tmp_path):
    defect_list = write_text_file(tmp_path / "list.csv", "class,along\nhole,1500\n")
    with pytest.raises(millsight.MillsightError, match="row 2: 1500 m is beyond the 6 m"):
        millsight.accept(defect_list, coil="C7", store=stored_coil)
