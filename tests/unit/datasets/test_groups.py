from collections import defaultdict

import cv2
import numpy as np
import pytest
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    save_image,
    write_text_file,
    write_yolo,
)
from support.labels import load_samples

from millsight.datasets.loader import load_dataset
from millsight.datasets.splits import split_samples

IMAGES = make_simulated_dataset(9)


def test_assign_groups_lossless_copy_in_other_format_shares_group(tmp_path):
    for stem in ("p2", "p5"):
        save_image(IMAGES[stem][0], tmp_path / "good" / f"{stem}.png")
    save_image(np.dstack([IMAGES["p2"][0]] * 3), tmp_path / "good" / "again.bmp")
    samples = load_samples(tmp_path)
    assert samples["again"].group == samples["p2"].group != samples["p5"].group


def test_assign_groups_ties_across_splits_are_reported_and_not_trained_on(tmp_path):
    write_yolo(tmp_path / "train", IMAGES)
    flipped = np.fliplr(IMAGES["p2"][0]), []
    write_yolo(
        tmp_path / "test", {"x": IMAGES["p0"], "y": (make_strip_image(77), []), "z": flipped}
    )
    write_text_file(tmp_path / "groups.csv", "image,group\ntrain/images/p1.png,a\ny.png,a")
    dataset = load_dataset(tmp_path)
    leaks = {issue.path.stem: issue.message for issue in dataset.problems if issue.kind == "leak"}
    assert leaks.keys() == {"p0", "p1", "p2"}
    assert "the same image as" in leaks["p0"]
    assert "in one group with" in leaks["p1"]
    assert "a near-duplicate of" in leaks["p2"]
    assert leaks.keys().isdisjoint(sample.path.stem for sample in split_samples(dataset.samples, 0))


@pytest.mark.parametrize("name", ["kos{0:02}_Part{1}", "kos{0:02}/Part{1}", "{2:04}"])
def test_split_samples_parts_without_groups_file_stay_on_one_side(tmp_path, name):
    part_by_path = {}
    for part in range(16):
        images = np.split(cv2.resize(make_strip_image(part, 64, 96), None, fx=1, fy=8), 8)
        for index, pixels in enumerate(images):
            path = tmp_path / "good" / f"{name.format(part, index, 8 * part + index)}.png"
            save_image(pixels, path)
            part_by_path[path] = part
    samples = split_samples(load_dataset(tmp_path).samples, seed=0)
    splits = defaultdict(set)
    for entry in samples:
        splits[part_by_path[entry.path]].add(entry.split)
    assert {"val"} in splits.values()
    assert sum(len(part_splits) > 1 for part_splits in splits.values()) <= (name == "{2:04}")


def test_load_dataset_independent_images_named_by_class_stay_ungrouped(tmp_path):
    for seed in range(120):
        label = ("good", "pit", "scale", "dent")[max(0, seed // 20 - 2)]
        save_image(make_strip_image(seed, 40, 40), tmp_path / label / f"{label}_{seed}.png")
    assert len({entry.group for entry in load_dataset(tmp_path).samples}) == 120
