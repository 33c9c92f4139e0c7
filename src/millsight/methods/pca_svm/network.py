"""A fitted PCA and SVM as PyTorch modules, for export to ONNX."""

from itertools import combinations

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.svm import SVC
from torch import Tensor, nn

from millsight.core.arrays import Array
from millsight.tabular.torch_export import RowStandardizer, run_module, to_float_tensor

_MARGIN_SCALE = 2.0
_ABSENT_CLASS_PENALTY = 1e9


class PcaProjection(nn.Module):
    """Standardises rows, and projects them on their principal axes."""

    axes: Tensor

    def __init__(self, inputs: Array, component_count: int) -> None:
        """Fit to `inputs` (N, D). A `component_count` of 0 only standardises."""
        super().__init__()
        self.standardizer = RowStandardizer(inputs)
        axes = np.eye(inputs.shape[1])
        if component_count:
            pca = PCA(min(component_count, *inputs.shape), svd_solver="full")
            with np.errstate(invalid="ignore"):  # Identical rows have no variance.
                axes = pca.fit(run_module(self.standardizer, inputs)).components_.T
        self.register_buffer("axes", to_float_tensor(axes))

    def forward(self, rows: Tensor) -> Tensor:
        return self.standardizer(rows) @ self.axes


class SvmDecisionFunction(nn.Module):
    """From points (N, D) to the one-vs-one margins (N, pairs) of a fitted `svm`."""

    support_vectors: Tensor
    weights: Tensor
    intercepts: Tensor

    def __init__(self, svm: SVC) -> None:
        super().__init__()
        self.kernel = svm.kernel
        self.gamma = svm.gamma
        self.degree = svm.degree
        self.constant = svm.coef0
        # A support vector has a weight against each class but its own.
        support_classes = np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
        weights = [
            (support_classes == first) * svm.dual_coef_[second - 1]
            + (support_classes == second) * svm.dual_coef_[first]
            for first, second in combinations(range(len(svm.classes_)), 2)
        ]
        self.register_buffer("support_vectors", to_float_tensor(svm.support_vectors_.T))
        self.register_buffer("weights", to_float_tensor(np.transpose(weights)))
        self.register_buffer("intercepts", to_float_tensor(svm.intercept_))

    def forward(self, points: Tensor) -> Tensor:
        kernel_values = points @ self.support_vectors
        if self.kernel == "rbf":
            norms = points.square().sum(1, keepdim=True) + self.support_vectors.square().sum(0)
            kernel_values = (self.gamma * (2 * kernel_values - norms)).exp()
        elif self.kernel == "poly":
            kernel_values = (self.gamma * kernel_values + self.constant) ** self.degree
        elif self.kernel == "sigmoid":
            kernel_values = (self.gamma * kernel_values + self.constant).tanh()
        return kernel_values @ self.weights + self.intercepts


class PairwiseCoupling(nn.Module):
    """From one-vs-one margins (N, pairs) to class probabilities (N, classes).

    A class's weight is the product of the sigmoids of its margins against all other classes.
    """

    class_by_margin: Tensor
    penalties: Tensor

    def __init__(self, trained_classes: Array, class_count: int) -> None:
        """`trained_classes` are the indices, below `class_count`, that the SVM knows."""
        super().__init__()
        pairs = np.array(list(combinations(trained_classes, 2)))
        if len(trained_classes) == 2:  # Only then is scikit-learn's margin positive for the second.
            pairs = pairs[:, ::-1]
        class_by_margin = np.eye(class_count)[pairs.T.ravel()]
        is_absent = ~np.isin(np.arange(class_count), trained_classes)
        self.register_buffer("class_by_margin", to_float_tensor(class_by_margin))
        self.register_buffer("penalties", to_float_tensor(is_absent * _ABSENT_CLASS_PENALTY))

    def forward(self, margins: Tensor) -> Tensor:
        losses = nn.functional.softplus(_MARGIN_SCALE * torch.cat([-margins, margins], 1))
        return (-(losses @ self.class_by_margin) - self.penalties).softmax(1)
