import csv

from millsight.core.records import Defect, Inspection
from millsight.report.results import read_results, write_results


def write_records(directory, *records):
    return write_results(records, directory / "results.jsonl", directory / "defects.csv")


def test_write_results_name_with_invalid_unicode_reads_back_equal(tmp_path):
    records = [Inspection(name, "m", "ok", 8, 8, 0.1) for name in ("ä.png", "a\udcff.png")]
    write_records(tmp_path, *records)
    assert list(read_results(tmp_path)) == records


def test_write_results_formula_as_name_is_escaped_and_counted(tmp_path):
    defect = Defect(1, "=1+1", 0.9, (0, 0, 4, 4))
    summary = write_records(tmp_path, Inspection("@a.png", "m", "defect", defects=(defect,)))
    (row,) = csv.DictReader((tmp_path / "defects.csv").read_text("utf-8-sig").splitlines())
    assert (row["source"], row["label"]) == ("'@a.png", "'=1+1")
    assert summary.defects == {"=1+1": 1}
