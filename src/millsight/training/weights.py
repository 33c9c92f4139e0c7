"""A bundle's trainable weights: serialising them, and starting a new training from them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from torch import Tensor, nn

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import BundleError, ConfigError
from millsight.core.records import UNKNOWN_LABEL
from millsight.runtime.bundle import WEIGHTS_PART, Bundle
from millsight.training.checkpoint import to_serializable_tensors
from millsight.training.export.quantization import round_frozen_filters
from millsight.training.job import TrainingJob

if TYPE_CHECKING:  # It imports timm, which takes seconds and which the segmenter does not need.
    from millsight.nn.trainable import TrainableModel

# A classifier has these layers only if its data has clean images, so a bundle may lack them.
_BACKGROUND_LAYERS = {"background", "background_triangle"}


def is_class_layer(network: nn.Module, name: str) -> bool:
    """Return whether the layer or tensor `name` of `network` has rows grouped by class."""
    return any(part in name for part in getattr(network, "class_layers", ()))


def serialize_weights(network: nn.Module) -> bytes:
    """Return `network` as safetensors: filters in float16, and vectors, which need the range."""
    tensors = to_serializable_tensors(network.state_dict())
    return safetensors.torch.save(
        {name: tensor.half() if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}
    )


def prepare_network(
    job: TrainingJob, network: "TrainableModel", colour: bool, part: str = WEIGHTS_PART
) -> None:
    """Load the initial weights, freeze the early layers, and move the network to the device.

    Args:
        job: Supplies the bundle to start from, if any, and the device.
        network: Modified in place.
        colour: Whether the network's input has three channels.
        part: The bundle's file that holds this network's weights.
    """
    bundle = job.weights_bundle
    if bundle and has_same_network(job, bundle):
        load_bundle_weights(network, bundle, job.class_names, part)
    elif bundle:
        _load_backbone_weights(network, bundle)
    elif not network.backbone.pretrained:
        job.progress.say("There are no pretrained weights for this backbone: it starts at random.")
    previous = bundle.manifest.preprocessing if bundle else None
    # A stem that was trained on grey images has yet to learn colour.
    adds_colour = previous is not None and colour and not previous.colour
    if network.recipe.freeze_early_layers and not adds_colour:
        network.backbone.freeze_early_layers()
        round_frozen_filters(network)
    job.distributed.move_to_device(network)


def has_same_network(job: TrainingJob, bundle: Bundle) -> bool:
    """Return whether `bundle` has every layer of the network of `job`, not only its backbone."""
    if bundle.manifest.method != job.method:
        return False
    if bundle is job.start_from:
        return True
    settings = job.settings.model_dump()
    stored_settings = bundle.manifest.settings.items()
    return all(settings.get(name) == value for name, value in stored_settings if name != "size")


@torch.no_grad()
def load_bundle_weights(
    network: nn.Module, bundle: Bundle, classes: Sequence[str], part: str = WEIGHTS_PART
) -> None:
    """Load the file `part` of `bundle` into `network`, whose class names are `classes`.

    Classes that the bundle knows keep their rows; new ones keep their initial values.

    Raises:
        BundleError: If a weight is missing, or has an incompatible shape.
    """
    stored = safetensors.torch.load(bundle.parts[part])
    stored_index_by_class = {
        normalize_class_name(entry.name): index
        for index, entry in enumerate(bundle.manifest.classes)
        if entry.name != UNKNOWN_LABEL
    }
    for name, target in network.state_dict().items():
        is_background = not _BACKGROUND_LAYERS.isdisjoint(name.split("."))
        is_new_background = is_background and (name not in stored or not stored[name].numel())
        if is_new_background or not target.numel():
            continue
        source = get_stored_weight(stored, name, bundle).to(target.dtype)
        if is_class_layer(network, name):
            row_count = len(target) // len(classes)
            stored_rows = source.split(row_count)  # type: ignore[no-untyped-call]
            for index, key in enumerate(map(normalize_class_name, classes)):
                if key in stored_index_by_class:
                    rows = target[index * row_count : (index + 1) * row_count]
                    _copy_weight(stored_rows[stored_index_by_class[key]], rows, name, bundle)
        else:
            _copy_weight(source, target, name, bundle)


def get_stored_weight(stored: Mapping[str, Tensor], name: str, bundle: Bundle) -> Tensor:
    """Return `stored[name]`, or raise a `BundleError` that names `bundle` and the key."""
    if name not in stored:
        raise BundleError(f"{bundle.directory}: cannot start from it: its weights lack {name!r}")
    return stored[name]


def _load_backbone_weights(network: "TrainableModel", bundle: Bundle) -> None:
    stored = {}
    if WEIGHTS_PART in bundle.parts:
        stored = safetensors.torch.load(bundle.parts[WEIGHTS_PART])
    for name, target in network.backbone.state_dict(prefix="backbone.").items():
        if name not in stored or stored[name].shape[:1] != target.shape[:1]:
            raise ConfigError(
                f"{bundle.directory}: its backbone is not the one that this method uses "
                f"(it has no weight {name!r} of shape {tuple(target.shape)})"
            )
        _copy_weight(stored[name].to(target.dtype), target, name, bundle)


def _copy_weight(source: Tensor, target: Tensor, name: str, bundle: Bundle) -> None:
    if source.shape == target.shape:
        target.copy_(source)
        return
    # Only a stem may differ, between grey and colour. Its response to a grey image is preserved.
    if source.ndim != 4 or source[:, :1].shape != target[:, :1].shape:
        raise BundleError(
            f"{bundle.directory}: cannot start from it: its weight {name!r} has shape "
            f"{tuple(source.shape)}, where {tuple(target.shape)} is expected"
        )
    target.copy_(source.sum(dim=1, keepdim=True) / target.shape[1])
