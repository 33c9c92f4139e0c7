"""The exported model, with its metadata and the list of what it leaves out."""

import json
from typing import Any

import onnx

import millsight
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import Manifest
from millsight.runtime.steps.anomaly import AnomalyMapStep
from millsight.runtime.steps.screen import ScreenStep
from millsight.runtime.steps.segmentation import SegmentationStep
from millsight.runtime.steps.table import TableStep
from millsight.runtime.tiling import MAX_UNTILED_RATIO
from millsight.standalone.images import build_image_graph
from millsight.standalone.tables import build_table_graph, list_input_names

EXPORT_FORMAT = 1


def build_standalone_model(bundle: Bundle) -> tuple[bytes, dict[str, Any]]:
    """Return `bundle` as a serialised ONNX model, and that model's metadata."""
    manifest = bundle.manifest
    metadata: dict[str, Any] = {
        "format": EXPORT_FORMAT,
        "model": bundle.id,
        "method": manifest.method,
        "task": manifest.task,
        "classes": [entry.name for entry in manifest.classes],
        "thresholds": [entry.threshold for entry in manifest.classes],
        "harmless": [entry.harmless for entry in manifest.classes],
    }
    if step := manifest.get_step(TableStep):
        model = build_table_graph(bundle, step).build_model()
        metadata["input_columns"] = list_input_names(step)
        omissions = ["The verdict 'review', for empty, outlying or ambiguous rows."]
    else:
        model = build_image_graph(bundle).build_model()
        metadata["max_untiled_side"] = _compute_max_untiled_side(manifest)
        omissions = _list_image_omissions(manifest, metadata["max_untiled_side"])
    metadata["inputs"] = dict(map(_describe_tensor, model.graph.input))
    metadata["outputs"] = dict(map(_describe_tensor, model.graph.output))
    metadata["omitted"] = omissions
    model.producer_name, model.producer_version = "millsight", millsight.__version__
    model.doc_string = "\n".join([f"Millsight model {bundle.id}. It leaves out:", *omissions])
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    content = model.SerializeToString()
    onnx.checker.check_model(content)
    return content, metadata


def _describe_tensor(tensor: onnx.ValueInfoProto) -> tuple[str, dict[str, Any]]:
    tensor_type = tensor.type.tensor_type
    return tensor.name, {
        "type": onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type).name,
        "shape": [axis.dim_param or axis.dim_value for axis in tensor_type.shape.dim],
        "description": tensor.doc_string,
    }


def _compute_max_untiled_side(manifest: Manifest) -> int | None:
    assert manifest.preprocessing
    lengths = []
    if manifest.task != "classification" and not manifest.get_step(SegmentationStep):
        lengths.append(manifest.preprocessing.tile / manifest.preprocessing.scale)
    if (step := manifest.get_step(AnomalyMapStep)) and step.ensemble:
        lengths.append(step.ensemble.tile / step.ensemble.scale)
    return int(MAX_UNTILED_RATIO * min(lengths)) if lengths else None


def _list_image_omissions(manifest: Manifest, max_untiled_side: int | None) -> list[str]:
    assert manifest.preprocessing
    omissions = [
        "In is_inspected, the checks for stuck rows, repeated frames, unfamiliar images, motion "
        "blur, each tile's sharpness, and faults in a part of the image: dark rows, lanes, sides "
        "and shadows, local glare and local blur."
    ]
    if manifest.task != "classification":
        omissions.append(
            "The surface checks (holes, edge notches), finding the strip's edges, and levelling "
            "the lighting of wide frames."
        )
    if max_untiled_side:
        screen = " and the screen" if manifest.get_step(ScreenStep) else ""
        omissions.append(
            f"Tiling{screen}: an image with a side above {max_untiled_side} pixels is inspected in "
            "one piece, so its results differ."
        )
    if manifest.get_step(SegmentationStep) or manifest.get_step(AnomalyMapStep):
        omissions.append("Splitting a mask or a heat map into separate defects, with boxes.")
    if manifest.preprocessing.filters:
        omissions.append("The adaptive median filter, which the model expects on its input.")
    return omissions
