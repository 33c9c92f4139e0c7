import pytest

from millsight.methods.yolov10.network import YoloV10
from millsight.methods.yolov10.settings import YoloV10Settings


def test_yolov10_parameter_count_matches_paper():
    network = YoloV10(YoloV10Settings(), 80, 3, False)
    deployed = (w for name, w in network.named_parameters() if "one_to_many" not in name)
    assert sum(weight.numel() for weight in deployed) == pytest.approx(2.3e6, rel=0.03)
