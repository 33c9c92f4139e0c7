"""New classes that have too few examples to take defects over from the parent's classes.

A defect that the parent knows may be labelled under a new name. Training the old class down on it
would split the score between two classes, and both could stay below their thresholds.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from millsight.core.arrays import Array
from millsight.core.class_names import normalize_class_name
from millsight.training.job import TrainingJob
from millsight.training.weights import is_class_layer

_MIN_ESTABLISHED_IMAGE_COUNT = 30


def find_provisional_classes(job: TrainingJob) -> list[int]:
    """Return the indices of the new, harmful classes that few images of a retaining `job` show."""
    if not job.retains_parent:
        return []
    # A reviewed image may be repeated in the training split.
    keys_by_digest = {s.digest: set(map(normalize_class_name, s.labels)) for s in job.train}
    return [
        index
        for index, entry in enumerate(job.classes)
        if index >= len(job.retained_classes)
        and not entry.harmless
        and sum(normalize_class_name(entry.name) in keys for keys in keys_by_digest.values())
        < _MIN_ESTABLISHED_IMAGE_COUNT
    ]


@contextmanager
def detach_retained_classes(
    job: TrainingJob, network: nn.Module, shows_provisional_class: Array
) -> Iterator[None]:
    """Within it, `network` gets no gradient from the logits of the retained classes of `job`.

    That holds for the images of a batch where `shows_provisional_class` (N) is true.
    """

    def detach_logits(_layer: nn.Module, _inputs: object, logits: Tensor) -> Tensor:
        retained_count = logits.shape[1] // len(job.classes) * len(job.retained_classes)
        is_detached = np.outer(shows_provisional_class, np.arange(logits.shape[1]) < retained_count)
        mask = torch.from_numpy(is_detached[..., None, None]).to(logits.device)
        return torch.where(mask, logits.detach(), logits)

    layers = network.named_modules() if shows_provisional_class.any() else ()
    with ExitStack() as hooks:
        for name, layer in layers:
            if isinstance(layer, nn.Conv2d) and is_class_layer(network, name):
                hooks.enter_context(layer.register_forward_hook(detach_logits))
        yield
