"""A CPU's autocast stands in for a GPU's, which casts the same convolutions to bfloat16."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from millsight.methods.centernet.network import CenterNet
from millsight.methods.detector.network import DetectorNetwork
from millsight.methods.faster_rcnn.network import FasterRcnn
from millsight.methods.fuzzy_yolo.network import FuzzyYolo
from millsight.methods.registry import load_method
from millsight.methods.yolov4.network import YoloV4
from millsight.methods.yolov10.network import YoloV10
from millsight.nn.assignment import DetectionTargets
from millsight.nn.backbone import MOBILENET_V4_SMALL

DETECTORS = {
    "detector": (DetectorNetwork, {}),
    "yolov10": (YoloV10, {}),
    "fuzzy-yolo": (FuzzyYolo, {}),
    "faster-rcnn": (FasterRcnn, {"backbone": MOBILENET_V4_SMALL}),
    "centernet": (CenterNet, {"backbone": MOBILENET_V4_SMALL}),
    "yolov4": (YoloV4, {"width": 0.125}),
}


class DecodingDtypeRecorder(TorchDispatchMode):
    """Records the input dtypes of the operators that decode scores and boxes, and rank them."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket.__name__ in ("sigmoid", "exp", "topk", "maximum"):
            self.dtypes.add(args[0].dtype)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", DETECTORS)
def test_detector_under_autocast_decodes_and_assigns_in_float32(method):
    network_class, settings = DETECTORS[method]
    torch.manual_seed(0)
    network = network_class(load_method(method).settings_class(**settings), 2, 1, False)
    tiles = torch.randint(256, (2, 64, 64, 1), dtype=torch.uint8)
    boxes = torch.tensor([[[8.0, 8, 40, 30]], [[0, 0, 0, 0]]])
    targets = DetectionTargets(boxes, torch.tensor([[1], [-1]]), torch.zeros_like(tiles))
    with torch.autocast("cpu", torch.bfloat16), DecodingDtypeRecorder() as recorder:
        loss, top_scores = network.compute_loss(tiles, targets)
    assert recorder.dtypes | {loss.dtype, top_scores.dtype} == {torch.float32}
    assert loss.isfinite()
