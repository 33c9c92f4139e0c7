"""Labelling candidates and frames: pure functions from one state to the next."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from millsight.commissioning.state import (
    CatalogueClass,
    CommissioningState,
    FrameRegion,
    RoundFrame,
)
from millsight.core.boxes import Box, clip_boxes
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError
from millsight.core.records import Mask
from millsight.store.request_errors import NotFoundError


class FrameObject(NamedTuple):
    """A defect's class, box and optional outlines. Without a `label` it remains a candidate."""

    label: str | None
    box: Sequence[float]
    mask: Mask | None = None


def get_class(state: CommissioningState, name: str) -> CatalogueClass:
    """Return the class of `state` that is called `name`, in any spelling."""
    for entry in state.classes:
        if normalize_class_name(entry.name) == normalize_class_name(name):
            return entry
    raise NotFoundError(f"there is no class {name!r} in the catalogue")


def get_frame(state: CommissioningState, frame_id: str) -> RoundFrame:
    """Return the frame of `state` that has the id `frame_id`."""
    if frame_id not in state.frames:
        raise NotFoundError(f"there is no frame {frame_id!r} in any round")
    return state.frames[frame_id]


def replace_frames(state: CommissioningState, frames: Iterable[RoundFrame]) -> CommissioningState:
    """Return `state` with `frames` added, each in place of the frame with its id."""
    frames_by_id = {frame.id: frame for frame in frames}
    region_ids = [region.id for frame in frames_by_id.values() for region in frame.regions]
    next_region_id = max(state.next_region_id, max(region_ids, default=0) + 1)
    changes = {"frames": state.frames | frames_by_id, "next_region_id": next_region_id}
    return state.model_copy(update=changes)


def map_regions(
    state: CommissioningState,
    is_selected: Callable[[FrameRegion], bool],
    changes: Mapping[str, Any],
) -> CommissioningState:
    """Return `state` with `changes` made to each region for which `is_selected` is true."""

    def change_frame(frame: RoundFrame) -> RoundFrame:
        regions = (
            region.model_copy(update=changes) if is_selected(region) else region
            for region in frame.regions
        )
        return frame.model_copy(update={"regions": tuple(regions)})

    frames = [frame for frame in state.frames.values() if any(map(is_selected, frame.regions))]
    return replace_frames(state, map(change_frame, frames))


def label_candidates(
    state: CommissioningState, region_ids: Collection[int], label: str | None
) -> CommissioningState:
    """Return `state` with the regions `region_ids` in the class `label`; None means no defect."""
    known_ids = {region.id for frame in state.frames.values() for region in frame.regions}
    selected_ids = set(region_ids)
    if missing_ids := selected_ids - known_ids:
        raise NotFoundError(f"there is no candidate {min(missing_ids)}; its frame may have changed")
    name = None if label is None else get_class(state, label).name
    changes = {"label": name, "is_dismissed": name is None}
    return map_regions(state, lambda region: region.id in selected_ids, changes)


def confirm_frames(
    state: CommissioningState, frame_ids: Iterable[str], surface_label: str | None = None
) -> CommissioningState:
    """Return `state` with the frames `frame_ids` known to have no defect outside their regions.

    Unlabelled candidates stay so. `surface_label` gives all the metal of each frame that class,
    in place of any class that it had as a whole.
    """
    name = None if surface_label is None else get_class(state, surface_label).name
    frames = []
    for region_id, frame_id in enumerate(frame_ids, state.next_region_id):
        frame = get_frame(state, frame_id)
        regions = frame.regions
        if name:
            box = frame.metal_columns[0], 0, frame.metal_columns[1], frame.height
            others = [region for region in regions if region.box != box]
            regions = (*others, FrameRegion(id=region_id, box=box, label=name))
        frames.append(frame.model_copy(update={"regions": regions, "decision": "confirmed"}))
    return replace_frames(state, frames)


def set_frames_aside(state: CommissioningState, frame_ids: Iterable[str]) -> CommissioningState:
    """Return `state` with the frames `frame_ids` excluded as unusable, until they are confirmed."""
    frames = [get_frame(state, frame_id) for frame_id in frame_ids]
    return replace_frames(
        state, (frame.model_copy(update={"decision": "set aside"}) for frame in frames)
    )


def label_frame(
    state: CommissioningState, frame_id: str, objects: Sequence[FrameObject]
) -> CommissioningState:
    """Return `state` with `objects` as all that the frame `frame_id` shows, candidates included."""
    frame = get_frame(state, frame_id)
    cluster_by_box = {region.box: region.cluster for region in frame.regions}
    regions = [region for region in frame.regions if region.is_dismissed]
    for region_id, (label, box, mask) in enumerate(objects, state.next_region_id):
        clipped_box = _clip_to_frame(box, frame)
        regions.append(
            FrameRegion(
                id=region_id,
                box=clipped_box,
                mask=mask or None,
                label=None if label is None else get_class(state, label).name,
                cluster=cluster_by_box.get(clipped_box),
            )
        )
    changes = {
        "regions": tuple(regions),
        "decision": "confirmed",
        "is_rechecked": frame.status == "labelled",
    }
    return replace_frames(state, [frame.model_copy(update=changes)])


def _clip_to_frame(box: Sequence[float], frame: RoundFrame) -> Box:
    x0, y0, x1, y1 = clip_boxes(np.array(box, float), (0, 0, frame.width, frame.height)).tolist()
    if not (x0 < x1 and y0 < y1):
        raise ConfigError(
            f"the box {list(box)} has no area within the {frame.width} x {frame.height} pixels "
            f"of {frame.name}"
        )
    return x0, y0, x1, y1
