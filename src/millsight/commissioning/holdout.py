"""Reserving frames for calibration and readiness, before any score is known.

A random draw from what selection by score has left over would lack the hard frames.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping

from millsight.commissioning.frame_index import FrameIndex, IndexedFrame
from millsight.commissioning.state import CommissioningState
from millsight.datasets.types import Split
from millsight.evaluation.false_alarms import count_required_groups

SPLIT_FRACTIONS: dict[Split, float] = {"train": 0.7, "test": 0.2, "val": 0.1}


def _get_random_key(digest: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {digest}".encode()).digest()


def _list_groups(index: FrameIndex, seed: int) -> list[list[IndexedFrame]]:
    """Return the groups of `index`, and the frames in each, in a random order."""
    frames_by_group = defaultdict(list)
    for frame, group in zip(index.frames, index.groups, strict=True):
        frames_by_group[group].append(frame)
    groups = sorted(
        frames_by_group.values(), key=lambda frames: _get_random_key(frames[0].digest, seed)
    )
    return [
        sorted(frames, key=lambda frame: _get_random_key(frame.digest, seed)) for frames in groups
    ]


def assign_splits(index: FrameIndex, assigned: Mapping[str, Split], seed: int) -> dict[str, Split]:
    """Return `assigned`, which maps digests to splits, with the new frames of `index` added.

    A group stays in one split, and no frame ever changes its split. `seed` orders the groups.
    """
    splits = dict(assigned)
    counts = Counter(splits.values())
    for frames in _list_groups(index, seed):
        present = [splits[frame.digest] for frame in frames if frame.digest in splits]
        split = next(iter(present), None) or min(
            SPLIT_FRACTIONS, key=lambda name: counts[name] / SPLIT_FRACTIONS[name]
        )
        counts[split] += len(frames) - len(present)
        for frame in frames:
            splits.setdefault(frame.digest, split)
    return splits


def order_for_random_draws(index: FrameIndex, seed: int) -> list[IndexedFrame]:
    """Return the frames of `index` shuffled by `seed`, one of each group before any second."""
    ranked = [
        (rank, frame) for frames in _list_groups(index, seed) for rank, frame in enumerate(frames)
    ]
    return [frame for _, frame in sorted(ranked, key=lambda item: item[0])]


def reserve_clean_frames(state: CommissioningState) -> CommissioningState:
    """Return `state` with clean `train` frames moved to `val`, while that has too few of them.

    The highest of n clean scores is exceeded by 1 / (n + 1) of new clean frames, so few frames
    give too low a threshold. About half of the random frames are eligible, and the earliest are
    taken: as `val` grows, frames return to training, and none that was trained on leaves it.
    """
    val_groups = {f.group for f in state.iterate_labelled("val") if not state.is_defective(f)}
    shortage = count_required_groups(state.settings.false_alarms) - len(val_groups)
    train_frames = list(state.iterate_labelled("train"))
    eligible = [
        frame
        for frame in train_frames
        if frame.reason == "random"
        and not state.is_defective(frame)
        and _get_random_key(frame.id, 0)[-1] % 2
    ]
    group_sizes = Counter(frame.group for frame in train_frames)
    reserved = {
        frame.id: frame.model_copy(update={"split": "val"})
        for frame in eligible[: max(shortage, 0)]
        if group_sizes[frame.group] == 1
    }
    return state.model_copy(update={"frames": state.frames | reserved})
