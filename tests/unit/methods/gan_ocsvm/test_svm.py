import numpy as np
import torch

from millsight.methods.gan_ocsvm.method import fit_svm
from millsight.methods.gan_ocsvm.network import PATCH_SIZE, PATCH_STRIDE, FewDefectGan
from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings


def test_patch_scores_of_whole_image_equal_scikit_learn_scores_of_patches():
    from sklearn.svm import OneClassSVM

    torch.manual_seed(0)
    gan, image = (
        FewDefectGan(GanOcsvmSettings(), 1).eval(),
        torch.randn(1, 1, 256, 320) * torch.rand(320),
    )
    patches = (
        image[0, 0]
        .unfold(0, PATCH_SIZE, PATCH_STRIDE)
        .unfold(1, PATCH_SIZE, PATCH_STRIDE)
        .flatten(0, 1)[:, None]
    )
    scorer = fit_svm(gan, patches, 0.2)
    with torch.no_grad():
        values = scorer.compute_patch_scores(gan.discriminator.features(image)).flatten()
        features = gan.discriminator(patches)[1]
    svm = OneClassSVM(gamma=scorer.gamma, nu=0.2).fit(features)
    assert np.allclose(
        values, -np.log(svm.score_samples(features) / svm.dual_coef_.sum()), atol=0.02
    )
