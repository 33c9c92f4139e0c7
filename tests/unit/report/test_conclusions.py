from millsight.report.conclusions import summarize_metrics
from millsight.report.formatting import build_verdict_table

METRICS = {
    "task": "detection",
    "defective_pictures": {"defect": 0, "review": 331, "ok": 84},
    "clean_pictures": {"defect": 0, "review": 0, "ok": 0},
    "missed_share": 0.2024,
    "classes": {
        "pit": {"recall": 0.5, "boxes": 40},
        "dent": {"recall": 0.25, "boxes": 20},
        "hole": {"recall": 0.0, "boxes": 2},
        "rust": {"recall": None, "boxes": 0},
    },
    "recall_by_size": [],
}


def test_summarize_metrics_reviews_do_not_count_as_found():
    assert summarize_metrics(METRICS)[0] == (
        "It finds a defect in 0 of 415 (0.0%) defective images. "
        "Of the others, it passes 84 as ok and sends 331 to review."
    )


def test_summarize_metrics_rare_class_is_not_called_weakest():
    text = " ".join(summarize_metrics(METRICS))
    assert "weakest on the class dent: it locates and names 5 of 20" in text
    assert "too few examples to rely on: hole (2)." in text


def test_summarize_metrics_absent_data_is_named_as_not_measured():
    text = " ".join(summarize_metrics(METRICS))
    assert "Not measured: false alarms." in text
    assert "no example: rust." in text


def test_build_verdict_table_nothing_found_shows_zero_found():
    assert build_verdict_table(METRICS).rows == [
        ["defective", "0", "331", "84", "0.0% found, 20.2% passed as ok"]
    ]
