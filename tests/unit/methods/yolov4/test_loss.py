import numpy as np

from millsight.methods.yolov4.loss import fit_anchors


def test_fit_anchors_clustered_sizes_recovers_clusters():
    shapes = np.array([(8 * k, 200 / k + 5 * k) for k in range(1, 10)])
    sizes = shapes.repeat(30, axis=0) * np.random.default_rng(0).uniform(0.98, 1.02, (270, 2))
    assert np.allclose(fit_anchors(sizes), shapes, rtol=0.02)
