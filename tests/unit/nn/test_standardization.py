import numpy as np
import pytest
import torch

from millsight.nn.standardization import DatasetStandardizer


def test_dataset_standardizer_fitted_images_have_zero_mean_and_unit_variance():
    rng = np.random.default_rng(0)
    images = (rng.integers(0, 60, (9, 8, 8, 3)) + rng.integers(0, 190, (9, 1, 1, 3))).astype(
        np.uint8
    )
    standardizer = DatasetStandardizer(3)
    standardizer.fit(images)
    variance, mean = torch.var_mean(standardizer(torch.from_numpy(images)), (0, 2, 3), correction=0)
    assert mean.tolist() == pytest.approx([0] * 3, abs=1e-4)
    assert variance.tolist() == pytest.approx([1] * 3, abs=1e-4)
