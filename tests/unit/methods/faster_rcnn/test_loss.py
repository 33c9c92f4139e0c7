import torch
from hypothesis import given
from hypothesis import strategies as st

from millsight.methods.faster_rcnn.loss import decode_boxes, encode_boxes


@given(st.lists(st.floats(2, 30), min_size=8, max_size=8))
def test_decode_boxes_inverts_encode_boxes(values):
    reference, box = torch.tensor(values).view(2, 2, 2).cumsum(1).flatten(1)
    assert torch.allclose(decode_boxes(reference, encode_boxes(reference, box)), box, atol=1e-3)
