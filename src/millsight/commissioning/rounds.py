"""Building a round: its frames, their candidates, and the clusters of both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np

from millsight.commissioning.appearance import AppearanceEncoder, cluster_embeddings
from millsight.commissioning.candidates import (
    MIN_CANDIDATE_SCORE,
    compute_crop_window,
    extract_candidates,
)
from millsight.commissioning.frame_index import FrameIndex, IndexedFrame
from millsight.commissioning.holdout import SPLIT_FRACTIONS, order_for_random_draws
from millsight.commissioning.selection import SelectedFrame, select_frames
from millsight.commissioning.state import CommissioningState, FrameRegion, RoundFrame
from millsight.core.arrays import Array
from millsight.core.output import replace_file
from millsight.core.progress import Progress
from millsight.core.records import Defect, Inspection
from millsight.core.text import escape_surrogates
from millsight.datasets.types import Split
from millsight.imaging.io import read_image
from millsight.runtime.model import ImageModel

RoundStrategy = Literal["auto", "active", "random", "readiness"]
"""How the frames to train on are chosen. A readiness round has none."""
DEFAULT_STRATEGY: RoundStrategy = "auto"

# Where random frames are this often defective, they teach as much as selected ones do.
_MIN_RANDOM_DEFECT_RATE = 0.25
_READINESS_FRACTIONS: dict[Split, float] = {"train": 0, "test": 2 / 3, "val": 1 / 3}
_MEAN_CLUSTER_SIZE = 8


def choose_strategy(state: CommissioningState) -> RoundStrategy:
    """Return "active" if the random frames of `state` show that defects are rare, else "random"."""
    labelled = state.iterate_labelled(*SPLIT_FRACTIONS)
    is_defective = [state.is_defective(frame) for frame in labelled if frame.reason == "random"]
    return "active" if sum(is_defective) < _MIN_RANDOM_DEFECT_RATE * len(is_defective) else "random"


@dataclass(frozen=True)
class RoundBuilder:
    index: FrameIndex
    splits: Mapping[str, Split]
    encoder: AppearanceEncoder
    proposal_model: ImageModel
    copy_directory: Path
    """Receives a copy of each frame, so that its labels outlive the camera's directory."""

    def build_round(
        self,
        state: CommissioningState,
        model: ImageModel | None,
        frame_count: int,
        strategy: RoundStrategy,
        progress: Progress,
    ) -> list[RoundFrame]:
        """Return up to `frame_count` frames that are not in `state`, chosen by `strategy`.

        `model` is the latest one, if any. Regions are numbered from 1.
        """
        if strategy == "auto":
            strategy = choose_strategy(state)
        frame_by_path = {frame.path: frame for frame in self.index.frames}
        selected = self._select_frames(state, model, frame_count, strategy, progress)
        frames = [frame_by_path[entry.path] for entry in selected]
        if not frames:
            return []
        records = self._propose_defects(frames, model)
        candidates = [extract_candidates(record) for record in records]
        candidate_clusters = iter(self._cluster_candidates(frames, candidates).tolist())
        surfaces = [np.median(self.index.get_embeddings(frame), axis=0) for frame in frames]
        surface_clusters = _cluster_by_size(np.array(surfaces)).tolist()
        group_by_frame = dict(zip(self.index.frames, self.index.groups, strict=True))
        region_ids = count(1)
        return [
            RoundFrame(
                id=frame.digest,
                name=escape_surrogates(frame.path.relative_to(self.index.directory).as_posix()),
                file_name=self._copy_frame(frame),
                width=frame.features.width,
                height=frame.features.height,
                metal_columns=frame.features.imaging.metal_columns,
                bits=self.index.bits,
                group=self.index.frames[group_by_frame[frame]].digest,
                split=self.splits[frame.digest],
                round=state.round_count + 1,
                reason=entry.reason,
                cluster=cluster,
                prior_score=entry.score,
                regions=tuple(
                    FrameRegion(
                        id=next(region_ids),
                        box=defect.box,
                        mask=defect.mask,
                        cluster=next(candidate_clusters),
                    )
                    for defect in defects
                ),
            )
            for frame, entry, defects, cluster in zip(
                frames, selected, candidates, surface_clusters, strict=True
            )
        ]

    def _select_frames(
        self,
        state: CommissioningState,
        model: ImageModel | None,
        frame_count: int,
        strategy: RoundStrategy,
        progress: Progress,
    ) -> list[SelectedFrame]:
        seed = state.settings.seed
        pools: dict[Split, list[IndexedFrame]] = {split: [] for split in SPLIT_FRACTIONS}
        for frame in order_for_random_draws(self.index, seed):
            if frame.digest not in state.frames and frame.path.is_file():
                pools[self.splits[frame.digest]].append(frame)
        fractions = _READINESS_FRACTIONS if strategy == "readiness" else SPLIT_FRACTIONS
        drawn = [
            *pools["test"][: round(fractions["test"] * frame_count)],
            *pools["val"][: round(fractions["val"] * frame_count)],
        ]
        train_count = frame_count - len(drawn)
        selected = []
        if strategy == "random":
            drawn += pools["train"][:train_count]
        elif strategy == "active":
            known = [
                frame
                for frame in self.index.frames
                if frame.digest in state.frames and self.splits[frame.digest] == "train"
            ]
            rng = np.random.default_rng([seed, state.round_count])
            pool = pools["train"]
            selected = select_frames(self.index, pool, known, train_count, model, rng, progress)
        return selected + [SelectedFrame(frame.path, "random") for frame in drawn]

    def _propose_defects(
        self, frames: Sequence[IndexedFrame], model: ImageModel | None
    ) -> list[Inspection]:
        """Test frames never get the proposals of `model`, which would bias their labels to it."""
        records = []
        for frame in frames:
            record = None
            if model and self.splits[frame.digest] != "test":
                record = model.inspect(frame.path, min_score=MIN_CANDIDATE_SCORE)
            # A model proposes nothing for a kind of defect that it has not learnt yet.
            if not (record and record.defects):
                record = self.proposal_model.inspect(frame.path, min_score=MIN_CANDIDATE_SCORE)
            records.append(record)
        return records

    def _cluster_candidates(
        self, frames: Sequence[IndexedFrame], candidates: Sequence[Sequence[Defect]]
    ) -> Array:
        embeddings = [np.zeros((0, len(self.index.embedding_scales)))]
        for frame, defects in zip(frames, candidates, strict=True):
            if defects:
                grey = read_image(frame.path, False, self.index.bits)
                windows = [compute_crop_window(defect.box, *grey.shape[::-1]) for defect in defects]
                crops = [grey[y0:y1, x0:x1] for x0, y0, x1, y1 in windows]
                embeddings.append(self.encoder.encode_patches(crops)[0])
        return _cluster_by_size(np.concatenate(embeddings) / self.index.embedding_scales)

    def _copy_frame(self, frame: IndexedFrame) -> str:
        file_name = frame.digest + frame.path.suffix.lower()
        self.copy_directory.mkdir(exist_ok=True)
        replace_file(self.copy_directory / file_name, frame.path.read_bytes())
        return file_name


def _cluster_by_size(embeddings: Array) -> Array:
    return cluster_embeddings(embeddings, math.ceil(len(embeddings) / _MEAN_CLUSTER_SIZE))
