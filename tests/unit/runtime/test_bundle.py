import json

from millsight.core.output import open_output_directory
from millsight.runtime.bundle import MANIFEST_FILE, STARTER_DIRECTORY, Bundle, stage_bundle
from millsight.runtime.steps.anomaly import AnomalyMapStep


def test_stage_bundle_writes_the_stored_keys_of_aliased_fields(tmp_path):
    starter = Bundle.open(None).manifest
    steps = (*starter.steps, AnomalyMapStep(graph="map.onnx", cell=8))
    manifest = starter.model_copy(update={"steps": steps})
    with open_output_directory(tmp_path, "train") as directory:
        bundle = stage_bundle(directory, manifest, {})
        content = json.loads((bundle.directory / MANIFEST_FILE).read_bytes())
    assert content["gate"] == json.loads((STARTER_DIRECTORY / MANIFEST_FILE).read_bytes())["gate"]
    assert "host" in content["steps"][-1]
    assert bundle.manifest == manifest
