from support.common import make_simulated_dataset, write_text_file, write_voc
from support.labels import load_objects, load_splits, save_test_image


def test_load_dataset_image_sets_give_splits(tmp_path):
    write_voc(tmp_path, make_simulated_dataset(3))
    for name, stems in {"train": "p0", "val": "p1", "trainval": "p0\np1", "test": "p2"}.items():
        write_text_file(tmp_path / "ImageSets" / "Main" / f"{name}.txt", stems)
    assert load_splits(tmp_path) == {"p0": "train", "p1": "val", "p2": "test"}


def test_read_annotations_rotation_attribute_turns_box(tmp_path):
    save_test_image(tmp_path / "a.png")
    write_text_file(
        tmp_path / "a.xml",
        "<annotation><object><name>pit</name>"
        "<bndbox><xmin>21</xmin><ymin>19</ymin><xmax>40</xmax><ymax>22</ymax></bndbox>"
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
        "</object></annotation>",
    )
    assert load_objects(tmp_path) == {"a": [("pit", (28, 10, 32, 30))]}
