import gc
import logging
import os

import pytest
from hypothesis import settings
from support.browser import chromium, page  # noqa: F401
from support.common import make_simulated_dataset, make_strip_image, save_image, write_yolo
from support.short_training import shorten_training  # noqa: F401

import millsight

if "PYTEST_XDIST_WORKER" in os.environ:  # Trainings that compete for cores slow each other badly.
    os.environ["OMP_NUM_THREADS"] = "1"

gc.set_threshold(100_000)  # As the command line does: a collection visits all of PyTorch.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def restore_logging():
    """A command that runs in this process adds a handler, which would outlive its stream."""
    root, package = logging.getLogger(), logging.getLogger("millsight")
    handlers, level = list(root.handlers), package.level
    yield
    root.handlers[:] = handlers
    package.setLevel(level)


@pytest.fixture(scope="session", autouse=True)
def starter():
    """While it is loaded, every other load of the starter shares its compiled graph."""
    return millsight.load()


@pytest.fixture(scope="session")
def tiny_set(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    write_yolo(root, make_simulated_dataset(90))
    return root


@pytest.fixture(scope="session")
def weights_file(tmp_path_factory):
    """Random weights in the hub's format, so that no test needs a download."""
    import safetensors.torch
    import timm
    import torch

    from millsight.nn.backbone import MOBILENET_V4_SMALL

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.torch.save_file(timm.create_model(MOBILENET_V4_SMALL).state_dict(), path)
    return path


@pytest.fixture
def photos(tmp_path):
    directory = tmp_path / "photos"
    save_image(make_strip_image(1, defect="hole")[0], directory / "hole.png")
    save_image(make_strip_image(2), directory / "clean.png")
    save_image(make_strip_image(3) // 50, directory / "night" / "dark.png")
    return directory
