from dataclasses import replace

import numpy as np
import pytest
from support.common import make_simulated_dataset, make_strip_image, write_mvtec, write_yolo
from support.training import (
    FakeClock,
    InterruptingProgress,
    make_marked_image,
    skip_quantization,  # noqa: F401
)

import millsight
from millsight.core.errors import DataError, MillsightError
from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.registry import load_method
from millsight.nn.backbone import MOBILENET_V4_SMALL
from millsight.runtime.bundle import WEIGHTS_PART

pytestmark = pytest.mark.usefixtures("skip_quantization")


@pytest.mark.slow
def test_train_from_grey_starter_learns_colour_classes(tmp_path):
    def make_stained_image(seed, tint):
        grey, (x0, y0, x1, y1) = make_strip_image(seed, 96, 96, "hole")
        rgb = np.dstack([grey] * 3)
        rgb[y0:y1, x0:x1] = tint
        return rgb, (x0, y0, x1, y1)

    tints = {"rust": (130, 40, 40), "water": (40, 63, 160)}  # Equally bright in grey.
    images = {}
    for seed, name in enumerate([*tints] * 20):
        rgb, box = make_stained_image(seed, tints[name])
        images[str(seed)] = rgb, [(name, box)]
    write_yolo(tmp_path / "data", images)
    options = {"backbone_weights": "starter", "epochs": 40, "harmless": ["Water"]}
    model = millsight.train(tmp_path / "data", tmp_path / "model", **options)
    rust, water = (model.inspect(make_stained_image(99, tint)[0]) for tint in tints.values())
    assert (rust.verdict, rust.label) == ("defect", "rust")
    assert (water.verdict, water.defects[0].label) == ("ok", "water")


@pytest.mark.slow
def test_train_thin_crack_in_large_frame_is_found_as_one_defect(tmp_path, monkeypatch):
    # Smaller batches give the same number of steps in half the epochs.
    monkeypatch.setattr("millsight.training.data.detection_sampler._BATCH_PIXELS", 7 * 160 * 160)

    def make_cracked_frame(seed):
        frame, x = make_strip_image(seed, 2400, 800), 60 + 67 * seed
        frame[200:2200, x] //= 2
        return frame, [("crack", (x - 5, 200, x + 6, 2200))]

    write_yolo(tmp_path / "data", {str(seed): make_cracked_frame(seed) for seed in range(8)})
    model = millsight.train(
        tmp_path / "data", tmp_path / "model", backbone_weights="starter", epochs=20
    )
    frame, ((_, box),) = make_cracked_frame(9)
    (defect,) = model.inspect(frame).defects
    assert np.allclose(defect.box, box, atol=40)


def test_train_interrupted_keeps_previous_model_and_resumes(tiny_set, tmp_path):
    previous_id = millsight.train(
        tiny_set, tmp_path / "model", backbone_weights="starter", epochs=0.5
    ).id
    options = {"backbone_weights": "starter", "epochs": 2, "seed": 1}
    with pytest.raises(KeyboardInterrupt):
        millsight.train(tiny_set, tmp_path / "model", progress=InterruptingProgress(0), **options)
    assert millsight.load(tmp_path / "model").id == previous_id

    progress = InterruptingProgress()
    model = millsight.train(tiny_set, tmp_path / "model", progress=progress, **options)
    metadata = model.bundle.manifest.training
    assert progress.step_count == metadata["steps"] - 1
    assert len(metadata["losses"]) == metadata["steps"]
    assert len(list((tmp_path / "model").rglob("*.onnx"))) == 1
    assert not list(tmp_path.rglob("checkpoints"))


def test_train_same_seed_repeats_weights(tiny_set, tmp_path):
    first, second = (
        millsight.train(tiny_set, tmp_path / name, backbone_weights="starter", epochs=1, seed=3)
        for name in "ab"
    )
    assert first.bundle.parts[WEIGHTS_PART] == second.bundle.parts[WEIGHTS_PART]


def test_train_minutes_bounds_total_time(tiny_set, tmp_path, monkeypatch):
    clock = FakeClock()

    # Only steps take time on this clock: 20 s each.
    compute_loss = DetectorNetwork.compute_loss

    def compute_timed_loss(*arguments):
        clock.seconds += 20
        return compute_loss(*arguments)

    monkeypatch.setattr(DetectorNetwork, "compute_loss", compute_timed_loss)
    method = load_method("detector")
    fit = method.fit
    monkeypatch.setattr(
        "millsight.methods.detector.method.METHOD",
        replace(method, fit=lambda job: fit(replace(job, clock=clock, start_time=0))),
    )
    model = millsight.train(tiny_set, tmp_path, backbone_weights="starter", minutes=2)
    # The 120 s, less about 35 s reserved for export, end in the fifth step.
    assert model.bundle.manifest.training["steps"] == 5
    assert clock() <= 120


def test_train_detector_dark_clean_validation_images_widen_quality_limits(tmp_path):
    def make_speckled_image(seed):
        pixels = make_strip_image(seed, 96, 96)
        pixels[np.random.default_rng(seed).random(pixels.shape) < 0.3] = 0
        return pixels, []

    write_yolo(tmp_path / "data" / "train", make_simulated_dataset(24))
    dark_images = {f"dark{seed}": make_speckled_image(seed) for seed in range(500, 512)}
    write_yolo(tmp_path / "data" / "val", make_simulated_dataset(6, seed=1) | dark_images)
    model = millsight.train(
        tmp_path / "data", tmp_path / "model", backbone_weights="starter", epochs=1
    )
    # Training tiles alone, which have no dark pixels, would give 0.2.
    assert model.bundle.manifest.quality_limits.dark_fraction[0] > 0.3


def test_train_split_without_defects_suggests_resplit(tmp_path):
    write_mvtec(tmp_path / "data", make_simulated_dataset(9))
    with pytest.raises(DataError, match="--resplit"):
        millsight.train(tmp_path / "data", tmp_path / "model", method="detector")


def test_train_12_bit_images_stores_bit_depth(tmp_path):
    images = make_simulated_dataset(30)
    write_yolo(
        tmp_path / "data", {k: (p.astype(np.uint16) * 16 + 1, o) for k, (p, o) in images.items()}
    )
    options = {"method": "segmenter", "epochs": 1, "settings": {"preset": "fast"}}
    model = millsight.train(tmp_path / "data", tmp_path / "model", **options)
    assert model.bundle.manifest.preprocessing.bits == 12
    assert "too dark" in model.inspect(make_strip_image(2).astype(np.uint16) + 1).reason


def test_train_another_method_borrows_starter_backbone(tiny_set, tmp_path):
    options = {"start_from": "starter", "epochs": 8}
    model = millsight.train(tiny_set, tmp_path, method="classifier", **options)
    assert model.bundle.manifest.training["validation"]["accuracy"] > 0.8


def test_train_another_method_with_other_backbone_raises(tiny_set, tmp_path):
    with pytest.raises(MillsightError, match="its backbone is not"):
        millsight.train(tiny_set, tmp_path, method="yolov10", start_from="starter")


@pytest.mark.parametrize("harmless", [[], ["marking"]])
def test_train_class_named_marking_is_harmless_only_on_request(harmless, weights_file, tmp_path):
    images = {}
    for seed in range(12):
        pixels, ((_, box),) = make_marked_image(seed, "hole")
        images[str(seed)] = pixels, [(["marking", "pit"][seed % 2], box)]
    images |= {str(seed): make_marked_image(seed, None) for seed in range(12, 18)}
    write_yolo(tmp_path / "data", images)
    options = {
        "settings": {"backbone": MOBILENET_V4_SMALL, "size": 64},
        "backbone_weights": weights_file,
    }
    model = millsight.train(
        tmp_path / "data",
        tmp_path / "model",
        method="fuzzy-resnet",
        epochs=1,
        harmless=harmless,
        **options,
    )
    assert [entry.name for entry in model.classes if entry.harmless] == harmless
