import pytest
from support.common import (
    make_simulated_dataset,
    make_strip_image,
    write_yolo,
)

import millsight
from millsight.core.errors import MillsightError
from millsight.core.progress import Progress
from millsight.evaluation.learning_check import explain_failure_to_learn
from millsight.methods.detector.settings import DetectorSettings
from millsight.training.job import ImageMethod, TrainingResult


class MessageLog(Progress):
    def __init__(self):
        self.text = ""

    def say(self, text):
        self.text += f"{text}\n"


@pytest.fixture
def train_as_starter(tmp_path, starter, monkeypatch):
    """Run `train` with the real learning check, on a method that hands back the starter."""
    check = "millsight.api.save_bundle.explain_failure_to_learn"
    monkeypatch.setattr(check, explain_failure_to_learn)
    write_yolo(tmp_path / "data" / "train", make_simulated_dataset(6))
    lines = {
        f"line{seed}": (pixels, [("line", box)])
        for seed, (pixels, box) in enumerate(
            make_strip_image(seed, defect="line") for seed in range(6)
        )
    }
    clean_images = {f"clean{seed}": (make_strip_image(seed), []) for seed in range(6)}
    dark_images = {f"dark{seed}": (make_strip_image(seed) // 60, []) for seed in range(3)}
    write_yolo(tmp_path / "data" / "val", lines | clean_images | dark_images)

    def train(threshold, **options):
        classes = [entry.model_copy(update={"threshold": threshold}) for entry in starter.classes]
        manifest = starter.bundle.manifest.model_copy(update={"classes": classes})
        method = ImageMethod(
            DetectorSettings,
            lambda job: TrainingResult(manifest, starter.bundle.parts, job.val),
        )
        monkeypatch.setattr("millsight.api.image_training.load_method", lambda _: method)
        log = MessageLog()
        options |= {"method": "detector", "progress": log}
        model = millsight.train(tmp_path / "data", tmp_path / "m", **options)
        return model, log.text

    return train


def test_train_reviews_exceed_rate_raises_thresholds_and_says_why(train_as_starter):
    model, messages = train_as_starter(threshold=0.001)
    assert model.bundle.manifest.training["validation"]["false_alarm_share"] == 0.3333
    assert "2 % cannot be met: 3 of 9" in messages
    assert "3 in review (" in messages


def test_train_every_defect_missed_fails_and_keeps_earlier_model(train_as_starter, tmp_path):
    model, _ = train_as_starter(threshold=0.3)
    with pytest.raises(MillsightError, match="learnt nothing"):
        train_as_starter(threshold=1)
    assert millsight.load(tmp_path / "m").id == model.id


def test_train_retained_parent_is_not_rejected_on_few_images(train_as_starter, monkeypatch):
    monkeypatch.setattr("millsight.api.save_bundle.explain_failure_to_learn", lambda *_: "chance")
    model, _ = train_as_starter(threshold=0.3, start_from="starter")
    assert model.bundle.manifest.training["retained_parent"]


def test_train_report_with_images_lies_outside_bundle(train_as_starter, tmp_path):
    train_as_starter(threshold=0.3)
    assert not list((tmp_path / "m").rglob("*.html"))
    page = (tmp_path / "m-report" / "training.html").read_text("utf-8")
    assert "Recall against false alarms" in page
