"""The strips that line.py measures on. They are made once, and kept in the work directory."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from common import write_clean_crops
from derived_data import write_once

from millsight.core.arrays import Array
from millsight.datasets.clean_crops import CROP_SIZE
from millsight.datasets.loader import load_dataset
from millsight.imaging.io import read_image
from millsight.imaging.strip_simulation import SimulatedStrip

WIDTH, ROWS = 4096, 1024
# The period of the simulator's wander and drift, so that the frames can be repeated.
SPARSE, SPARSE_FRAMES = SimulatedStrip(WIDTH, ROWS, defects_per_megapixel=0.04), 117


def load_simulated_frames(work: Path, name: str, strip: SimulatedStrip, count: int) -> list[Array]:
    if not (path := work / f"{name}.npy").exists():
        np.save(path, np.stack([strip.render_frame(index) for index in range(count)]))
    return list(np.load(path))


def prepare_clean_crops(data: Path, work: Path, split: str) -> Path:
    """Return a data set of the clean crops of CR7-DET's `split`."""

    def write_files(directory: Path) -> None:
        write_clean_crops(load_dataset(data / "cr7-det" / split).samples, directory / "good")

    return write_once(work / f"clean-crops-{split}", write_files)


@cache
def load_clean_crops(data: Path, work: Path, split: str) -> list[Array]:
    paths = prepare_clean_crops(data, work, split).glob("good/*")
    return [read_image(path) for path in sorted(paths)]


def measure_texture(crop: Array) -> Array:
    """The variance of grain, mottle and streaks, relative to the brightness."""
    image = crop.astype(np.float32) / crop.mean()
    fine, broad = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (2, 16))
    return np.array(
        [(image - fine).var(), (fine - broad).var(), (image - broad).mean(axis=0).var()]
    )


def fit_clean_strip(crops: list[Array], quantile: float) -> SimulatedStrip:
    """Return clean strip whose grain, mottle and streaks each match `quantile` of the `crops`."""
    components = "grain", "mottle", "streaks"
    flat_strip = SimulatedStrip(WIDTH, CROP_SIZE, margin=0, vignetting=0, defects_per_megapixel=0)
    flat_strip = replace(flat_strip, **dict.fromkeys(components, 0))
    effects = []
    for component in components:
        frame = replace(flat_strip, **{component: 0.05}).render_frame(0)
        effects.append(np.mean([*map(measure_texture, np.hsplit(frame, WIDTH // CROP_SIZE))], 0))
    target = np.quantile([*map(measure_texture, crops)], quantile, axis=0)
    strengths = 0.05 * np.sqrt(np.linalg.solve(np.transpose(effects), target).clip(0))
    settings = dict(zip(components, strengths.tolist(), strict=True))
    return replace(SPARSE, defects_per_megapixel=0, seed=round(100 * quantile), **settings)
