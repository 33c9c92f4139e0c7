"""The evidence of `accept` from labelled frames: which frames count, and running them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from millsight.api.accept_line_run import LabelledRun
from millsight.api.image_evaluation import select_split
from millsight.api.line import line
from millsight.core.arrays import Pixels
from millsight.core.errors import ConfigError, DataError
from millsight.core.progress import Progress
from millsight.core.records import BUILT_IN_CLASSES
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Dataset, Sample
from millsight.evaluation.acceptance.evidence import Evidence, StripEvidence
from millsight.evaluation.class_mapping import ClassMapping, ClassMapSource
from millsight.imaging.files import get_natural_sort_key
from millsight.runtime.model import ImageModel
from millsight.streaming.config import LineConfig
from millsight.streaming.workers.window_inference import get_line_preprocessing
from millsight.training.split_digests import read_split_digests

# No other key is taken over, so that a test signals nothing to the plant.
_LINE_KEYS = {"pixel_mm", "speed_m_per_min", "line_rate_hz", "encoder", "screen"}
_CAMERA_KEYS = {"kind", "head", "overlap_rows", "background", "columns", "even_lighting", "bits"}
_TRAINED_CAUSE = "the model was trained or tuned on them"
_RELATED_CAUSE = "they are copies, or of the same part or coil, as frames that the model has seen"
_UNUSABLE_CAUSE = "they cannot be read, or have no usable label"


class _Selection(NamedTuple):
    runs: dict[str, list[Sample]]
    """The frames of each run of the line, by its name."""
    excluded: dict[str, list[str]]
    notes: list[str]


def build_test_config(config: LineConfig, camera_name: str | None, consecutive: bool) -> LineConfig:
    """Return the geometry and the imaging of `config`, for its one camera `camera_name`.

    Unless the frames are `consecutive`, each is a separate exposure.
    """
    cameras = [camera for camera in config.camera if camera_name in (None, camera.name)]
    if len(cameras) != 1:
        names = ", ".join(camera.name for camera in config.camera)
        raise ConfigError(f"name the frames' camera with --camera; there are: {names}")
    camera = cameras[0].model_dump(include=_CAMERA_KEYS, exclude_unset=True)
    if not consecutive:
        camera |= {"kind": "area", "overlap_rows": 0}
    content = config.model_dump(include=_LINE_KEYS, exclude_unset=True)
    return LineConfig.model_validate(content | {"camera": [camera], "store": {"crop_megabytes": 0}})


def collect_frame_evidence(
    data: Path,
    model: ImageModel,
    config: LineConfig,
    *,
    consecutive: bool,
    split: str | None,
    class_map: ClassMapSource,
    progress: Progress,
) -> Evidence:
    """Run `model` on the labelled frames at `data`, as the line in `config` does.

    `config` is from `build_test_config`. The keywords are those of `millsight.accept`.
    """
    get_line_preprocessing(model.bundle)
    class_names = list(dict.fromkeys([*(entry.name for entry in model.classes), *BUILT_IN_CLASSES]))
    mapping = ClassMapping(class_map, class_names)
    dataset = load_dataset(data)
    selection = _select_frames(dataset, model, split, consecutive)
    samples = [sample for members in selection.runs.values() for sample in members]
    checksum = hashlib.sha256()
    for sample in samples:
        checksum.update(ascii((sample.digest, sample.labels, sample.boxes.tolist())).encode())
    counts = iter(range(1, len(samples) + 1))

    def report_progress(frames: Iterator[Pixels]) -> Iterator[Pixels]:
        for frame, count in zip(frames, counts, strict=False):
            progress.advance(count / len(samples), f"{count:,} of {len(samples):,} frames")
            yield frame

    strips: list[StripEvidence] = []
    content = config.model_dump(exclude_unset=True)
    with TemporaryDirectory(prefix="millsight-accept-") as directory:
        for index, (name, members) in enumerate(selection.runs.items()):
            run = LabelledRun(members, dataset.root, model, config)
            frames, output_directory = (
                report_progress(run.read_frames()),
                Path(directory, str(index)),
            )
            summary = line(frames, output_directory, config=content, model=model, store=directory)
            coil = replace(summary.coils[0], name=name)
            strips.append(run.build_evidence(coil, mapping, consecutive))
    return Evidence(
        strips=strips,
        mode="coils" if consecutive else "frames",
        model_ids=[model.id],
        class_names=class_names,
        harmless_names=set(map(mapping.map_label, model.harmless_names)),
        class_map=mapping.pairs,
        data_checksum=checksum.hexdigest(),
        frame_count=len(samples),
        excluded_frames=selection.excluded,
        notes=selection.notes,
    )


def _select_frames(
    dataset: Dataset, model: ImageModel, split: str | None, consecutive: bool
) -> _Selection:
    digests = read_split_digests([model.bundle])
    split, samples = select_split(dataset, digests, split)
    notes = [] if split == "all" else [f"Only the data's {split} split was scored."]
    seen_digests = digests["train"] | digests["val"]

    def get_group(sample: Sample) -> object:
        return sample.path.parent if consecutive else sample.group

    seen_groups = {get_group(item) for item in dataset.samples if item.digest in seen_digests}
    excluded: dict[str, list[str]] = defaultdict(list)
    eligible = []
    for sample in samples:
        if get_group(sample) in seen_groups:
            cause = _TRAINED_CAUSE if sample.digest in seen_digests else _RELATED_CAUSE
            excluded[cause].append(sample.path.as_posix())
        else:
            eligible.append(sample)
    if not eligible:
        raise DataError(
            f"{dataset.root}: the model was trained or tuned on these {len(samples):,} frames, or "
            "on others of the same coils. An acceptance test needs frames that it has never seen"
        )
    directories = {sample.path.parent for sample in samples}
    unusable = {
        issue.path.as_posix()
        for issue in dataset.problems
        if issue.left_out and (split == "all" or issue.path.parent in directories)
    }
    if unusable:
        excluded[_UNUSABLE_CAUSE] = sorted(unusable)
    if consecutive:
        return _Selection(_group_by_directory(eligible, dataset.root), dict(excluded), notes)
    distinct = list({sample.digest: sample for sample in eligible}.values())
    if copy_count := len(eligible) - len(distinct):
        notes.append(f"Identical copies of a frame, which were not scored again: {copy_count:,}.")
    return _Selection({"frames": distinct}, dict(excluded), notes)


def _group_by_directory(samples: Sequence[Sample], root: Path) -> dict[str, list[Sample]]:
    runs: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda item: get_natural_sort_key(item.path.as_posix())):
        directory = sample.path.parent
        name = directory.relative_to(root).as_posix() if root in directory.parents else ""
        runs[name or directory.resolve().name].append(sample)
    return runs
