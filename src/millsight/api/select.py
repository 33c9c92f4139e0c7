"""`select`: the frames of a directory that are most worth labelling next."""

from pathlib import Path

import numpy as np

from millsight.api.load import resolve_model
from millsight.commissioning.appearance import AppearanceEncoder
from millsight.commissioning.frame_index import build_frame_index
from millsight.commissioning.loop import parse_settings
from millsight.commissioning.selection import SelectedFrame, select_frames
from millsight.core.errors import ConfigError
from millsight.core.output import open_output_directory
from millsight.core.progress import Progress
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import ImageModel, Model


def select(
    frames: str | Path,
    count: int = 50,
    *,
    model: str | Path | Model | None = None,
    labelled: str | Path | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> list[SelectedFrame]:
    """Choose the frames that are most worth labelling next.

    Args:
        frames: A directory of frames.
        count: How many to choose. There are fewer only if `frames` has no more that show metal.
        model: A model of this line. Without one, frames are chosen by their appearance alone.
        labelled: A directory of frames that are labelled already. They are not chosen, and
            frames unlike them are preferred.
        out: A directory to copy the chosen frames to.
        seed: Seeds the random draws.
        progress: Receives messages and the fraction done.

    Returns:
        Each frame's `path`, the `reason` for choosing it, and the model's `score`.
    """
    if count < 1:
        raise ConfigError(f"count must be 1 or more, not {count}")
    metal = parse_settings({"seed": seed}).create_metal_config()
    progress = progress or Progress()
    image_model = None if model is None else resolve_model(model)
    if image_model is not None and not isinstance(image_model, ImageModel):
        raise ConfigError(f"{image_model.bundle.directory}: this model reads tables, not images")
    if image_model:
        metal = image_model.pipeline.preprocessing.metal or metal
    encoder, directory = AppearanceEncoder(Bundle.open(None)), Path(frames)
    output_directory = None if out is None else Path(out)
    index = build_frame_index(directory, encoder, metal, progress, None, output_directory)
    if index.errors:
        progress.say(f"Unreadable and left out: {len(index.errors):,}, such as {index.errors[0]}.")
    known = build_frame_index(Path(labelled), encoder, metal, progress).frames if labelled else []
    known_digests = {frame.digest for frame in known}
    pool = [frame for frame in index.frames if frame.digest not in known_digests]
    rng = np.random.default_rng(seed)
    selected = select_frames(index, pool, known, count, image_model, rng, progress)
    if output_directory:
        with open_output_directory(output_directory, "select") as output:
            for entry in selected:
                name = entry.path.relative_to(directory).as_posix()
                output.get_staging_path(name).write_bytes(entry.path.read_bytes())
            output.commit(last="")
    return selected
