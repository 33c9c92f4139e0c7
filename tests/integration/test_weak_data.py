"""The weaknesses of labelled images that `check` and `train` report."""

from support.common import make_strip_image, save_image, write_yolo

import millsight
from millsight.api.train_data import load_training_data
from millsight.api.train_options import TrainOptions


def write_defective_images(root, label, first_seed):
    images = {}
    for seed in range(first_seed, first_seed + 6):
        pixels, box = make_strip_image(seed, 96, 96, "hole")
        images[f"p{seed}"] = pixels, [(label, box)]
    write_yolo(root, images)
    return root


def test_check_few_defects_and_no_clean_images_are_weak_data(tmp_path):
    problems = millsight.check(write_defective_images(tmp_path, "hole", 0))["problems"]
    messages = [problem["message"] for problem in problems if problem["kind"] == "weak data"]
    assert [message[:17] for message in messages] == ["no image is clean", "the class hole ha"]


def test_load_training_data_sources_that_complement_each_other_are_not_weak(tmp_path):
    for seed in range(100, 120):
        save_image(make_strip_image(seed, 96, 96), tmp_path / "clean" / "good" / f"{seed}.png")
    sources = [
        write_defective_images(tmp_path / "first", "hole", 0),
        write_defective_images(tmp_path / "second", "Hole", 6),
        tmp_path / "clean",
    ]
    data = load_training_data(sources, TrainOptions(), millsight.Progress())
    assert data.class_names == ["hole"]
    assert [issue.message for issue in data.issues if issue.kind == "weak data"] == []
