"""The files that release 0.1.0 wrote, and a comparison with its recorded answers."""

import json
from pathlib import Path

import pytest

RELEASE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_1"
BUNDLE_DIRECTORY = RELEASE_DIRECTORY / "bundles"
# INT8 inference differs slightly between CPUs. Numbers that a graph computes get these tolerances.
INFERENCE_TOLERANCES = {
    **dict.fromkeys(("score", "probabilities", "memberships"), 0.05),
    **dict.fromkeys(("box", "centre_width", "across"), 1.5),
    **dict.fromkeys(("along", "cut"), 0.002),
}


def read_released_json(name):
    return json.loads((RELEASE_DIRECTORY / name).read_text("utf-8"))


def assert_contains(actual, expected, *, ignored=(), tolerances=None, path=()):
    """Assert that `actual` has every field of `expected`, with its value. It may have more.

    Keys in `ignored` must be present, with any value. `tolerances` maps a key to the absolute
    tolerance of the numbers under it.
    """
    tolerances = tolerances or {}
    location = "/".join(map(str, path))
    if isinstance(expected, dict | list):
        assert type(actual) is type(expected), f"{location}: {actual!r}"
        if isinstance(expected, list):
            assert len(actual) == len(expected), f"{location}: {actual} != {expected}"
            keys = range(len(expected))
        else:
            assert not expected.keys() - actual.keys(), location
            keys = [key for key in expected if key not in ignored]
        for key in keys:
            options = {"ignored": ignored, "tolerances": tolerances, "path": (*path, key)}
            assert_contains(actual[key], expected[key], **options)
    elif isinstance(expected, float):
        tolerance = max((tolerances.get(key, 0) for key in path), default=0)
        assert actual == pytest.approx(expected, abs=tolerance + 1e-9), location
    else:
        assert actual == expected, location
