"""Saving and restoring a training run, as safetensors."""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.optim import Optimizer

from millsight.core.output import replace_file
from millsight.training.state import TrainerState

logger = logging.getLogger(__name__)

CHECKPOINT_FORMAT = 2
"""Part of every checkpoint's fingerprint, so that another format is never resumed."""

_STATE_KEY = "state//"


@dataclass(frozen=True)
class CheckpointFile:
    directory: Path
    job_fingerprint: str

    @property
    def path(self) -> Path:
        return self.directory / f"{self.job_fingerprint}-v{CHECKPOINT_FORMAT}.safetensors"

    def write(self, content: bytes) -> None:
        """Replace the checkpoint with `content`, atomically."""
        self.directory.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, content)

    def read(self) -> bytes | None:
        """Return the checkpoint, or None if it is missing or damaged."""
        try:
            content = self.path.read_bytes()
            safetensors.deserialize(content)  # type: ignore[no-untyped-call]
        except FileNotFoundError:
            return None
        except SafetensorError as error:
            logger.warning("Ignoring the damaged checkpoint %s: %s", self.path, error)
            return None
        return content


def to_serializable_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` detached, contiguous and on the CPU, as safetensors requires."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def serialize_checkpoint(
    networks: Mapping[str, nn.Module], optimizers: Sequence[Optimizer], state: TrainerState
) -> bytes:
    """Return the tensors of `networks` and `optimizers`, and `state`, as one safetensors file."""
    # Keys are "owner/parameter index/name". Only optimizers have a parameter index.
    encoded_state = json.dumps(asdict(state)).encode()
    tensors = {_STATE_KEY: torch.tensor(list(encoded_state), dtype=torch.uint8)}
    for owner, network in networks.items():
        tensors |= {f"{owner}//{name}": value for name, value in network.state_dict().items()}
    for owner_index, optimizer in enumerate(optimizers):
        for index, values in optimizer.state_dict()["state"].items():
            tensors |= {f"{owner_index}/{index}/{name}": value for name, value in values.items()}
    return safetensors.torch.save(to_serializable_tensors(tensors))


def restore_checkpoint(
    content: bytes, networks: Mapping[str, nn.Module], optimizers: Sequence[Optimizer]
) -> TrainerState:
    """Load `content` into `networks` and `optimizers`, and return the stored state."""
    tensors = safetensors.torch.load(content)
    state = TrainerState(**json.loads(bytes(tensors.pop(_STATE_KEY).tolist())))
    stored: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    for key, value in tensors.items():
        owner, index, name = key.split("/")
        stored[owner][index][name] = value
    for owner, network in networks.items():
        network.load_state_dict(stored[owner][""])
    for owner_index, optimizer in enumerate(optimizers):
        _restore_optimizer(optimizer, stored[str(owner_index)])
    return state


def _restore_optimizer(optimizer: Optimizer, stored: Mapping[str, dict[str, Tensor]]) -> None:
    values_by_index = {int(index): values for index, values in stored.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": values_by_index})
    # Fused steps read the state in the weight's own memory format.
    for weight, values in optimizer.state.items():
        for name, value in values.items():
            if value.shape == weight.shape:
                values[name] = torch.empty_like(weight).copy_(value)
