"""Simulated tables of measurements, and models trained on them."""

import csv

import numpy as np

import millsight
from millsight.methods.registry import METHODS, load_method

TABLE_METHODS = [name for name, task in METHODS.items() if task == "table"]
MEASUREMENT_ROW_COUNT = 400
_QUICK_SETTINGS = {"rounds": 40, "epochs": 12, "c": 2, "folds": 2, "repeats": 1}


def make_rows(count, seed=0):
    """Size separates OK from a defect, the finish decides which defect, and noise is useless."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        is_defect = rng.random() < 0.6
        finish = str(rng.choice(["matt", "bright"]))
        rows.append(
            {
                "id": index,
                "Size mm": round(5 * is_defect + rng.normal(), 4),
                "noise": round(rng.normal(), 4) if rng.random() < 0.9 else "",
                "finish": finish,
                "label": {"matt": "pit", "bright": "=<b>dent"}[finish] if is_defect else "OK",
            }
        )
    return rows


def make_measurements():
    """Return columns of which m0 and m1 are informative, the sorted classes, and the generator."""
    rng = np.random.default_rng(0)
    targets = np.sort(rng.integers(4, size=MEASUREMENT_ROW_COUNT))
    columns = {
        f"m{index}": (rng.normal(size=len(targets)) + targets * (index < 2)).round(4)
        for index in range(4)
    }
    columns["shift"] = rng.choice(["early", "late"], len(targets))
    columns["thickness"] = rng.choice([40, 60, 80], len(targets))
    return columns, targets, rng


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_quick_settings(method="boosted", **overrides):
    fields = load_method(method).settings_class.model_fields
    return {name: value for name, value in _QUICK_SETTINGS.items() if name in fields} | overrides


def get_training_table(tmp_path_factory):
    """Return the path of 300 rows, sorted by class."""
    path = tmp_path_factory.getbasetemp() / "faults.csv"
    if not path.exists():
        write_csv(path, sorted(make_rows(300), key=lambda row: row["label"]))
    return path


def get_table_model(tmp_path_factory, method="boosted"):
    """Return a model of `get_training_table`, trained once in each process."""
    directory = tmp_path_factory.getbasetemp() / "table-models" / method
    if not (directory / "manifest.json").exists():
        table_path = get_training_table(tmp_path_factory)
        millsight.train(table_path, directory, method=method, settings=make_quick_settings(method))
    return millsight.load(directory)
