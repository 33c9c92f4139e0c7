import math
import zipfile

import numpy as np
import pytest
import xlsxwriter
from support.common import write_text_file

from millsight.core.errors import DataError
from millsight.tabular.dataset import load_tabular_dataset
from millsight.tabular.io.reader import open_table

HEADER = ["width", "depth", "grade", "label"]
ROWS = [[1.5, 1200, "A", "pit"], [0.25, -3, "B", "dent"], [1.234, "", "A", "pit"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def read_chunk(table):
    reader = open_table(table)
    (chunk,) = reader.read_chunks(range(len(reader.header)))
    return chunk


def read_rows(table):
    """Return the header and the parsed rows, with "" for an empty cell."""
    columns = []
    for values in read_chunk(table).columns:
        cells = np.array(
            ["" if math.isnan(number) else number for number in values.numbers], object
        )
        if values.texts is not None:
            cells[values.is_text] = values.texts[values.is_text]
        columns.append(cells)
    return [open_table(table).header, *np.transpose(columns).tolist()]


def format_table(delimiter=",", separator=".", rows=(HEADER, *ROWS), line_end="\n"):
    lines = (delimiter.join(str(cell).replace(".", separator) for cell in row) for row in rows)
    return "".join(line + line_end for line in lines)


def write_workbook(path):
    """Write a cover sheet, and a data sheet with a title and merged cells."""
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Cover").write(0, 0, "Faults")
        sheet = workbook.add_worksheet("Data")
        sheet.write(1, 1, "Line 3")
        for index, row in enumerate([HEADER, ROWS[1], ROWS[0][:2], ROWS[2][:2]], 3):
            sheet.write_row(index, 1, row)
        sheet.merge_range(5, 3, 6, 3, "A")
        sheet.merge_range(5, 4, 6, 4, "pit")
    return path


@pytest.mark.parametrize(
    "content",
    [
        format_table(),
        format_table(";", ","),
        format_table("\t", ",", line_end="\r\n"),
        format_table("|", line_end="\r"),
        format_table(", "),
        format_table(line_end=",,\n"),
        "\ufeff" + format_table(";"),
        "sep=;\n" + format_table(";", ","),
        "Line 3, night shift\n\n" + format_table(),
        "Export;;;\nCoil;4711;;\n;;;\n" + format_table(";", ","),
        "Report,of,line,three\n" + format_table(),
        format_table(line_end="\n\n,,,\n"),
        format_table(rows=(HEADER, ROWS[0], HEADER, *ROWS[1:])),
        format_table(";", ",").replace("1200", "1.200"),
        format_table(";", ",").replace("1200", "1 200").replace("-", "\u2212"),
        format_table().replace("1200", '"1,200"').replace("0.25", "25%").replace(",,", ",N/A,"),
        format_table().replace("-3", "(3)"),
        format_table().replace("-3", "3-"),
        format_table(rows=[HEADER]) + '"1,5",1200,A,pit\n"0,25",-3,B,dent\n"1,234",,A,pit\n',
    ],
    ids=lambda _: "",
)
def test_open_table_any_dialect_gives_same_rows(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode())
    assert read_rows(tmp_path / "t.csv") == [HEADER, *ROWS]


def test_open_table_workbook_skips_cover_and_title_and_fills_merged_cells(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx")
    assert read_rows(path) == [HEADER, ROWS[1], ROWS[0], ROWS[2]]
    assert read_chunk(path).row_numbers.tolist() == [5, 6, 7]
    assert "not Cover" in open_table(path).notes[0]


def test_open_table_without_header_numbers_the_columns(tmp_path):
    path = write_text_file(tmp_path / "t.csv", format_table(rows=ROWS))
    assert read_rows(path) == [["column 1", "column 2", "column 3", "column 4"], *ROWS]


@pytest.mark.parametrize(
    "table", [RECORDS, {name: [record[name] for record in RECORDS] for name in HEADER}]
)
def test_open_table_in_memory_gives_same_rows(table):
    assert read_rows(table) == [HEADER, *ROWS]


def test_open_table_unequal_columns_names_both_lengths():
    with pytest.raises(DataError, match="a has 2 cells, and b has 1"):
        open_table({"a": [1, 2], "b": [1]})


def test_read_chunks_record_lacking_keys_is_row_error():
    assert read_chunk([RECORDS[0], {"WIDTH": 1}]).errors == {1: "it lacks depth, grade, label"}


def test_read_chunks_row_of_wrong_length_is_error_with_its_number(tmp_path):
    content = "Title\n" + format_table(rows=(HEADER, *ROWS * 3)) + "\n1,5,2,A,pit\n7,A,pit\n"
    chunk = read_chunk(write_text_file(tmp_path / "t.csv", content))
    assert chunk.row_numbers[list(chunk.errors)].tolist() == [13, 14]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"", "no rows"),
        ("t.csv", b"a,b,label\n", "no rows"),
        ("t.csv", format_table().encode("utf-16-le"), "not UTF-8"),
        ("t.csv", format_table().replace("dent", "Löcher").encode("cp1252"), "not UTF-8"),
        ("t.csv", format_table().replace("dent", '"dent').encode(), "row 3 has a stray quote"),
        ("t.csv", b"a;label\n1.234;x\n2.345;y\n", "row 2: column a: '1.234' may have decimals"),
        ("t.csv", b"a,A,label\n1,2,x\n", "more than one column is called a"),
        ("t.csv", b"a,b\n1.5,2\n2.5,3\n", "use --label"),
        ("t.csv", b"1" * 2**21, "past the limit"),
        ("t.xlsx", b"PK no workbook", "not a readable workbook"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_load_tabular_dataset_bad_file_names_file_and_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        load_tabular_dataset([tmp_path / name])


def test_open_table_workbook_of_unknown_zip_version_is_a_data_error(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx")
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + 6] = 149
    path.write_bytes(content)
    with pytest.raises(DataError, match="not a readable workbook"):
        open_table(path)


def mutate_bytes(content, rng):
    """Replace a few short ranges of `content` by delimiters, other ranges or random bytes."""
    for _ in range(rng.integers(1, 5)):
        start, source = rng.integers(len(content) + 1, size=2)
        replacements = [b"", b",", b";", b'"', b"\n", b"-", content[source:][:30], rng.bytes(1)]
        replacement = replacements[rng.integers(len(replacements))]
        content = content[:start] + replacement + content[start + rng.integers(12) :]
    return content


def is_loaded(path):
    """Return whether `path` gives rows. Otherwise it must give a `DataError` that names it."""
    try:
        return load_tabular_dataset([path]).row_count > 0
    except DataError as error:
        assert path.name in str(error)
        return False


def test_load_tabular_dataset_mutated_text_gives_rows_or_data_error(tmp_path):
    original = format_table(rows=(HEADER, *ROWS * 2)).encode()
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(100):
        (tmp_path / "t.csv").write_bytes(mutate_bytes(original, rng))
        outcomes.add(is_loaded(tmp_path / "t.csv"))
    assert outcomes == {True, False}


def test_load_tabular_dataset_mutated_workbook_gives_rows_or_data_error(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng = np.random.default_rng(0)
    outcomes = set()
    for name in ["xl/worksheets/sheet2.xml", "xl/sharedStrings.xml", "xl/workbook.xml", None] * 25:
        with zipfile.ZipFile(path, "w") as archive:
            for key, content in members.items():
                archive.writestr(key, mutate_bytes(content, rng) if key == name else content)
        if name is None:
            path.write_bytes(mutate_bytes(path.read_bytes(), rng))
        outcomes.add(is_loaded(path))
    assert outcomes == {True, False}
