"""Pretrained timm backbones, from the hub or from a file."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from millsight.core.errors import ConfigError, MillsightError

STRIDES = (8, 16, 32)
MOBILENET_V4_SMALL = "mobilenetv4_conv_small.e2400_r224_in1k"
RESNET_18 = "resnet18.a1_in1k"
RESNET_50 = "resnet50.a1_in1k"
# A CPU without these instructions emulates bfloat16, slowly.
_HAS_BFLOAT16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
RESNET_50_PIXELS_PER_SECOND = 700_000 if _HAS_BFLOAT16 else 390_000
"""About how many pixels a second two cores train a detector on it at."""
_LAST_STAGE_BLOCKS = 3
# In the middle stages a few activations reach 200 times the median, and would waste INT8's range.
_MAX_ACTIVATION = 24.0


class PretrainedWeightsError(MillsightError):
    """The hub cannot be reached, or does not have them."""


class BackboneBase(nn.Module):
    """Returns feature maps at `STRIDES`, with `channels` channels."""

    channels: list[int]
    pretrained = False

    def freeze_early_layers(self) -> None:
        """Stop training the first layers. A backbone without pretrained weights ignores this."""


class TimmBackbone(BackboneBase):
    def __init__(self, name: str, channels: int, pretrained: bool | Path, **options: Any) -> None:
        """Create timm's model `name` for `channels` input channels, with `options` for timm.

        `pretrained` is True for the hub's weights, a safetensors file or its directory, or False.
        """
        super().__init__()
        self.pretrained = bool(pretrained)
        if isinstance(pretrained, Path) and pretrained.is_dir():
            pretrained = pretrained / f"{name}.safetensors"
        self.body: Any = _create_feature_extractor(name, channels, pretrained, options)
        info = self.body.feature_info
        if tuple(info.reduction()) != STRIDES:
            raise ConfigError(f"backbone {name} has no feature maps at strides {STRIDES}")
        self.channels = info.channels()
        # MobileNets end in a wide 1 x 1 layer, and a long last stage, that serve ImageNet only.
        last = getattr(self.body, "blocks", [None])[-1]
        if isinstance(last, nn.Sequential) and type(last[0]).__name__ == "ConvBnAct":
            self.channels[-1] = self.body.blocks[-1][0].conv.in_channels
            self.body.blocks[-1] = nn.Identity()
            self.body.blocks[-2] = self.body.blocks[-2][:_LAST_STAGE_BLOCKS]
            self.body.blocks[-3] = _cap_last_blocks(self.body.blocks[-3], block_count=2)
        for stage_name in ("layer2", "layer3"):
            for block in getattr(self.body, stage_name, ()):
                _cap_relus(block)

    def freeze_early_layers(self) -> None:
        """They cost most to train, and ImageNet's edges and textures suit metal as they are."""
        body, early = self.body, []
        if hasattr(body, "conv_stem"):
            early = [body.conv_stem, body.bn1, *body.blocks[:2]]
        elif hasattr(body, "layer1"):
            early = [body.conv1, body.bn1, body.layer1]
        for layer in early:
            layer.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> list[Tensor]:
        # bfloat16 doubles a ResNet's speed, and does nothing for depthwise networks.
        if self.training and _HAS_BFLOAT16 and images.is_cpu and hasattr(self.body, "layer1"):
            with torch.autocast("cpu"):
                return [features.float() for features in self.body(images)]
        return list(self.body(images))


def _cap_last_blocks(stage: nn.Sequential, block_count: int) -> nn.Sequential:
    """Return `stage` with a `Hardtanh` after its last blocks. The weights keep their keys."""
    capped = nn.Sequential()
    for index, (name, block) in enumerate(stage.named_children()):
        capped.add_module(name, block)
        if index >= len(stage) - block_count:
            capped.add_module(f"{name}_cap", nn.Hardtanh(-_MAX_ACTIVATION, _MAX_ACTIVATION))
    return capped


def _cap_relus(block: nn.Module) -> None:
    """Replace each ReLU of `block` with a `Hardtanh`."""
    for name, layer in list(block.named_children()):
        if isinstance(layer, nn.ReLU):
            block.add_module(name, nn.Hardtanh(0, _MAX_ACTIVATION, inplace=True))


def _create_feature_extractor(
    name: str, channels: int, pretrained: bool | Path, options: dict[str, Any]
) -> Any:
    if not timm.is_model(name) or ":" in name:
        raise ConfigError(f"timm has no backbone called {name}")
    options.setdefault("drop_path_rate", 0.15)
    if isinstance(pretrained, Path):
        _require_safetensors(pretrained)
        options["pretrained_cfg_overlay"] = {"file": str(pretrained)}
    logging.getLogger("timm").setLevel(logging.ERROR)  # It warns of the unused classifier.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        body: nn.Module = timm.create_model(
            name,
            pretrained=bool(pretrained),
            features_only=True,
            out_indices=(-3, -2, -1),
            in_chans=channels,
            **options,
        )
    except Exception as error:  # The hub's client raises many kinds.
        if isinstance(pretrained, Path):
            raise ConfigError(f"{pretrained}: these are not weights for {name}") from error
        raise PretrainedWeightsError(
            f"cannot get the pretrained weights of {name} ({type(error).__name__}). On a PC with "
            f"internet, download model.safetensors from https://huggingface.co/timm/{name} and "
            "pass it as --backbone-weights. --backbone-weights starter needs no download."
        ) from error
    if isinstance(pretrained, Path):
        # timm loads feature extractors leniently: another network's file would leave it random.
        with safe_open(pretrained, "pt") as file:
            stored = set(file.keys())
        if dict(body.named_parameters()).keys() - stored:
            raise ConfigError(f"{pretrained}: these are not weights for {name}")
    return body


def _require_safetensors(path: Path) -> None:
    try:
        if path.suffix != ".safetensors":
            raise SafetensorError(
                "its name must end in .safetensors; pickled weights are not loaded"
            )
        with safe_open(path, "pt"):
            pass
    except (SafetensorError, OSError) as error:
        raise ConfigError(f"{path}: cannot read backbone weights: {error}") from error
