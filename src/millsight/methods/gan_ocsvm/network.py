"""A DCGAN on patches, and the graph that scores every patch of an image at once."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d

from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings
from millsight.nn.lighting import normalize_local_brightness

PATCH_SIZE, PATCH_STRIDE = 32, 16
LATENT_SIZE = 100
CLEAN, DEFECT, GENERATED = range(3)
_MAX_CONTRAST = 4.0
"""`normalize_local_brightness` gives values within this of 0; the generator's are within 1."""


def normalize_contrast(tiles: Tensor) -> Tensor:
    """Map uint8 `tiles` (N, H, W, C) to local contrast in [-1, 1], (N, C, H, W)."""
    return normalize_local_brightness(tiles) / _MAX_CONTRAST


class PatchGenerator(nn.Sequential):
    def __init__(self, width: int, channel_count: int) -> None:
        def build_upsampling(
            in_channels: int, out_channels: int, stride: int = 2
        ) -> list[nn.Module]:
            deconvolution = nn.ConvTranspose2d(
                in_channels, out_channels, 4, stride, stride - 1, bias=False
            )
            return [deconvolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]

        last = nn.ConvTranspose2d(width, channel_count, 4, 2, 1)
        nn.init.normal_(last.weight, std=0.02)
        super().__init__(
            *build_upsampling(LATENT_SIZE, 4 * width, 1),
            *build_upsampling(4 * width, 2 * width),
            *build_upsampling(2 * width, width),
            last,
            nn.Tanh(),
        )


class PatchDiscriminator(nn.Module):
    """No layer pads, so an image gives just the features that its patches would one by one."""

    def __init__(self, settings: GanOcsvmSettings, channel_count: int) -> None:
        super().__init__()
        width = settings.width

        def build_downsampling(
            in_channels: int, out_channels: int, kernel_size: int
        ) -> list[nn.Module]:
            layer = nn.Conv2d(in_channels, out_channels, kernel_size, 2, bias=False)
            return [layer, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.2, inplace=True)]

        # The last layer spans all that is left of a patch: it is the fully connected one.
        self.features = nn.Sequential(
            *build_downsampling(channel_count, width, 4),
            *build_downsampling(width, 2 * width, 3),
            *build_downsampling(2 * width, 4 * width, 3),
            *build_downsampling(4 * width, 4 * width, 3)[:2],
            nn.ReLU(inplace=True),
        )
        self.classify = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(4 * width, 3))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(patches).flatten(1)
        return self.classify(features), features


class FewDefectGan(nn.Module):
    balance: Tensor
    """How much generated patches weigh in the discriminator's loss: BEGAN's k."""

    def __init__(self, settings: GanOcsvmSettings, channel_count: int) -> None:
        super().__init__()
        self.generator = PatchGenerator(settings.width, channel_count)
        self.discriminator = PatchDiscriminator(settings, channel_count)
        self.register_buffer("balance", torch.tensor(0.5))


class OneClassSvmScorer(nn.Module):
    """The discriminator's features, then a one-class SVM with a Gaussian kernel."""

    vectors: Tensor
    offsets: Tensor

    def __init__(self, gan: FewDefectGan, vectors: Tensor, weights: Tensor, gamma: float) -> None:
        super().__init__()
        self.gan, self.gamma = gan, gamma
        self.register_buffer("vectors", 2 * gamma * vectors[..., None, None], persistent=False)
        offsets = (weights / weights.sum()).log() - gamma * vectors.square().sum(1)
        self.register_buffer("offsets", offsets, persistent=False)

    def compute_patch_scores(self, features: Tensor) -> Tensor:
        """Return minus the log of the kernel sum at each cell of `features` (N, D, h, w).

        It ranks as the SVM's decision function does, but does not saturate.
        """
        terms = conv2d(features, self.vectors, self.offsets)
        max_term = terms.amax(1, keepdim=True)
        total = (terms - max_term).exp().sum(1, keepdim=True).log() + max_term
        return self.gamma * (features * features).sum(1, keepdim=True) - total

    def forward(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.gan.discriminator.features
        early = layers[:6](normalize_contrast(tiles))
        values = self.compute_patch_scores(layers[6:](early)).clamp(min=1e-3).log()
        # Each cell lies in four patches.
        cells = avg_pool2d(values, 2, 1, 1, count_include_pad=False)
        return cells[:, 0], early.abs().mean((2, 3)).sqrt()
