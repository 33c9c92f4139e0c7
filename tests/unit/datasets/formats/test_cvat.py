import numpy as np
import pytest
from support.common import write_text_file
from support.labels import load_issue_text, load_objects, load_samples, save_test_image

from millsight.datasets.loader import load_dataset


def write_shapes(root, shapes):
    save_test_image(root / "day 1" / "a.png")
    save_test_image(root / "day 2" / "b.png", 1)
    images = f'<image name="day 1/a.png">{shapes}</image><image name="day 2/b.png"/>'
    write_text_file(root / "annotations.xml", f"<annotations>{images}</annotations>")


@pytest.mark.parametrize(
    ("shape", "expected_box"),
    [
        ('box xtl="20" ytl="18" xbr="40" ybr="22" rotation="90"', (28, 10, 32, 30)),
        ('ellipse cx="30" cy="20" rx="10" ry="4" rotation="90"', (26, 10, 34, 30)),
        ('polygon points="10,5;50,5;10,35.2"', (10, 5, 50, 35)),
        ('polyline points="10,10;30,10"', (8, 8, 32, 12)),
        ('points points="10,20"', (8, 18, 12, 22)),
        ('tag source="manual"', (0, 0, 60, 40)),
    ],
)
def test_read_annotations_each_shape_gives_bounding_box(tmp_path, shape, expected_box):
    write_shapes(tmp_path, f'<{shape} label="pit"/>')
    assert load_objects(tmp_path) == {"a": [("pit", expected_box)], "b": []}


def test_read_annotations_rotated_box_turns_clockwise(tmp_path):
    write_shapes(tmp_path, '<box label="pit" xtl="15" ytl="18" xbr="45" ybr="22" rotation="45"/>')
    mask = load_samples(tmp_path)["a"].read_defect_mask()
    assert mask[28, 38]
    assert not mask[12, 38]


def test_read_annotations_mask_runs_follow_rows_of_its_box(tmp_path):
    write_shapes(
        tmp_path, '<mask label="pit" rle="1, 3, 2" left="7" top="4" width="3" height="2"/>'
    )
    mask = load_samples(tmp_path)["a"].read_defect_mask()
    assert np.argwhere(mask).tolist() == [[4, 8], [4, 9], [5, 7]]


def test_read_annotations_clean_tag_gives_clean_image(tmp_path):
    write_shapes(tmp_path, '<tag label="OK"/>')
    assert load_objects(tmp_path) == {"a": [], "b": []}


@pytest.mark.parametrize(
    ("shape", "expected_cause"),
    [
        ('cuboid xtl1="1"', "<cuboid> is not supported"),
        ('box xtl="1" ytl="1" xbr="5"', "'ybr' is missing"),
        ('mask rle="1, 2" left="0" top="0" width="3" height="2"', "does not cover"),
    ],
)
def test_read_annotations_unusable_shape_excludes_image(tmp_path, shape, expected_cause):
    write_shapes(tmp_path, f'<{shape} label="pit"/>')
    assert list(load_samples(tmp_path)) == ["b"]
    assert expected_cause in load_issue_text(tmp_path)


def test_read_annotations_project_subsets_separate_equal_names(tmp_path):
    save_test_image(tmp_path / "images" / "Train" / "a.png")
    save_test_image(tmp_path / "images" / "Test" / "a.png", 1)
    images = (
        '<image name="a.png" subset="Train"><tag label="pit"/></image>'
        '<image name="a.png" subset="Test"/>'
    )
    write_text_file(tmp_path / "annotations.xml", f"<annotations>{images}</annotations>")
    labels = {sample.split: sample.labels for sample in load_dataset(tmp_path).samples}
    assert labels == {"train": ("pit",), "test": ()}


def test_read_annotations_video_track_labels_frames_until_outside(tmp_path):
    for frame in range(3):
        save_test_image(tmp_path / "images" / f"frame_{frame:06}.PNG", frame)
    corners = 'xtl="1" ytl="2" xbr="9" ybr="8"'
    write_text_file(
        tmp_path / "annotations.xml",
        "<annotations><meta><task><stop_frame>1</stop_frame></task></meta>"
        f'<track label="pit"><box frame="0" outside="0" {corners}/>'
        f'<box frame="1" outside="1" {corners}/></track></annotations>',
    )
    assert load_objects(tmp_path) == {"frame_000000": [("pit", (1, 2, 9, 8))], "frame_000001": []}
