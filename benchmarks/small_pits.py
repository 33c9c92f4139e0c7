"""Default training on small simulated pits in large colour images. Needs a quiet machine.

The surfaces are Severstal's clean frames, tinted. Each split uses the frames of its own split.
"""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import Scoreboard, create_argument_parser
from derived_data import write_once
from training_runs import train_once

import millsight
from millsight.core.arrays import Pixels
from millsight.datasets.formats.base import AnnotatedImage
from millsight.datasets.formats.coco import encode_coco_json
from millsight.datasets.loader import load_dataset
from millsight.imaging.io import read_image
from millsight.imaging.masks import mask_to_polygons

IMAGE_COUNTS = {"train": 700, "test": 300}
DEFECTIVE_FRACTION = 0.4
WIDTH = 1120
MIN_RECALL = 0.8
PIT_SIDE_RANGE = 5, 24
# The fraction of the light that a pit takes from red, green and blue, at its darkest.
PIT_DEPTHS = np.array([0.5, 0.6, 0.7])
MIN_COLUMN_LEVEL = 40


def draw_pit(rng: np.random.Generator, pixels: Pixels) -> tuple[list[int], list[list[float]]]:
    """Darken a random ellipse of `pixels`, and return its box and its polygons."""
    side = np.exp(rng.uniform(*np.log(PIT_SIDE_RANGE)))
    centre = rng.integers(PIT_SIDE_RANGE[1], np.array(pixels.shape[1::-1]) - PIT_SIDE_RANGE[1])
    ellipse = centre.tolist(), (side, side * rng.uniform(1, 1.6)), rng.uniform(0, 180)
    mask = cv2.ellipse(np.zeros(pixels.shape[:2], np.uint8), ellipse, 1, cv2.FILLED)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8) * rng.uniform(0.4, 1)
    x, y, width, height = cv2.boundingRect(mask)
    window = np.s_[y - 3 : y + height + 3, x - 3 : x + width + 3]
    pixels[window] = pixels[window] * (1 - opacity[window][..., None] * PIT_DEPTHS)
    box = [x, y, x + width, y + height]
    return box, mask_to_polygons(mask[y : y + height, x : x + width].copy(), box)


def write_split(source: Path, count: int, directory: Path) -> None:
    rng, images = np.random.default_rng(count), []
    (directory / "images").mkdir(parents=True)
    paths = [sample.path for sample in load_dataset(source).samples if not sample.labels]
    frames = (read_image(path)[:, :WIDTH] for path in paths)
    lit_frames = (frame for frame in frames if frame.mean(axis=0).min() > MIN_COLUMN_LEVEL)
    for index, frame in zip(range(count), lit_frames, strict=False):
        surface = np.vstack([frame, frame[::-1]])
        pixels = (surface[..., None] * rng.uniform(0.8, 1, 3)).astype(np.uint8)
        pit_count = rng.integers(1, 4) * (rng.random() < DEFECTIVE_FRACTION)
        pits = [draw_pit(rng, pixels) for _ in range(pit_count)]
        cv2.imwrite(str(directory / "images" / f"{index}.jpg"), pixels[..., ::-1])
        objects, masks = [("pit", box) for box, _ in pits], [mask for _, mask in pits]
        images.append(AnnotatedImage(f"{index}.jpg", *surface.shape[::-1], objects, masks=masks))
    (directory / "annotations.json").write_bytes(encode_coco_json(images, "Simulated pits"))


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    options, board = parser.parse_args(), Scoreboard()
    train, test = (
        write_once(
            options.work / "small-pits" / split,
            partial(write_split, options.data / "severstal" / split, count),
        )
        for split, count in IMAGE_COUNTS.items()
    )
    model = train_once(train, options.work / "small-pits-model", minutes=options.minutes)
    manifest, metrics = model.bundle.manifest, millsight.evaluate(test, model, split="all")
    print(manifest.method, manifest.settings, f"{metrics['pictures']} test images")
    board.show("minutes of training", manifest.training["minutes"], max_value=options.minutes)
    board.show("pits found", metrics["recall"], MIN_RECALL)
    for key in ("precision", "map50", "missed_share", "false_alarm_share"):
        board.show(key, metrics[key])
    board.exit()


if __name__ == "__main__":
    main()
