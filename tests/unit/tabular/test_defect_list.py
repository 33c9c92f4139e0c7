import pytest
import xlsxwriter

from millsight.core.errors import DataError
from millsight.tabular.defect_list import read_defect_list

EXPECTED = [
    ("pit", (12500, 12510), (198, 202), 10, "top"),
    ("scratch", (40000, 40000), None, None, None),
]


def read_list(tmp_path, text, encoding="utf-8"):
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    return read_defect_list(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        "class,along,across,length,width,face\npit,12.5,200,10,4,top\nscratch,40,,,,\n",
        "Inspection of 3 March\n\n"
        "Defect type;Position [m];From edge (cm);Length in mm;WIDTH_MM;Side\n"
        "pit;12,5;20;10;4;Upper\n\nscratch;40;-;;;\nTotal;2;;;;\n",
        "label\tstart_mm\tend_mm\tacross_from\tacross_to\tface\npit\t12500\t12510\t198\t202\tT\n"
        "scratch\t40000\t\t\t\t\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_defect_list_any_layout_gives_same_defects(tmp_path, text, encoding):
    assert [defect[1:] for defect in read_list(tmp_path, text, encoding)[None]] == EXPECTED


def test_read_defect_list_workbook_with_merged_coil_cells_groups_by_coil(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "list.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        rows = [["Coil no.", "Class", "Along"], [4711, 3, 1.5], [None, 4, 2], [4712, "none"]]
        for index, row in enumerate(rows):
            sheet.write_row(index + 2, 1, row)
    listed = read_defect_list(tmp_path / "list.xlsx")
    labels = {coil: [defect.label for defect in defects] for coil, defects in listed.items()}
    assert labels == {"4711": ["3", "4"], "4712": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,metres\npit,1\n", "needs a column with one of the headers: along"),
        (
            "class,along\npit,1\npit,near the tail\n",
            "row 3: along: 'near the tail' is not a number",
        ),
        ("class,along\npit,1\npit,\n", "row 3: a defect needs a class and a position"),
        ("class,along,face\npit,1,left\n", "row 2: the face must be top or bottom"),
        ("class,along m,along ft\npit,1,3\n", "both along m and along ft"),
    ],
)
def test_read_defect_list_invalid_content_names_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_list(tmp_path, text)
