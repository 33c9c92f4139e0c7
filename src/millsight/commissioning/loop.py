"""The labelling loop, whose state is in the files of its output directory."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, get_args

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from millsight.commissioning import labelling
from millsight.commissioning.appearance import AppearanceEncoder
from millsight.commissioning.candidates import load_proposal_model
from millsight.commissioning.export import generate_dataset_files
from millsight.commissioning.frame_index import build_frame_index, require_frame_directory
from millsight.commissioning.holdout import assign_splits, reserve_clean_frames
from millsight.commissioning.imaging_check import check_imaging
from millsight.commissioning.label_audit import MIN_AUDIT_SCORE, SuspectLabel, find_suspect_labels
from millsight.commissioning.readiness import Readiness, assess_readiness
from millsight.commissioning.rounds import DEFAULT_STRATEGY, RoundBuilder, RoundStrategy
from millsight.commissioning.state import (
    MAX_ROUND_SIZE,
    CommissioningSettings,
    CommissioningState,
    RoundFrame,
)
from millsight.commissioning.training_request import TrainingRequest, build_training_request
from millsight.core.errors import ConfigError, DataError, OutputError
from millsight.core.output import STATE_DIRECTORY, open_output_directory, replace_file
from millsight.core.progress import Progress
from millsight.core.records import Inspection
from millsight.datasets.groups import GROUPS_FILE
from millsight.datasets.types import SPLITS, Split
from millsight.runtime.bundle import MANIFEST_FILE, Bundle
from millsight.runtime.model import ImageModel
from millsight.store.request_errors import ConflictError

Parameters = ParamSpec("Parameters")

LABELS_FILE = "labels.json"
_SPLITS_FILE = "splits.json"
_SPLITS_ADAPTER = TypeAdapter(dict[str, Split])


class CommissioningLoop:
    """Holds its output directory until `close`. Threads may share it.

    Attributes:
        imaging: The findings of the imaging check.
        state: The classes, and each round's frames with their candidates and labels.
        model: The latest model, which is in `model_directory`, or None.
    """

    def __init__(
        self,
        frames_directory: Path,
        output_directory: Path,
        embedding_bundle: Bundle,
        setting_changes: dict[str, Any],
        progress: Progress,
    ) -> None:
        """Index `frames_directory`, and resume the state in `output_directory` if it has one.

        `embedding_bundle` gives embeddings and proposals. `setting_changes` replace the stored
        `CommissioningSettings`.
        """
        require_frame_directory(frames_directory)
        if output_directory.resolve() == frames_directory.resolve():
            raise ConfigError(f"{output_directory}: the output directory must not be the frames'")
        self.directory = output_directory
        self.model_directory = output_directory / "model"
        self.copy_directory = output_directory / "frames"
        self._state_lock, self._round_lock = threading.RLock(), threading.Lock()
        self._model_lock = threading.Lock()
        self._records: dict[str, Inspection] = {}
        self.model: ImageModel | None = None
        self._file_lock = _lock_directory(output_directory)
        try:
            self._open(frames_directory, embedding_bundle, setting_changes, progress)
        except BaseException:
            self.close()
            raise

    def _open(
        self, directory: Path, bundle: Bundle, changes: dict[str, Any], progress: Progress
    ) -> None:
        state = CommissioningState.load(self.directory / LABELS_FILE)
        settings = parse_settings(state.settings.model_dump() | changes)
        self.state = state.model_copy(update={"settings": settings})
        metal, encoder = settings.create_metal_config(), AppearanceEncoder(bundle)
        cache_path = self.directory / STATE_DIRECTORY / "frame-index.json"
        index = build_frame_index(directory, encoder, metal, progress, cache_path, self.directory)
        self.imaging = check_imaging(index, metal)
        splits = assign_splits(index, self._load_splits(), settings.seed)
        replace_file(self.directory / _SPLITS_FILE, _SPLITS_ADAPTER.dump_json(splits))
        proposal_model = load_proposal_model(bundle, metal, index.bits)
        self._builder = RoundBuilder(index, splits, encoder, proposal_model, self.copy_directory)
        self.update_state(lambda current: current)
        self.load_model()

    def _load_splits(self) -> dict[str, Split]:
        path = self.directory / _SPLITS_FILE
        try:
            splits = _SPLITS_ADAPTER.validate_json(path.read_bytes()) if path.exists() else {}
        except ValidationError as error:
            raise DataError(f"{path}: it is damaged; restore it, or delete it") from error
        return splits | {frame.id: frame.split for frame in self.state.frames.values()}

    def close(self) -> None:
        """Release the output directory. Every change has been saved already."""
        self._file_lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update_state(
        self,
        change: Callable[Concatenate[CommissioningState, Parameters], CommissioningState],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> None:
        """Save the state that `change` returns for the current one, `arguments` and `keywords`."""
        with self._state_lock:
            state = change(self.state, *arguments, **keywords)
            path = self.directory / LABELS_FILE
            try:
                replace_file(path, state.model_dump_json().encode())
            except OSError as error:
                raise OutputError(f"cannot write {path}: {error.strerror}") from error
            self.state = state

    def count_unused_frames(self, splits: Sequence[Split] | None = None) -> int:
        """Return how many frames of `splits`, by default of all, no round has offered yet."""
        splits = splits or SPLITS
        return sum(
            frame.digest not in self.state.frames and self._builder.splits[frame.digest] in splits
            for frame in self._builder.index.frames
        )

    def start_round(
        self,
        count: int | None = None,
        strategy: RoundStrategy = DEFAULT_STRATEGY,
        progress: Progress | None = None,
    ) -> list[RoundFrame]:
        """Add a round of frames, and return them. The list is empty if no frame is left.

        Args:
            count: The number of frames. By default, the round size.
            strategy: "active" selects the frames to train on by score and appearance, and
                "random" draws them. "auto" draws them unless defects have proved rare.
                "readiness" adds only random held-out frames.
            progress: Receives the fraction done.
        """
        count = self.state.settings.round_size if count is None else count
        if not 1 <= count <= MAX_ROUND_SIZE:
            raise ConfigError(f"count must lie between 1 and {MAX_ROUND_SIZE}, not {count}")
        if strategy not in (names := get_args(RoundStrategy)):
            raise ConfigError(f"strategy must be one of {', '.join(names)}, not {strategy!r}")
        with self._round_lock:
            progress = progress or Progress()
            frames = self._builder.build_round(self.state, self.model, count, strategy, progress)
            self.update_state(_add_round, frames)
        return [self.state.frames[frame.id] for frame in frames]

    def prepare_training(self, minutes: float, work_directory: Path) -> TrainingRequest:
        """Write the data for a training of `minutes` to `work_directory`, without test frames."""
        state = self.state
        request = build_training_request(state, minutes, work_directory, self.model_directory)
        files = generate_dataset_files(
            reserve_clean_frames(state), self.copy_directory, ("train", "val")
        )
        for name, content in files:
            (work_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (work_directory / name).write_bytes(content)
        return request

    def load_model(self) -> None:
        """Make the bundle in `model_directory`, if there is one, the loop's `model`."""
        if (self.model_directory / MANIFEST_FILE).exists():
            model = ImageModel(Bundle.read_files(self.model_directory))
            with self._model_lock:
                self.model, self._records = model, {}

    def is_model_outdated(self) -> bool:
        """Return whether labels or classes have changed since the model was trained."""
        metadata = self.model.bundle.manifest.training if self.model else {}
        return metadata.get("data_fingerprint") != self.state.compute_fingerprint()

    def assess_readiness(self) -> Readiness:
        """Return the model's recall and false alarms on the random test frames, with a verdict."""
        state = self.state
        with self._model_lock:
            if not self.model:
                return Readiness("no model", ["Label the first round, and then train."])
            records = self._inspect_frames(self.model, state.iterate_labelled("test"), None)
            verdicts = {frame_id: record.verdict for frame_id, record in records.items()}
            readiness = assess_readiness(state, self.model.id, verdicts)
            if failure := self.model.bundle.manifest.training.get("failure_to_learn"):
                advice = [f"It learnt nothing, and cannot be used: {failure}.", *readiness.advice]
                return replace(readiness, verdict="not ready", advice=advice)
            return readiness

    def find_suspect_labels(self) -> list[SuspectLabel]:
        """Return the labelled frames that the model contradicts, the most certain first."""
        state = self.state
        with self._model_lock:
            if not self.model:
                return []
            # A frame that is newer than the model was selected because the model fails on it.
            last_round = self.model.bundle.manifest.training.get("rounds", 0)
            frames = [f for f in state.iterate_labelled("train", "val") if f.round <= last_round]
            records = self._inspect_frames(self.model, frames, MIN_AUDIT_SCORE)
        return find_suspect_labels(state, records)

    def _inspect_frames(
        self, model: ImageModel, frames: Iterable[RoundFrame], min_score: float | None
    ) -> dict[str, Inspection]:
        """Records are cached by frame, since a frame's split decides its `min_score`."""
        paths = {frame.id: self.copy_directory / frame.file_name for frame in frames}
        new_ids = [frame_id for frame_id in paths if frame_id not in self._records]
        records = model.inspect_many([paths[frame_id] for frame_id in new_ids], min_score=min_score)
        for frame_id, record in zip(new_ids, records, strict=True):
            if record.verdict == "error":
                raise DataError(f"{paths[frame_id]}: {record.reason}")
            self._records[frame_id] = record
        return {frame_id: self._records[frame_id] for frame_id in paths}

    def export(self, out: str | Path) -> int:
        """Write the labelled frames to the directory `out` as a data set, and return how many."""
        state = self.state
        frame_count = len(list(state.iterate_labelled(*SPLITS)))
        if not frame_count:
            raise ConflictError(f"{self.directory}: no frame is completely labelled yet")
        with open_output_directory(Path(out), "commission-export") as directory:
            for name, content in generate_dataset_files(state, self.copy_directory):
                directory.get_staging_path(name).write_bytes(content)
            directory.commit(last=GROUPS_FILE)
        return frame_count


def parse_settings(values: dict[str, Any]) -> CommissioningSettings:
    """Return `values` as settings, or raise a `ConfigError` that names the first bad one."""
    try:
        settings = CommissioningSettings.model_validate(values)
        settings.create_metal_config()
    except ValidationError as error:
        detail = error.errors()[0]
        raise ConfigError(f"{detail['loc'][0]} = {detail['input']!r}: {detail['msg']}") from error
    return settings


def _lock_directory(directory: Path) -> BaseFileLock:
    try:
        (directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / STATE_DIRECTORY / "lock", timeout=0, thread_local=False)
        lock.acquire()
    except Timeout as error:
        raise OutputError(f"{directory}: another Millsight command is using it") from error
    except OSError as error:
        raise OutputError(f"cannot write {directory}: {error.strerror}") from error
    return lock


def _add_round(state: CommissioningState, frames: list[RoundFrame]) -> CommissioningState:
    """The user may have drawn objects meanwhile, so the regions get their ids only now."""

    def renumber_regions(frame: RoundFrame) -> RoundFrame:
        regions = (
            region.model_copy(update={"id": region.id + state.next_region_id - 1})
            for region in frame.regions
        )
        return frame.model_copy(update={"regions": tuple(regions)})

    return labelling.replace_frames(state, map(renumber_regions, frames))
