"""Local brightness normalisation."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

_BLOCK_SIZE = 16
_WINDOW_BLOCKS = 5


def normalize_local_brightness(tiles: Tensor) -> Tensor:
    """Map uint8 `tiles` (N, H, W, C) to contrast against the local brightness, (N, C, H, W).

    Unlike a tile's mean, this does not depend on where tiles are cut, so seams do not show.
    Weighting each block by its brightness keeps a black background out.
    """
    images = tiles.permute(0, 3, 1, 2).float()
    blocks = avg_pool2d(images, _BLOCK_SIZE).mean(1, keepdim=True) + 1
    sums = avg_pool2d(
        torch.cat([blocks, blocks * blocks], 1), _WINDOW_BLOCKS, 1, _WINDOW_BLOCKS // 2
    )
    gain = interpolate(
        4 * sums[:, :1] / sums[:, 1:], scale_factor=float(_BLOCK_SIZE), mode="bilinear"
    )
    return torch.clamp((images + 1) * gain - 4, max=4.0)
