"""Merging the fragments of a defect that several windows, or neighbouring cameras, saw."""

from dataclasses import replace

import numpy as np

from millsight.core.arrays import Array
from millsight.core.boxes import Box
from millsight.core.graph import label_connected_components
from millsight.core.records import BUILT_IN_CLASSES
from millsight.runtime.tile_merge import (
    MIN_LINE_ASPECT_RATIO,
    are_collinear,
    compute_max_gap,
    filter_links,
    match_across_tiles,
)
from millsight.streaming.checkpoint import DefectTrack
from millsight.streaming.messages import BORDER_ROWS, DefectFragment, FrameExposure

MAX_SEAM_GAP = 16
"""Boxes of one class that face each other across a seam are merged over this many pixels."""


def merge_tracks(
    tracks: list[DefectTrack], new_tracks: list[DefectTrack], exposure: FrameExposure | None = None
) -> list[DefectTrack]:
    """Return `tracks` and `new_tracks`, with those that are one defect merged.

    `new_tracks` has a track for each fragment of one window, or of an area camera's `exposure`.
    """
    if not new_tracks:
        return tracks
    all_tracks = tracks + new_tracks
    is_same_camera = [track.camera_name == new_tracks[0].camera_name for track in all_tracks]
    if exposure and not exposure.continues_previous and all(is_same_camera):
        return all_tracks
    track_indices = [index for index, track in enumerate(all_tracks) for _ in track.open_ends]
    ends = np.array([end for track in all_tracks for end in track.open_ends], float)
    boxes, windows = ends[:, 0], ends[:, 1]
    fragments = [all_tracks[index].best_fragment for index in track_indices]
    labels = np.array([fragment.label for fragment in fragments])
    # Each matrix has a row for every fragment, and a column for every new fragment.
    new_start = len(ends) - len(new_tracks)
    is_same_class = labels[:, None] == labels[new_start:]
    if exposure and all(is_same_camera):
        is_linked = np.zeros_like(is_same_class)
    else:
        is_linked = _find_window_links(ends, fragments, is_same_class)
    if exposure:
        is_continued = _find_continuations(ends, new_start) & is_same_class
        is_continued &= exposure.continues_previous
        is_linked = np.where(np.array(is_same_camera)[track_indices, None], is_continued, is_linked)
    fragment_links = [(row, new_start + column) for row, column in np.argwhere(is_linked).tolist()]
    if not fragment_links:
        return all_tracks
    strip_box = np.array([windows[:, 0].min(), -np.inf, windows[:, 2].max(), np.inf])
    track_links = [
        (track_indices[first], track_indices[second])
        for first, second in filter_links(fragment_links, boxes, labels, windows, strip_box)
    ]
    merged: dict[int, DefectTrack] = {}
    components = label_connected_components(len(all_tracks), track_links)
    for component, track in zip(components, all_tracks, strict=True):
        merged[component] = _merge_pair(merged[component], track) if component in merged else track
    return list(merged.values())


def split_finished_tracks(
    tracks: list[DefectTrack], min_future_row: float
) -> tuple[list[DefectTrack], list[DefectTrack]]:
    """Split `tracks`, given that no later window shows a row before `min_future_row`.

    Return those that may still grow, and the finished ones that reach their threshold, by row.
    """
    growing, finished = [], []
    for track in tracks:
        track.open_ends = [
            (box, window)
            for box, window in track.open_ends
            if box[3] + _get_max_gap(box) > min_future_row
        ]
        if track.open_ends:
            growing.append(track)
        elif track.best_fragment.score_ratio >= 1:
            finished.append(track)
    return growing, sorted(finished, key=lambda track: track.box[1])


def _find_window_links(ends: Array, fragments: list[DefectFragment], is_same_class: Array) -> Array:
    """Return which `fragments` continue or duplicate which new ones, like `is_same_class`.

    `ends` (N, 2, 4) has the box and the window of each fragment, with the new ones last.
    """
    new_start = len(ends) - is_same_class.shape[1]
    boxes = ends[:, 0]
    is_linked: Array = are_collinear(boxes[:, None], boxes[new_start:]) & is_same_class
    if not new_start:
        return is_linked
    # Adjacent windows share no pixels, so each is padded.
    padded = ends + MAX_SEAM_GAP / 2 * np.array([-1, -1, 1, 1])
    old, new = padded[:new_start, :, None], padded[new_start:]
    is_joined, is_duplicate = match_across_tiles(old[:, 0], new[:, 0], old[:, 1], new[:, 1])
    is_linked[:new_start] |= (is_joined | is_duplicate) & is_same_class[:new_start]
    # Two windows may give one defect different classes, but a built-in class is measured.
    is_harmless = np.array([fragment.harmless for fragment in fragments])
    is_model_class = np.array([fragment.label not in BUILT_IN_CLASSES for fragment in fragments])
    is_relabelled = is_duplicate & (is_harmless[:new_start, None] == is_harmless[new_start:])
    is_relabelled &= is_model_class[:new_start, None] & is_model_class[new_start:]
    is_linked[:new_start] |= is_relabelled
    return is_linked


def _find_continuations(ends: Array, new_start: int) -> Array:
    """Return which fragments meet which new ones across the border of two consecutive frames.

    `ends` (N, 2, 4) has the box and the frame of each fragment; the new ones start at `new_start`.
    """
    boxes, frames, new_boxes = ends[:, 0, None], ends[:, 1, None], ends[new_start:, 0]
    border_row = ends[new_start, 1, 1]
    ends_at_border = (frames[..., 3] == border_row) & (boxes[..., 3] >= border_row - BORDER_ROWS)
    starts_at_border = new_boxes[:, 1] <= border_row + BORDER_ROWS
    overlaps = (boxes[..., 0] <= new_boxes[:, 2]) & (boxes[..., 2] >= new_boxes[:, 0])
    return np.asarray(ends_at_border & starts_at_border & overlaps)


def _merge_pair(first: DefectTrack, second: DefectTrack) -> DefectTrack:
    stronger = max(first, second, key=lambda track: track.best_fragment.score_ratio)
    box = (
        min(first.box[0], second.box[0]),
        min(first.box[1], second.box[1]),
        max(first.box[2], second.box[2]),
        max(first.box[3], second.box[3]),
    )
    open_ends = first.open_ends + second.open_ends
    return replace(stronger, box=box, open_ends=open_ends, area=first.area + second.area)


def _get_max_gap(box: Box) -> float:
    width, length = box[2] - box[0], box[3] - box[1]
    if length > MIN_LINE_ASPECT_RATIO * width:
        return float(compute_max_gap(np.array(length)))
    return MAX_SEAM_GAP
