"""`demo`: the starter model on simulated strip."""

from pathlib import Path

import numpy as np
from PIL import Image

from millsight.api.inspect import inspect
from millsight.api.line import line
from millsight.api.load import load
from millsight.core.arrays import Pixels
from millsight.core.output import open_output_directory
from millsight.imaging.simulation import (
    DEFECT_GENERATORS,
    add_simulated_defect,
    generate_clean_strip,
)
from millsight.report.results import Summary
from millsight.streaming.sources.simulator import SIMULATOR

_NOTICE = (
    "These images are simulated strip, not real steel. They show how Millsight works, "
    "not how accurate it is."
)
DEMO_COIL_NAME = "simulated-coil"
_LINE_CONFIG = {
    "name": "demo",
    "pixel_mm": 0.5,
    "camera": [{"name": "top"}, {"name": "bottom", "face": "bottom"}],
    "coils": {"name": DEMO_COIL_NAME},
    "simulator": {"width": 1536, "frames": 32, "roll_pitch_rows": 1257},
    "roll": [
        {"name": "work roll", "diameter_mm": 200},
        {"name": "deflector roll", "diameter_mm": 320},
    ],
    "grading": {
        "name": "example",
        "rule": [
            {"name": "roll marks", "periodic": True, "more_than": 3},
            {"name": "long defects", "min_length_mm": 150, "grade": "reject"},
        ],
        "other_classes": "release",
    },
}


def demo(out: str | Path = "millsight-demo") -> Summary:
    """Inspect simulated images and a simulated coil with the starter model.

    Args:
        out: The directory for the images, the results, the coil's files and the store.

    Returns:
        The summary of the images' inspection.
    """
    images = {
        f"pictures/simulated-{name}.png": pixels for name, pixels in _simulate_images().items()
    }
    with open_output_directory(Path(out), "demo", images) as directory:
        for name, pixels in images.items():
            Image.fromarray(pixels).save(directory.get_staging_path(name), compress_level=1)
        directory.commit(last="")
    model = load()
    summary = inspect([Path(out, name) for name in images], out, model=model, notice=_NOTICE)
    line(SIMULATOR, out, config=_LINE_CONFIG, model=model, store=out)
    return summary


def _simulate_images() -> dict[str, Pixels]:
    rng = np.random.default_rng(0)
    images = {f"clean-{index}": generate_clean_strip(rng, 400, 400) for index in range(1, 13)}
    for kind in DEFECT_GENERATORS:
        for index in (1, 2):
            images[f"{kind}-{index}"] = pixels = generate_clean_strip(rng, 400, 400)
            for _ in range(index):
                add_simulated_defect(rng, pixels, kind)
    images["long-frame"] = frame = generate_clean_strip(rng, 2048, 1024)
    for kind in ("line", "hole"):
        add_simulated_defect(rng, frame, kind)
    images["lamp-off"] = generate_clean_strip(rng, 400, 400) // 40
    return images
