"""The losses of the discriminator and of the generator."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from millsight.methods.gan_ocsvm.settings import GanOcsvmSettings


class GanLosses(NamedTuple):
    discriminator: Tensor
    generator: Tensor
    balance_error: Tensor
    """BEGAN's control signal: gamma times the loss on generated patches, minus that on real."""


def compute_pull_away_loss(features: Tensor) -> Tensor:
    """Return the mean squared cosine between different rows of `features` (N, D)."""
    unit, count = normalize(features), len(features)
    off_diagonal_sum = (unit @ unit.T).square().sum() - unit.square().sum(1).square().sum()
    return off_diagonal_sum / (count * (count - 1))


def compute_gan_losses(
    logits: Tensor,
    features: Tensor,
    targets: Tensor,
    generated_count: int,
    balance: Tensor,
    settings: GanOcsvmSettings,
) -> GanLosses:
    """Return the losses of one batch: clean patches, then any defects, then generated patches.

    Args:
        logits: The discriminator's output (N, 3).
        features: Its last hidden layer (N, D).
        targets: Each patch's class (N).
        generated_count: The number of generated patches. They imitate the class before them.
        balance: The weight of generated patches in the discriminator's loss.
        settings: The number of clean patches, and the weights of the loss terms.
    """
    errors = cross_entropy(logits, targets, reduction="none")
    real_loss, generated_loss = errors[:-generated_count].mean(), errors[-generated_count:].mean()
    # Clean patches then cluster at zero, so the SVM's boundary around them is tight.
    sparsity_loss = settings.feature_penalty * features[: settings.batch].abs().mean()
    discriminator_loss = real_loss + balance * generated_loss + sparsity_loss
    imitated_classes = targets[-2 * generated_count : -generated_count]
    adversarial_loss = cross_entropy(logits[-generated_count:], imitated_classes)
    pull_away_loss = settings.pull_away * compute_pull_away_loss(features[-generated_count:])
    balance_error = (settings.gamma * generated_loss - real_loss).detach()
    return GanLosses(discriminator_loss, adversarial_loss + pull_away_loss, balance_error)
