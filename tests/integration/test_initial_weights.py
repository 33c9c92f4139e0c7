"""Which weights a training starts from, and what it inherits with them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from support.common import make_simulated_dataset, write_yolo

import millsight
from millsight.datasets.loader import load_dataset
from millsight.methods.detector.method import METHOD
from millsight.runtime.bundle import STARTER_BACKBONE_DIRECTORY


@pytest.fixture
def build_job(tmp_path, monkeypatch):
    """Return the job that `train` gives the detector, without training it."""
    fit = mock.Mock(return_value=None)
    monkeypatch.setattr(
        "millsight.api.image_training.load_method", lambda _: replace(METHOD, fit=fit)
    )

    def build(data, **options):
        millsight.train(data, tmp_path / "model", method="detector", **options)
        return fit.call_args.args[0]

    return build


def test_train_grey_detector_starts_from_starter_without_its_classes(build_job, tiny_set):
    job = build_job(tiny_set)
    assert job.weights_bundle.directory == STARTER_BACKBONE_DIRECTORY
    assert sorted(job.class_names) == sorted(load_dataset(tiny_set).classes)
    assert job.inherited_epochs == 0


@pytest.mark.parametrize(
    "options", [{"backbone_weights": "imagenet"}, {"settings": {"backbone": "resnet18"}}]
)
def test_train_other_weights_or_backbone_start_from_imagenet(build_job, tiny_set, options):
    assert build_job(tiny_set, **options).pretrained is True


def test_train_colour_images_start_from_imagenet(build_job, tmp_path):
    images = {
        name: (np.dstack([pixels, pixels // 2, pixels // 3]), objects)
        for name, (pixels, objects) in make_simulated_dataset(20).items()
    }
    write_yolo(tmp_path / "data", images)
    assert build_job(tmp_path / "data").pretrained is True


def test_train_on_the_parents_images_inherits_its_epochs(build_job, tiny_set, starter, monkeypatch):
    digests = {"train": {sample.digest for sample in load_dataset(tiny_set).samples}}
    monkeypatch.setattr("millsight.api.image_training.read_split_digests", lambda _: digests)
    job = build_job(tiny_set, start_from="starter")
    assert job.inherited_epochs >= starter.bundle.manifest.training["epochs"] > 0
