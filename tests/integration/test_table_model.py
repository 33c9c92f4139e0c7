"""`train`, `inspect` and `evaluate` on tables, with the default method."""

import csv
import shutil

import numpy as np
import pytest
from support.common import (
    REAL_DATA,
    make_strip_image,
    needs_real_data,
    read_directory_files,
    read_result_records,
    save_image,
    write_text_file,
)
from support.tables import (
    get_table_model,
    get_training_table,
    make_quick_settings,
    make_rows,
    write_csv,
)

import millsight
from millsight.core.errors import MillsightError
from millsight.imaging.region_properties import REGION_PROPERTY_NAMES

PLATES_DIRECTORY = REAL_DATA / "steel-plates"
IRREGULAR_TABLE = (
    "Night shift\n\nFINISH;extra;noise;size_MM\nMatt;x;0,5;5,2\n\nbright;x;;4,9\n"
    "matt;x;0,1;0,2\nmatt;x;0,1;big\nvelvet;x;0,1;0,2\n;x;;\nmatt;x;0,1;-900\n"
    ";x;0,1;0,2\nTotal;;0,8;15,1\n"
)
PIT_ROW = {"size mm": 5, "noise": 0, "finish": "matt"}


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return get_training_table(tmp_path_factory)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return get_table_model(tmp_path_factory)


@pytest.fixture(scope="module")
def results_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("irregular")
    path = write_text_file(directory / "t.csv", IRREGULAR_TABLE)
    millsight.inspect(path, directory / "out", model=model)
    return directory / "out"


def train_quickly(data, output_directory, **options):
    return millsight.train(data, output_directory, settings=make_quick_settings(), **options)


def test_load_table_bundle_gives_a_table_model(model):
    assert isinstance(model, millsight.TableModel) and isinstance(model, millsight.Model)


def test_train_writes_report_beside_the_bundle(model):
    directory = model.bundle.directory
    page = (directory.parent / f"{directory.name}-report" / "training.html").read_text("utf-8")
    assert "Which measurements matter" in page and "blocks of neighbouring rows" in page
    assert not list(directory.rglob("*.html"))


def test_train_copied_noise_fails_and_keeps_the_earlier_model(model, tmp_path):
    directory = shutil.copytree(model.bundle.directory, tmp_path / "model")
    earlier_files = read_directory_files(directory)
    rng = np.random.default_rng(0)
    table = {name: np.tile(rng.normal(size=150), 2) for name in "abc"}
    table["label"] = np.tile(rng.integers(2, size=150), 2)
    with pytest.raises(MillsightError, match="learnt nothing.*no better than chance"):
        train_quickly(table, directory)
    assert read_directory_files(directory) == earlier_files


def make_coil_table():
    """Each coil has one class and its own measurements, which say nothing about other coils."""
    rng = np.random.default_rng(0)
    coils = np.repeat(np.arange(14), 30)
    table = {name: rng.normal(size=14)[coils] + rng.normal(0, 0.05, 420) for name in "abc"}
    return table | {"coil": coils, "label": coils % 2}


def test_train_model_that_only_recognises_coils_fails(tmp_path):
    table = make_coil_table()
    order = np.random.default_rng(0).permutation(420)
    with pytest.raises(MillsightError, match="learnt nothing"):
        train_quickly({name: cells[order] for name, cells in table.items()}, tmp_path / "model")


def test_train_test_share_holds_out_whole_coils(tmp_path):
    rows = [row | {"coil": f"C{row['id'] // 20}"} for row in make_rows(280)]
    trained = train_quickly(rows, tmp_path / "model", test_share=True)
    metrics = millsight.evaluate(rows, trained)
    assert (metrics["split"], metrics["rows"], metrics["warnings"]) == ("test", 40, [])
    assert trained.bundle.manifest.training["group_column"] == "coil"


def test_inspect_irregular_rows_each_get_their_own_verdict(results_directory):
    records = read_result_records(results_directory)
    assert [(r["row"], r["verdict"], r["label"], r["code"]) for r in records] == [
        (4, "defect", "pit", None),
        (6, "defect", "=<b>dent", None),
        (7, "ok", "OK", None),
        (8, "error", None, "unreadable"),
        (9, "review", None, "out_of_distribution"),
        (10, "review", None, "missing_value"),
        (11, "review", None, "out_of_distribution"),
        (12, "review", None, "missing_value"),
        (13, "error", None, "unreadable"),
    ]
    assert records[3]["reason"] == "row 8: column Size mm: 'big' is not a number"


def test_read_results_table_records_round_trip(results_directory):
    records = [record.to_dict() for record in millsight.read_results(results_directory)]
    assert records == read_result_records(results_directory)


def test_inspect_class_name_is_escaped_in_spreadsheet_and_page(results_directory):
    assert ",'=<b>dent," in (results_directory / "defects.csv").read_text("utf-8")
    page = (results_directory / "report.html").read_text("utf-8")
    assert "=&lt;b&gt;dent" in page and "<b>dent" not in page


def test_inspect_missing_column_fails_before_anything_is_written(model, tmp_path):
    path = write_text_file(tmp_path / "t.csv", "size mm,finish\n1,matt\n")
    with pytest.raises(MillsightError, match="lacks the column noise"):
        millsight.inspect(path, tmp_path / "out", model=model)
    assert not (tmp_path / "out").exists()


def test_inspect_many_chunks_keep_order_and_probabilities(model, tmp_path, monkeypatch):
    monkeypatch.setattr("millsight.tabular.io.reader._CELLS_PER_CHUNK", 500)
    rows = make_rows(30, seed=2)
    expected = [model.inspect(row).probabilities for row in rows]
    records = model.inspect(write_csv(tmp_path / "t.tsv", rows * 50, delimiter="\t"))
    assert [record.row for record in records] == list(range(2, 1502))
    assert [record.probabilities for record in records] == expected * 50


def test_inspect_table_without_header_uses_the_training_layout(model, tmp_path):
    rows = make_rows(30, seed=2)
    content = "".join(",".join(map(str, row.values())) + "\n" for row in rows)
    records = model.inspect(write_text_file(tmp_path / "t.csv", content))
    assert [r.probabilities for r in records] == [r.probabilities for r in model.inspect(rows)]


def test_inspect_high_min_score_sends_defect_to_review(model):
    assert model.inspect(PIT_ROW, min_score=1).verdict == "review"


def test_inspect_low_min_score_makes_clean_row_a_defect(model):
    assert model.inspect(PIT_ROW | {"size mm": 0}, min_score=0).verdict == "defect"


def test_load_harmless_class_gives_ok(model):
    assert millsight.load(model.bundle.directory, harmless=["pit"]).inspect(PIT_ROW).verdict == "ok"


def test_evaluate_training_rows_warns_and_writes_page(model, table_path, tmp_path):
    metrics = millsight.evaluate(table_path, model, out=tmp_path)
    assert "300 of these 300 rows were trained on" in metrics["warnings"][0]
    assert "most confident mistakes" in (tmp_path / "evaluation.html").read_text("utf-8")


def test_evaluate_one_hot_class_unknown_to_the_model_counts_as_wrong(tmp_path):
    targets = np.arange(90) // 30
    noise = np.random.default_rng(0).random((2, 90)) / 2
    table = {"a": targets + noise[0], "b": targets - noise[1]}
    table |= {f"is {index}": targets == index for index in range(3)}
    trained = train_quickly({name: cells[:60] for name, cells in table.items()}, tmp_path / "model")
    metrics = millsight.evaluate(table, trained, split="all")
    assert (metrics["rows"], metrics["accuracy"]) == (90, 0.6667)
    assert metrics["unknown_classes"] == ["is 2"]


def test_compare_different_test_splits_is_refused(table_path, tmp_path):
    models = [
        train_quickly(table_path, tmp_path / str(seed), seed=seed, test_share=True)
        for seed in range(2)
    ]
    with pytest.raises(MillsightError, match="hold out different rows"):
        millsight.compare(table_path, models)


def test_check_table_writes_its_classes_to_the_page(table_path, tmp_path):
    description = millsight.check(table_path, tmp_path)
    assert (description["rows"], list(description["left_out"])) == (300, ["id"])
    assert "OK (clean)" in (tmp_path / "check.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, images, out: millsight.inspect(images, out, model=model), "reads tables"),
        (lambda model, images, out: model.inspect(make_strip_image()), "reads tables"),
        (lambda model, images, out: model.inspect(images / "hole.png"), "this is an image"),
        (lambda model, images, out: millsight.evaluate(images, model), "table of measurements"),
        (lambda model, images, out: millsight.train(images, out, method="boosted"), "table of"),
    ],
)
def test_table_verbs_given_images_say_a_table_is_needed(call, cause, model, tmp_path):
    save_image(make_strip_image(), tmp_path / "images" / "hole.png")
    with pytest.raises(MillsightError, match=cause):
        call(model, tmp_path / "images", tmp_path / "out")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, table, out: millsight.inspect(table, out, model=model), "reads images"),
        (lambda model, table, out: millsight.evaluate(table, model), "reads images"),
        (lambda model, table, out: millsight.train(table, out, method="detector"), "from images"),
        (lambda model, table, out: millsight.train(table, out, denoise=True), "is for images"),
    ],
)
def test_image_verbs_given_a_table_say_so(call, cause, starter, table_path, tmp_path):
    with pytest.raises(MillsightError, match=cause):
        call(starter, table_path, tmp_path / "out")


def test_train_on_relabelled_defects_csv_uses_only_the_measurements(starter, tmp_path):
    for seed in range(30):
        kind = ("hole", "line")[seed % 2]
        pixels, _ = make_strip_image(seed, defect=kind)
        save_image(pixels, tmp_path / "images" / f"{kind}{seed}.png")
    defects_path = tmp_path / "out" / "defects.csv"
    millsight.inspect(
        tmp_path / "images", defects_path.parent, model=starter, measure=True, report=False
    )
    with defects_path.open(encoding="utf-8-sig") as file:
        rows = [
            row | {"label": row["source"].rpartition("/")[2][:4]} for row in csv.DictReader(file)
        ]
    trained = train_quickly(write_csv(tmp_path / "t.csv", rows), tmp_path / "model")
    metadata = trained.bundle.manifest.training
    assert {"area", "contrast"} <= set(trained.columns) <= set(REGION_PROPERTY_NAMES)
    assert metadata["group_column"] == "source" and metadata["validation"]["accuracy"] > 0.8
    assert len(trained.inspect(defects_path)) == len(rows)


@needs_real_data
def test_check_steel_plates_excludes_nothing_with_or_without_header(tmp_path):
    named = millsight.check(PLATES_DIRECTORY / "faults.csv")
    assert (len(named["columns"]), len(named["classes"]), named["left_out"]) == (27, 7, {})
    body = (PLATES_DIRECTORY / "faults.csv").read_text().partition("\n")[2]
    unnamed = millsight.check(write_text_file(tmp_path / "Faults.NNA", body.replace(",", "\t")))
    assert list(unnamed["columns"].values()) == list(named["columns"].values())
    assert list(unnamed["classes"].values()) == list(named["classes"].values())


@needs_real_data
def test_check_openml_steel_plates_finds_the_leaking_columns():
    exclusions = millsight.check(PLATES_DIRECTORY / "openml-1504.csv")["left_out"]
    assert list(exclusions) == [f"V{number}" for number in range(28, 34)]
