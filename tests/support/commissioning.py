"""States and simulated frames for the commissioning tests."""

from millsight.commissioning.state import (
    CatalogueClass,
    CommissioningState,
    FrameRegion,
    RoundFrame,
)
from support.common import make_strip_image, save_image

FRAME_SIDE = 128


def make_round_frame(index, regions=(), **values):
    defaults = {
        "id": f"{index:016x}",
        "name": f"{index}.png",
        "file_name": f"{index}.png",
        "width": 100,
        "height": 50,
        "metal_columns": (0, 100),
        "bits": None,
        "group": str(index),
        "split": "train",
        "round": 1,
        "reason": "random",
        "cluster": 0,
    }
    return RoundFrame(**defaults | values, regions=regions)


def make_region(region_id, label=None):
    return FrameRegion(id=region_id, box=(10, 10, 20, 20), label=label)


def make_state(frames, class_names=("pit", "scale")):
    return CommissioningState(
        classes=[CatalogueClass(name=name) for name in class_names],
        frames={frame.id: frame for frame in frames},
        next_region_id=1000,
    )


def write_simulated_frames(directory, count, first_seed=0):
    """Every second frame has a hole. Returns its box, or None, by file name."""
    boxes = {}
    for seed in range(first_seed, first_seed + count):
        kind = "hole" if seed % 2 else None
        generated = make_strip_image(seed, FRAME_SIDE, FRAME_SIDE, kind)
        pixels, boxes[f"f{seed}.png"] = generated if kind else (generated, None)
        save_image(pixels, directory / f"f{seed}.png", compress_level=1)
    return boxes


def label_with_true_boxes(loop, frames, boxes):
    if not loop.state.classes:
        loop.add_class("pit")
    for frame in frames:
        loop.label_frame(frame.id, [("pit", boxes[frame.name])] if boxes[frame.name] else [])
