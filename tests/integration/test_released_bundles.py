"""Bundles and records of release 0.1.0 open, give their recorded answers, and train on."""

import base64
import gzip
import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from support.released import (
    BUNDLE_DIRECTORY,
    INFERENCE_TOLERANCES,
    RELEASE_DIRECTORY,
    assert_contains,
)
from torch.nn.modules import module as torch_module

import millsight

BUNDLE_NAMES = sorted(path.name for path in BUNDLE_DIRECTORY.iterdir())
METHODS = json.loads(gzip.decompress((RELEASE_DIRECTORY / "weight_shapes.json.gz").read_bytes()))


def read_records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def decode_heat_map(text):
    return cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), 0).astype(float)


def compute_mask_bounds(mask):
    points = np.concatenate(mask).reshape(-1, 2)
    return [*points.min(0), *points.max(0)]


@pytest.mark.parametrize("name", BUNDLE_NAMES)
def test_inspect_released_bundle_gives_recorded_results(name, tmp_path):
    source = RELEASE_DIRECTORY / ("rows.csv" if name.startswith("rows") else "images")
    millsight.inspect(source, tmp_path, model=BUNDLE_DIRECTORY / name, report=False)

    actual = read_records(tmp_path / "results.jsonl")
    expected = read_records(RELEASE_DIRECTORY / "results" / f"{name}.jsonl")
    ignored = ("source", "reason", "heat_map", "mask")
    assert_contains(actual, expected, ignored=ignored, tolerances=INFERENCE_TOLERANCES)
    for record, recorded in zip(actual, expected, strict=True):
        if "heat_map" in recorded:
            error = decode_heat_map(record["heat_map"]) - decode_heat_map(recorded["heat_map"])
            assert abs(error).mean() < 8
        for defect, recorded_defect in zip(record["defects"], recorded["defects"], strict=True):
            if recorded_defect.get("mask"):
                bounds = compute_mask_bounds(recorded_defect["mask"])
                assert compute_mask_bounds(defect["mask"]) == pytest.approx(bounds, abs=4)


@pytest.mark.parametrize("name", BUNDLE_NAMES)
def test_read_results_released_file_keeps_every_field(name):
    path = RELEASE_DIRECTORY / "results" / f"{name}.jsonl"
    records = [inspection.to_dict() for inspection in millsight.read_results(path)]
    assert_contains(records, read_records(path))


def test_combine_released_bundles_matches_released_combination(tmp_path):
    model = millsight.combine(BUNDLE_DIRECTORY / "detect", BUNDLE_DIRECTORY / "map", tmp_path)
    image = RELEASE_DIRECTORY / "images" / "tiled.png"
    expected = millsight.load(BUNDLE_DIRECTORY / "detect_map").inspect(image)
    assert expected.defects
    assert model.inspect(image).defects == expected.defects


class ForwardPassReachedError(BaseException):
    """Ends a training before it changes any weight."""


def build_networks(data, out, start_from):
    """Run `train` up to its first training step, and return every module that it has built."""
    modules = {}

    def record_module(parent, _name, _child):
        modules[id(parent)] = parent

    def stop_training(module, _inputs):
        if module.training and torch.is_grad_enabled():
            raise ForwardPassReachedError

    with ExitStack() as stack:
        stack.enter_context(patch("millsight.api.image_training.RETAINING_METHODS", ()))
        stack.enter_context(torch_module.register_module_module_registration_hook(record_module))
        stack.enter_context(torch_module.register_module_forward_pre_hook(stop_training))
        stack.enter_context(pytest.raises(ForwardPassReachedError))
        millsight.train(data, out, start_from=start_from, epochs=1)
    return list(modules.values())


def assert_weights_loaded(modules, weights):
    """One of `modules` holds exactly the stored tensors, whatever its own names for them."""

    def summarize(tensors):
        return sorted((tuple(t.shape), float(t.double().abs().mean())) for t in tensors.values())

    expected = summarize(weights)
    states = [
        summarize(state) for module in modules if len(state := module.state_dict()) == len(weights)
    ]
    # Frozen filters are rounded to the INT8 grid when they are loaded.
    approximate = [(shape, pytest.approx(mean, rel=0.01)) for shape, mean in expected]
    assert states, f"no network has the {len(weights)} stored tensors"
    assert any(state == approximate for state in states)


def write_bundle(directory, method, parts):
    """A bundle of format 1 with the method's released settings, on a stored bundle's graph."""
    task = METHODS[method]["task"]
    template = {"detection": "detect", "classification": "classify", "anomaly": "map"}[task]
    manifest = json.loads((BUNDLE_DIRECTORY / template / "manifest.json").read_text("utf-8"))
    del manifest["id"]
    manifest |= {"method": method, "settings": METHODS[method]["settings"]}
    directory.mkdir()
    for part in map(Path, {*manifest["checksums"], *parts}):
        if part.name in parts:
            content = safetensors.torch.save(parts[part.name])
        else:
            content = next((BUNDLE_DIRECTORY / template).glob(f"{part.stem}-*")).read_bytes()
        checksum = manifest["checksums"][part.name] = hashlib.sha256(content).hexdigest()
        (directory / f"{part.stem}-{checksum[:8]}{part.suffix}").write_bytes(content)
    manifest["id"] = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


def make_weights(shapes):
    """Each tensor is filled with a value of its own, which no initialisation gives."""
    return {
        key: torch.full(shape, 2.0 + index) for index, (key, shape) in enumerate(shapes.items())
    }


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """YOLO labels with the stored bundles' classes."""
    root = tmp_path_factory.mktemp("released-data")
    (root / "classes.txt").write_text("glint\nstain\n")
    rng = np.random.default_rng(0)
    for index in range(60):
        pixels = rng.normal(120, 4, (64, 64)).astype(np.uint8)
        label = ""
        if index % 4 < 2:
            pixels[22:42, 22:42] = (200, 60)[index % 4]
            label = f"{index % 4} 0.5 0.5 0.3125 0.3125\n"
        cv2.imwrite(str(root / f"{index}.png"), pixels)
        (root / f"{index}.txt").write_text(label)
    return root


@pytest.mark.parametrize("name", ["detect", "classify", "map"])
def test_start_from_released_bundle_loads_every_weight(name, dataset, tmp_path):
    modules = build_networks(dataset, tmp_path, BUNDLE_DIRECTORY / name)
    (path,) = (BUNDLE_DIRECTORY / name).glob("weights-*")
    assert_weights_loaded(modules, safetensors.torch.load_file(path))


@pytest.mark.parametrize("method", METHODS)
def test_start_from_released_weight_keys_loads_every_key(method, dataset, tmp_path):
    parts = {part: make_weights(shapes) for part, shapes in METHODS[method]["parts"].items()}
    modules = build_networks(
        dataset, tmp_path / "out", write_bundle(tmp_path / "in", method, parts)
    )
    assert_weights_loaded(modules, parts["weights.safetensors"])


def test_start_from_missing_weight_key_raises_with_key(dataset, tmp_path):
    weights = make_weights(METHODS["detector"]["parts"]["weights.safetensors"])
    missing_key = next(key for key in weights if not key.startswith("backbone."))
    del weights[missing_key]
    bundle = write_bundle(tmp_path / "in", "detector", {"weights.safetensors": weights})
    with pytest.raises(millsight.MillsightError, match=missing_key):
        build_networks(dataset, tmp_path / "out", bundle)
