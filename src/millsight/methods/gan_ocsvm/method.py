"""Fitting `gan-ocsvm`, and the registry's entry for it."""

import tempfile

import numpy as np
import safetensors.torch
import torch
from sklearn.svm import OneClassSVM
from torch import Tensor

from millsight.core.errors import ConfigError, DataError
from millsight.imaging.masks import encode_png_base64
from millsight.methods.gan_ocsvm.network import (
    LATENT_SIZE,
    PATCH_STRIDE,
    FewDefectGan,
    OneClassSvmScorer,
)
from millsight.methods.gan_ocsvm.patches import (
    extract_clean_patches,
    extract_defect_patches,
    sample_patches,
)
from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings
from millsight.methods.gan_ocsvm.trainer import GanTrainer
from millsight.runtime.bundle import WEIGHTS_PART, Bundle
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.tasks.anomaly import export_and_calibrate
from millsight.training.tasks.anomaly_data import AnomalyTrainingData, prepare_anomaly_data
from millsight.training.weights import get_stored_weight

_SVM_PATCH_COUNT = 5000
_TILE_SIZE = 512
_GRID_SHAPE = 4, 12


def fit_gan_ocsvm(job: TrainingJob[GanOcsvmSettings]) -> TrainingResult | None:
    """Train the GAN on the patches of `job`, and fit the SVM on its discriminator's features."""
    if job.start_from and job.start_from.manifest.method != job.method:
        raise ConfigError(
            "gan-ocsvm has no backbone to borrow: it starts only from its own kind, "
            f"not from a {job.start_from.manifest.method} model"
        )
    if not job.distributed.is_main_process:
        return None  # The networks are too small to gain from more processes.
    with tempfile.TemporaryFile() as cache_file:
        data = prepare_anomaly_data(job, cache_file, scale=1.0, tile=_TILE_SIZE)
        rng = np.random.default_rng(job.seed)
        torch.manual_seed(job.seed)
        defects = None if job.settings.clean_only else _require_defect_patches(data, rng)
        clean = extract_clean_patches(rng, [data.cached_images[sample] for sample in data.clean])
        gan = FewDefectGan(job.settings, clean.shape[1])
        if job.start_from:
            _load_gan_weights(gan, job.start_from)
        job.distributed.move_to_device(gan)
        trainer = GanTrainer(job, gan, clean, defects)
        trainer.train()
        gan.cpu().eval()
        scorer = fit_svm(gan, sample_patches(clean, _SVM_PATCH_COUNT), job.settings.nu)
        result = export_and_calibrate(job, data, scorer, PATCH_STRIDE, trainer.build_metadata())
    count = _GRID_SHAPE[0] * _GRID_SHAPE[1]
    with torch.no_grad():
        generated = gan.generator(torch.randn(count, LATENT_SIZE, 1, 1))
    sheets = {
        "Real": _encode_patch_grid(sample_patches(clean if defects is None else defects, count)),
        "Generated": _encode_patch_grid(generated),
    }
    return result._replace(report_values={**result.report_values, "sheets": sheets})


def _require_defect_patches(data: AnomalyTrainingData, rng: np.random.Generator) -> Tensor:
    localized = [
        data.cached_images[sample] for sample in data.defective if not sample.is_image_level
    ]
    patches = extract_defect_patches(rng, localized) if localized else torch.empty(0)
    if not len(patches):
        raise DataError(
            "gan-ocsvm needs some defects with masks or boxes. Without them, use "
            "--method anomaly, or --set clean_only=true."
        )
    return patches


def _load_gan_weights(gan: FewDefectGan, bundle: Bundle) -> None:
    stored = safetensors.torch.load(bundle.parts[WEIGHTS_PART])
    weights = {name: get_stored_weight(stored, f"gan.{name}", bundle) for name in gan.state_dict()}
    try:
        gan.load_state_dict(weights)
    except RuntimeError as error:
        raise ConfigError(
            f"{bundle.directory}: gan-ocsvm cannot start from a model with another channel count"
        ) from error


@torch.no_grad()
def fit_svm(gan: FewDefectGan, clean: Tensor, nu: float) -> OneClassSvmScorer:
    """Fit a one-class SVM with parameter `nu` on the features that `gan` gives `clean` patches."""
    features = torch.cat([gan.discriminator(part)[1] for part in torch.split(clean, 256)])
    gamma = 1 / max(float(features.var(0).sum()), 1e-6)
    svm = OneClassSVM(gamma=gamma, nu=nu).fit(features.numpy())
    weights = torch.from_numpy(svm.dual_coef_[0]).float()
    return OneClassSvmScorer(gan, features[svm.support_], weights, gamma).eval()


def _encode_patch_grid(patches: Tensor) -> str:
    """A PNG in base64."""
    padded = torch.nn.functional.pad(patches, (1, 1, 1, 1), value=1)
    padded = padded.reshape(*_GRID_SHAPE, *padded.shape[1:])
    grid = padded.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).flip(2)
    pixels = ((grid + 1) * 127.5).clamp(0, 255).byte().numpy()
    return encode_png_base64(pixels)


METHOD = ImageMethod(GanOcsvmSettings, fit_gan_ocsvm)
