"""HOG and LBP as tensor operations, so that they are part of the exported graph."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

ORIENTATION_COUNT = 9
LBP_RADII = 1, 2, 3
_PATTERN_COUNT = 10
DESCRIPTOR_LENGTH = 2 * 4 * ORIENTATION_COUNT + _PATTERN_COUNT * len(LBP_RADII)
"""Of the descriptor of one plane."""

_NEIGHBOUR_OFFSETS = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)
_LUMA_WEIGHTS = 0.299, 0.587, 0.114
_GAMMA = 0.5
_BLOCK_NORM_EPSILON = 1e-3


def convert_to_grey(images: Tensor) -> Tensor:
    """Map uint8 `images` (N, H, W, C) to grey levels (N, 1, H, W)."""
    planes = images.permute(0, 3, 1, 2).float()
    if planes.shape[1] == 1:
        return planes
    return (planes * planes.new_tensor(_LUMA_WEIGHTS)[:, None, None]).sum(1, keepdim=True).round()


def compute_descriptors(planes: Tensor, cell_size: int) -> Tensor:
    """Return HOG and LBP descriptors of the non-negative `planes` (N, P, H, W), concatenated.

    Each plane gives its LBP histograms, and the mean and spread of its HOG blocks for cells of
    `cell_size` pixels. Pooling over the plane makes them independent of a defect's position.
    """
    flat_planes = planes.flatten(0, 1)
    blocks = compute_hog_blocks(flat_planes[:, None], cell_size)
    mean = blocks.mean((2, 3), keepdim=True)
    parts = [mean.flatten(1), (blocks - mean).abs().mean((2, 3))]
    # In an image, every fourth pixel gives the same histogram for a quarter of the work.
    parts += [
        compute_lbp_histogram(flat_planes, radius, max(cell_size // 4, 1)).sqrt()
        for radius in LBP_RADII
    ]
    return torch.cat(parts, 1).reshape(-1, int(planes.shape[1]) * DESCRIPTOR_LENGTH)


def compute_hog_blocks(plane: Tensor, cell_size: int) -> Tensor:
    """Return unit-length blocks (N, 36, rows, columns) of 2 x 2 cells of `plane` (N, 1, H, W).

    A cell's side is `cell_size` pixels, and neighbouring blocks overlap.
    """
    gamma_corrected = (plane / 255) ** _GAMMA
    gradient_x = gamma_corrected[..., 1:-1, 2:] - gamma_corrected[..., 1:-1, :-2]
    gradient_y = gamma_corrected[..., 2:, 1:-1] - gamma_corrected[..., :-2, 1:-1]
    angles = (
        torch.arange(ORIENTATION_COUNT, device=plane.device)[:, None, None]
        * math.pi
        / ORIENTATION_COUNT
    )
    # A gradient votes for the two orientations that it lies between, and more for the nearer.
    bin_edge = math.cos(math.pi / ORIENTATION_COUNT)
    projections = (gradient_x * angles.cos()).addcmul_(gradient_y, angles.sin()).abs_()
    votes = projections.sub_(bin_edge * (gradient_x.square() + gradient_y.square()).sqrt()).relu_()
    cells = avg_pool2d(votes, cell_size) / (1 - bin_edge)
    halves = slice(None, -1), slice(1, None)
    blocks = torch.cat([cells[..., rows, columns] for rows in halves for columns in halves], 1)
    return blocks / (blocks.square().sum(1, keepdim=True) + _BLOCK_NORM_EPSILON**2).sqrt()


def compute_lbp_histogram(plane: Tensor, radius: int, step: int = 1) -> Tensor:
    """Return the fractions (N, 10) of the 9 uniform patterns in `plane` (N, H, W), and the rest.

    Neighbours lie `radius` pixels away, and every `step`th pixel is counted.
    """

    def get_neighbour_plane(row_offset: int, column_offset: int) -> Tensor:
        top, left = radius * (1 + row_offset), radius * (1 + column_offset)
        bottom, right = top - 2 * radius or None, left - 2 * radius or None
        return plane[:, top:bottom:step, left:right:step]

    centre = get_neighbour_plane(0, 0).contiguous()
    bits = [(get_neighbour_plane(*offset) >= centre).float() for offset in _NEIGHBOUR_OFFSETS]
    brighter_count = sum(bits[1:], bits[0])
    pairs = [bit * bits[index - 1] for index, bit in enumerate(bits)]
    # Each unbroken run of bright neighbours has one pair fewer than it has members.
    is_uniform = brighter_count - sum(pairs[1:], pairs[0]) < 1.5
    patterns = torch.where(is_uniform, brighter_count, _PATTERN_COUNT - 1.0).flatten(1)
    return torch.stack(
        [(patterns == pattern).float().mean(1) for pattern in range(_PATTERN_COUNT)], 1
    )
