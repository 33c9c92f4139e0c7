import json
import shutil

import pytest

import millsight
from millsight.core.errors import BundleError
from millsight.runtime.bundle import STARTER_DIRECTORY

PART_PATTERNS = ["detector-*.onnx", "weights*", "familiar*", "manifest.json"]


@pytest.fixture
def bundle_directory(tmp_path):
    return shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")


@pytest.mark.parametrize("pattern", PART_PATTERNS)
def test_load_truncated_part_names_the_file(bundle_directory, pattern):
    (path,) = bundle_directory.glob(pattern)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BundleError, match=path.name):
        millsight.load(bundle_directory)


@pytest.mark.parametrize("pattern", PART_PATTERNS)
def test_load_missing_part_names_the_file(bundle_directory, pattern):
    (path,) = bundle_directory.glob(pattern)
    path.unlink()
    with pytest.raises(BundleError, match=path.name):
        millsight.load(bundle_directory)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "upgrade"), ({"classes": []}, "checksum")]
)
def test_load_newer_or_altered_manifest_is_refused(bundle_directory, change, message):
    path = bundle_directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | change))
    with pytest.raises(BundleError, match=message):
        millsight.load(bundle_directory)
