"""Choosing the segmenter's scale and size from the data."""

import numpy as np

from millsight.core.boxes import compute_box_sizes
from millsight.methods.segmenter.settings import PresetName, SegmenterSettings
from millsight.runtime.manifest import STRIDE, PreprocessingConfig
from millsight.training.job import TrainingJob
from millsight.training.preprocessing_selection import uses_colour

# Halvings are the only resizes that cost next to nothing.
_SCALES = 0.125, 0.25, 0.5, 1.0
# All but the thinnest tenth of the defects stay this many pixels across. A large box can hold a
# thin crack, so below half size they must stay far wider.
_MIN_DEFECT_SIDES = 24, 24, 5.5, 0
_MIN_FRAME_SIDE = 96
# Image-level labels give no size. A thin defect then counts as this fraction of a frame's side.
_ASSUMED_DEFECT_FRACTION = 0.03
_MIN_DEFECTIVE_FOR_STANDARD = 500
# Loading and quantising the pretrained backbone would take most of a shorter budget.
_MIN_SECONDS_FOR_PRETRAINED = 60


def choose_preprocessing(job: TrainingJob) -> PreprocessingConfig:
    """Return the smallest scale that keeps the small defects, unless `job` fixes one."""
    parent = job.weights_bundle.manifest if job.weights_bundle else None
    inherited = parent.preprocessing if parent and parent.method == job.method else None
    scale = job.scale or (inherited.scale if inherited else _choose_scale(job))
    width = np.median([sample.width for sample in job.train]) * scale
    return job.create_preprocessing(
        colour=inherited.colour if inherited else uses_colour(job.train),
        scale=scale,
        tile=max(round(width / STRIDE), 2) * STRIDE,
        whole_frames=True,
    )


def _choose_scale(job: TrainingJob) -> float:
    located = [sample for sample in job.train if sample.labels and not sample.is_image_level]
    if located:
        defect_sides = [compute_box_sizes(sample.boxes).min(axis=1) for sample in located]
        thin_side = np.percentile(np.concatenate(defect_sides), 10)
    else:
        area = np.median([sample.width * sample.height for sample in job.train])
        thin_side = _ASSUMED_DEFECT_FRACTION * np.sqrt(area)
    frame_side = np.median([min(sample.width, sample.height) for sample in job.train])
    for scale, min_side in zip(_SCALES, _MIN_DEFECT_SIDES, strict=True):
        if thin_side * scale >= min_side and frame_side * scale >= _MIN_FRAME_SIDE:
            return scale
    return _SCALES[-1]


def choose_preset(job: TrainingJob) -> PresetName:
    """Return the preset for the data of `job`. A small set needs pretrained weights."""
    if (bundle := job.weights_bundle) and bundle.manifest.method == job.method:
        return SegmenterSettings.model_validate(bundle.manifest.settings).preset or "standard"
    defective_count = sum(bool(sample.labels) for sample in job.train)
    if defective_count >= _MIN_DEFECTIVE_FOR_STANDARD:
        return "standard"
    return "pretrained" if job.nominal_seconds >= _MIN_SECONDS_FOR_PRETRAINED else "large"
