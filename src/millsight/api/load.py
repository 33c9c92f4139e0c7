"""`load`: from a bundle's directory to a model."""

import logging
from collections.abc import Iterable
from pathlib import Path

from millsight.api.tasks import TASK_HANDLERS
from millsight.core.errors import ConfigError
from millsight.runtime.backends.devices import resolve_device
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import Model

logger = logging.getLogger(__name__)


def load(
    model: str | Path | None = None,
    *,
    harmless: Iterable[str] = (),
    screen: bool = True,
    bits: int | None = None,
    device: str = "cpu",
) -> Model:
    """Load a model bundle.

    Args:
        model: The bundle's directory. None, or "starter", loads the starter model.
        harmless: Further classes that are reported, but leave the verdict "ok".
        screen: If false, a detector runs on every tile of a large image.
        bits: The depth of 16-bit images: 10, 12, 14 or 16. By default, as in training.
        device: What runs the network: "cpu"; an Intel "gpu" or "npu"; "cuda"; or
            "onnxruntime-cpu". An index selects one of several, as in "cuda:1".

    Returns:
        An `ImageModel`, or a `TableModel` for a bundle that was trained on a table.
    """
    bundle = Bundle.open(model)
    logger.info("Loading %s model %s from %s", bundle.manifest.method, bundle.id, bundle.directory)
    return TASK_HANDLERS[bundle.manifest.task].load_model(bundle, harmless, screen, bits, device)


def resolve_model(model: str | Path | Model | None, device: str | None = None) -> Model:
    """Return `model` if it is loaded already, and otherwise load it on `device` or the CPU."""
    if not isinstance(model, Model):
        return load(model, device=device or "cpu")
    model.bundle.reject_if_untrained()
    if device and resolve_device(device) != resolve_device(model.device):
        raise ConfigError(
            f"the model was loaded on the device {model.device!r}, not {device!r}; "
            "pass device to millsight.load"
        )
    return model
