import torch

from millsight.methods.hog_lbp_fusion.network import CascadeClassifier, DescriptorNormalization


def test_cascade_uses_second_stage_only_at_low_confidence():
    cascade = CascadeClassifier(1, 2, False).requires_grad_(False)
    for layer in (cascade.first.per_class, cascade.second.per_class):
        layer.weight.zero_(), layer.bias.zero_()
    cascade.first.per_class.weight[0], cascade.second.per_class.bias[1] = 1, 5
    assert cascade(torch.tensor([[5.0], [1.0]])).argmax(1).tolist() == [0, 1]


def test_descriptor_normalization_after_few_steps_evaluates_as_it_trains():
    torch.manual_seed(0)
    normalization = DescriptorNormalization(4, eps=1e-6, affine=False)
    for _ in range(5):
        descriptors = 0.3 + 0.005 * torch.randn(256, 4)
        expected = normalization(descriptors)
    torch.testing.assert_close(normalization.eval()(descriptors), expected, atol=0.2, rtol=0)
