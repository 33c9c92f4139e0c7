"""The data of a method that learns from clean images: its splits, scale and cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import BinaryIO

import numpy as np

from millsight.core.arrays import Pixels
from millsight.core.errors import DataError
from millsight.datasets.types import Sample
from millsight.evaluation.false_alarms import count_required_groups
from millsight.runtime.manifest import STRIDE, PreprocessingConfig
from millsight.training.data.image_cache import (
    TrainingSample,
    cache_samples,
    extract_cached_tiles,
    is_large_enough,
)
from millsight.training.data.pixel_budget import count_samples_to_reach_pixels
from millsight.training.job import TrainingJob
from millsight.training.preprocessing_selection import uses_colour

_MAX_TILE_SIZE = 384
# Each cell of a map is taken from one tile, which must include the cell's context.
_TILE_OVERLAP = 0.2
_TARGET_SHORT_SIDE = 192
# At half size a crack of one pixel loses contrast, but is still visible.
_MIN_SCALE = 0.5
_MAX_HELD_OUT_FRACTION = 0.25
# Bounds on the images used, in network pixels for each second of the budget.
_TRAINING_PIXELS_PER_SECOND = 3_000_000
_HELD_OUT_PIXELS_PER_SECOND = 100_000
_MIN_BUDGET_SECONDS = 200


@dataclass(frozen=True)
class AnomalyTrainingData:
    preprocessing: PreprocessingConfig
    clean: list[Sample]
    defective: list[Sample]
    held_out: list[Sample]
    """Clean, and of groups that are not trained on."""
    validation_samples: list[Sample]
    cached_images: dict[Sample, TrainingSample]
    """Of `clean` and `defective`, at the model's scale."""

    def sample_inference_tiles(self, samples: Sequence[Sample], max_pixels: float) -> list[Pixels]:
        """Return about `max_pixels` of tiles as inspection cuts them, spread over `samples`."""
        tiles, area = [], 0
        for sample_index, sample in enumerate(samples):
            image_tiles = extract_cached_tiles(self.cached_images[sample], self.preprocessing)
            count = max(1, int(max_pixels / len(samples) / image_tiles[0][..., 0].size))
            for index in np.random.default_rng(sample_index).permutation(len(image_tiles))[:count]:
                tiles.append(np.ascontiguousarray(image_tiles[index]))
                area += image_tiles[index][..., 0].size
            if area > max_pixels:
                break
        return tiles


def prepare_anomaly_data(
    job: TrainingJob, cache_file: BinaryIO, scale: float | None = None, tile: int | None = None
) -> AnomalyTrainingData:
    """Split and cache the job's images. Those with only harmless labels count as clean.

    Args:
        job: The samples and the budget.
        cache_file: Receives the resized training images.
        scale: The method's default scale. Without it, the images' size decides.
        tile: The method's tile size in network pixels. Without it, the images' size decides.
    """
    rng = np.random.default_rng(job.seed)
    train, val = _hold_out_clean_groups(job, rng)
    preprocessing = _choose_preprocessing(job, train, scale, tile)
    job.progress.say(
        f"Images are used in {'colour' if preprocessing.colour else 'grey'} at scale "
        f"{preprocessing.scale:g}. Training on {job.distributed.device}."
    )

    def select_samples(samples: Sequence[Sample], pixels_per_second: float) -> list[Sample]:
        usable = [sample for sample in samples if is_large_enough(sample, preprocessing)]
        shuffled = [usable[index] for index in rng.permutation(len(usable))]
        return limit_to_budget(shuffled, pixels_per_second, job, preprocessing.scale)

    clean = select_samples(train, _TRAINING_PIXELS_PER_SECOND)
    held_out = select_samples(val, _HELD_OUT_PIXELS_PER_SECOND)
    if not clean or not held_out:
        raise DataError(
            f"at scale {preprocessing.scale:g} the clean images are too small to inspect: "
            f"each side must keep {STRIDE // 2} pixels"
        )
    defective = select_samples(
        [_drop_harmless_boxes(job, sample) for sample in job.train if not job.is_clean(sample)],
        _TRAINING_PIXELS_PER_SECOND,
    )
    held_out_defective = select_samples(
        [sample for sample in job.val if not job.is_clean(sample)], _HELD_OUT_PIXELS_PER_SECOND
    )
    samples = clean + defective
    cached = cache_samples(samples, job.class_names, preprocessing, cache_file, masks=True)
    cached_images = dict(zip(samples, cached, strict=True))
    return AnomalyTrainingData(
        preprocessing, clean, defective, held_out, held_out + held_out_defective, cached_images
    )


def limit_to_budget(
    samples: list[Sample], pixels_per_second: float, job: TrainingJob, scale: float
) -> list[Sample]:
    """Return the first `samples`, at least two, that `job` can afford.

    `pixels_per_second` is in pixels at `scale`, for each second of the job's budget.
    """
    max_pixels = pixels_per_second * max(job.nominal_seconds, _MIN_BUDGET_SECONDS)
    return samples[: count_samples_to_reach_pixels(samples, max_pixels, scale) + 1]


def _drop_harmless_boxes(job: TrainingJob, sample: Sample) -> Sample:
    keep_mask = [not job.is_harmless(label) for label in sample.labels]
    labels = tuple(compress(sample.labels, keep_mask))
    return replace(sample, boxes=sample.boxes[keep_mask], labels=labels)


def _choose_preprocessing(
    job: TrainingJob, train: Sequence[Sample], default_scale: float | None, tile: int | None
) -> PreprocessingConfig:
    previous = job.start_from.manifest if job.start_from else None
    if previous and previous.task == "anomaly" and previous.preprocessing:
        default_scale = previous.preprocessing.scale
    short_side = float(np.median([min(sample.width, sample.height) for sample in train]))
    fitted_scale = min(max(_TARGET_SHORT_SIDE / short_side, _MIN_SCALE), 1)
    scale = round(job.scale or default_scale or fitted_scale, 4)
    # A large image is cut into tiles like the images that the threshold was set on.
    long_side = np.percentile([max(sample.width, sample.height) for sample in train], 90) * scale
    tile = tile or int(np.clip(round(long_side / STRIDE) * STRIDE, 2 * STRIDE, _MAX_TILE_SIZE))
    return job.create_preprocessing(
        colour=uses_colour(job.train), scale=scale, tile=tile, overlap=_TILE_OVERLAP
    )


def _hold_out_clean_groups(
    job: TrainingJob, rng: np.random.Generator
) -> tuple[list[Sample], list[Sample]]:
    """Return the clean training and validation samples.

    Groups move to validation until they can show the false-alarm rate, or are a quarter of all.
    """
    train = list(filter(job.is_clean, job.train))
    val = list(filter(job.is_clean, job.val))
    train_groups = {sample.group for sample in train}
    defective_groups = {sample.group for sample in job.train if not job.is_clean(sample)}
    held_out_count = len({sample.group for sample in val})
    required_count = min(
        count_required_groups(job.false_alarm_rate),
        _MAX_HELD_OUT_FRACTION * (len(train_groups) + held_out_count),
    )
    move_count = min(max(math.ceil(required_count), 1) - held_out_count, len(train_groups) - 1)
    movable_groups = sorted(train_groups - defective_groups)
    order = rng.permutation(len(movable_groups))
    moved_groups = {movable_groups[index] for index in order[: max(move_count, 0)]}
    if not val and not moved_groups:
        raise DataError(
            "too few different clean images, or groups, to set a threshold on: "
            f"{len(train_groups)} clean groups, of which none can be held out"
        )
    return (
        [sample for sample in train if sample.group not in moved_groups],
        val + [sample for sample in train if sample.group in moved_groups],
    )
