import pytest
from support.common import write_text_file
from support.labels import load_issue_text, load_objects, save_test_image

from millsight.core.errors import DataError


def write_table(root, text):
    save_test_image(root / "a.png")
    save_test_image(root / "good" / "b.png", 1)
    write_text_file(root / "labels.csv", text)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,60,40,pit,6,4,30,20",
        '"image","xmin","ymin","xmax","ymax","label"\n"a.png",6,4,30,20,"pit"',
        "\ufeffLine 2\n\nFile Name;X1;Y1;X2;Y2;Class Name\r\n;;;;;\r\na;6,0;4,0;30,0;20,0;pit",
        "image_id\tx\ty\twidth\theight\tlabel\na.png\t6\t4\t24\t16\tpit",
        "path,x_min,y_min,x_max,y_max,category\nC:\\x\\a.png,0.1,0.1,0.5,0.5,pit",
        "data/a.png,6,4,30,20,pit",
    ],
)
def test_read_annotations_any_dialect_gives_same_box(tmp_path, text):
    write_table(tmp_path, text)
    assert load_objects(tmp_path) == {"a": [("pit", (6, 4, 30, 20))], "b": []}


@pytest.mark.parametrize(
    ("row", "expected_cause"),
    [
        ("a.png,pit,,,,", "line 3 has the class pit, but no box"),
        ("a.png,pit,1,2,x,9", "line 3: 'x' is not a number"),
        ('a.png,"pit,1,2,8,9', "line 3 has a stray quote"),
        (",pit,1,2,8,9", "line 3 names no image"),
        ("a.png,pit,1,5,2,5,8,5,9,5", "line 3 has 10 cells"),
    ],
)
def test_read_annotations_broken_row_excludes_image(tmp_path, row, expected_cause):
    write_table(tmp_path, f"file,class,xmin,ymin,xmax,ymax\na.png,pit,1,1,5,5\n{row}")
    assert load_objects(tmp_path) == {"b": []}
    assert expected_cause in load_issue_text(tmp_path)


def test_detect_format_defects_csv_of_inspect_is_not_labels(tmp_path):
    save_test_image(tmp_path / "a.png")
    write_text_file(tmp_path / "defects.csv", "source,label,x0,y0,x1,y1\na.png,pit,1,1,5,5")
    with pytest.raises(DataError, match="not read as labels"):
        load_objects(tmp_path)
