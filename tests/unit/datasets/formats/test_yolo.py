import pytest
from support.common import write_text_file
from support.labels import load_objects, load_samples, load_splits, save_test_image


def write_labelled_image(directory, stem, text="0 .5 .5 .5 .5", seed=0):
    save_test_image(directory / "images" / f"{stem}.png", seed)
    write_text_file(directory / "labels" / f"{stem}.txt", text)


def test_read_annotations_bom_decimal_commas_and_tabs_give_boxes(tmp_path):
    write_labelled_image(tmp_path, "a", "\ufeff1 0,5 0,5 0,2 0,5\r\n\r\n0\t0 0 .5 0 .25 .25\r\n")
    write_text_file(tmp_path / "classes.txt", "hole\nline")
    assert load_objects(tmp_path)["a"] == [("line", (24, 10, 36, 30)), ("hole", (0, 0, 30, 10))]


def test_read_annotations_listed_image_without_text_file_is_clean(tmp_path):
    write_labelled_image(tmp_path, "a")
    for seed, stem in enumerate(("background", "unlisted", "test_image"), 1):
        save_test_image(tmp_path / "images" / f"{stem}.png", seed)
    write_text_file(tmp_path / "train.txt", "./images/a.png\n./images/background.png\n")
    write_text_file(tmp_path / "test.txt", "./images/test_image.png\n")
    assert load_objects(tmp_path) == {"a": [("0", (15, 10, 45, 30))], "background": []}


@pytest.mark.parametrize(
    ("yaml_path", "base_directory", "argument"),
    [
        ("data.yaml", "sets/steel", "."),
        ("data.yaml", "D:\\work\\sets\\steel", "data.yaml"),
        ("config/data.yaml", "../sets/steel", "config/data.yaml"),
        ("config/data.yaml", "{root}/sets/steel", "config"),
        ("sets/steel/data.yaml", "/home/other/steel", "sets/steel"),
    ],
)
def test_load_dataset_data_yaml_path_locates_splits(tmp_path, yaml_path, base_directory, argument):
    write_labelled_image(tmp_path / "sets" / "steel" / "x", "a")
    write_labelled_image(tmp_path / "sets" / "steel" / "y", "b", seed=1)
    text = f"path: {base_directory.format(root=tmp_path)}\ntrain: x/images\nval: y/images\n"
    write_text_file(tmp_path / yaml_path, f"{text}names: [pit]")
    samples = load_samples(tmp_path / argument)
    assert [(s.split, s.labels) for s in samples.values()] == [
        ("train", ("pit",)),
        ("val", ("pit",)),
    ]


def test_load_dataset_data_yaml_with_foreign_paths_gives_splits(tmp_path):
    write_labelled_image(tmp_path / "x", "a")
    write_labelled_image(tmp_path / "y", "b", seed=1)
    write_text_file(tmp_path / "data.yaml", "train: ../x/images\nval: D:\\y\\images\nnames: [pit]")
    assert load_splits(tmp_path / "data.yaml") == {"a": "train", "b": "val"}


def test_read_annotations_data_yaml_above_root_names_classes_as_text(tmp_path):
    write_labelled_image(tmp_path / "x", "a")
    write_text_file(tmp_path / "data.yaml", "names: {0: no}")
    assert load_samples(tmp_path / "x")["a"].labels == ("no",)


def test_read_annotations_same_stem_in_other_directory_stays_unlabelled(tmp_path):
    write_labelled_image(tmp_path / "monday", "1")
    write_text_file(tmp_path / "monday" / "labels" / "2.txt", "0 .5 .5 .1 .1")
    for stem in "12":
        save_test_image(tmp_path / "tuesday" / "images" / f"{stem}.png", 9)
    assert [sample.path.parts[-3] for sample in load_samples(tmp_path).values()] == ["monday"]
