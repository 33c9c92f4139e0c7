"""`train` for images: from the options and the data to a `TrainingJob`."""

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from millsight.api.save_bundle import save_trained_bundle
from millsight.api.train_data import (
    TrainingData,
    build_defect_classes,
    fit_metal_view,
    load_training_data,
    select_method,
    validate_training_data,
)
from millsight.api.train_options import TrainOptions, parse_settings
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError, require_packages
from millsight.core.output import CHECKPOINT_DIRECTORY, open_output_directory
from millsight.core.progress import Progress
from millsight.core.schema import StrictModel
from millsight.datasets.decoded_images import open_decoded_image_cache
from millsight.datasets.types import Sample, filter_by_split
from millsight.evaluation.false_alarms import DEFAULT_FALSE_ALARM_RATES
from millsight.methods.registry import get_method_task, load_method
from millsight.runtime.bundle import MANIFEST_FILE, STARTER_BACKBONE_DIRECTORY, Bundle
from millsight.runtime.factory import resolve_metal_config
from millsight.runtime.manifest import ImageFilters
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.model import ImageModel
from millsight.training.class_inheritance import list_trained_classes
from millsight.training.preprocessing_selection import uses_colour
from millsight.training.quality.inheritance import extend_metal_config
from millsight.training.split_digests import read_split_digests

if TYPE_CHECKING:
    from millsight.training.job import TrainingJob

logger = logging.getLogger(__name__)

_TRAINING_PACKAGES = ("torch", "torchvision", "timm", "nncf", "onnxscript")
_IMAGENET_WEIGHTS = "imagenet"
RETAINING_METHODS = ("detector", "segmenter")
"""The methods that can keep a parent's knowledge without its training images."""
_MIN_REPLAYED_FRACTION = 0.8


def train_image_model(
    sources: list[Path], output_directory: Path, options: TrainOptions, progress: Progress
) -> ImageModel | None:
    """Train on the data sets `sources` with `options`, and write the bundle to `output_directory`.

    Under `torchrun`, only the first process reports to `progress`, writes and returns the model.
    """
    require_packages(*_TRAINING_PACKAGES, extra="train", feature="training")
    parent = _open_parent(options)
    metal_options = _parse_metal_options(options, parent)
    with ExitStack() as stack:
        directory = None
        if os.environ.get("RANK", "0") == "0":
            claim = open_output_directory(output_directory, "train", [MANIFEST_FILE])
            directory = stack.enter_context(claim)
        else:
            progress = Progress()
        cache = stack.enter_context(open_decoded_image_cache())
        data = load_training_data(sources, options, progress, cache)
        job = _build_job(data, output_directory, options, parent, metal_options, stack, progress)
        logger.info("Training %s with %r", job.method, job.settings)
        result = load_method(job.method).fit(job)
        if directory is None or result is None:
            return None
        return save_trained_bundle(directory, job, result, data)


def _open_parent(options: TrainOptions) -> Bundle | None:
    """Return the bundle to start from, if `options` name one and do not contradict it."""
    if options.start_from is None:
        return None
    parent = Bundle.open(options.start_from)
    if parent.manifest.task == "table":
        raise ConfigError(f"{parent.directory}: this model reads tables, not images")
    # Another method can take only the parent's backbone, which spares an offline PC the download.
    continues_method = options.method in (None, parent.manifest.method)
    adds_network = options.settings.get("keep_detector")
    if (continues_method and options.settings) or (options.backbone_weights and not adds_network):
        raise ConfigError(
            f"{parent.directory}: a model to start from brings its own settings and weights; "
            "omit --set and --backbone-weights"
        )
    return parent


def _parse_metal_options(options: TrainOptions, parent: Bundle | None) -> MetalConfig:
    """Return the background and columns of `options`, and failing those the parent's."""
    preprocessing = parent.manifest.preprocessing if parent else None
    values: dict[str, Any] = {"even_lighting": True}
    if preprocessing and preprocessing.metal:
        values |= preprocessing.metal.model_dump(include={"background", "columns"})
    if options.background is not None:
        values["background"] = options.background
    if options.columns is not None:
        values["columns"] = options.columns
    try:
        return MetalConfig.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        raise ConfigError(f"{detail['loc'][0]} = {detail['input']!r}: {detail['msg']}") from error


def _build_job(
    data: TrainingData,
    output_directory: Path,
    options: TrainOptions,
    parent: Bundle | None,
    metal_options: MetalConfig,
    stack: ExitStack,
    progress: Progress,
) -> "TrainingJob":
    """Resolve every default. `stack` holds the process group of a distributed training."""
    method_name = _resolve_method(data, options, parent, progress)
    retained_parent = parent if parent and _needs_retention(parent, method_name, data) else None
    class_names = data.class_names
    if retained_parent:
        kept_names = [entry.name for entry in list_trained_classes(retained_parent)]
        kept_keys = set(map(normalize_class_name, kept_names))
        class_names = kept_names + [
            n for n in class_names if normalize_class_name(n) not in kept_keys
        ]
        progress.say(
            f"Keeping the classes, knowledge and limits of model {retained_parent.id}. To learn "
            "only this data, give that model as --backbone-weights instead."
        )
    classes = build_defect_classes(class_names, options.harmless, parent)
    if not retained_parent:  # Clean images alone can still correct a parent's false alarms.
        validate_training_data(method_name, data)
    task = get_method_task(method_name)
    setting_values = _resolve_settings(method_name, options, parent)
    settings = parse_settings(load_method(method_name).settings_class, setting_values)
    train_samples = filter_by_split(data.samples, "train")
    backbone = None
    if options.backbone_weights:
        backbone = _resolve_backbone_weights(options.backbone_weights)
    elif not parent:
        backbone = _select_default_weights(method_name, settings, train_samples, progress)
    backbone_bundle = backbone if isinstance(backbone, Bundle) else None
    metal = None
    if task != "classification":
        metal = fit_metal_view(train_samples, metal_options, options.seed)
        if retained_parent and (inherited := resolve_metal_config(retained_parent.manifest)):
            metal = extend_metal_config(inherited, metal)
    filters = _resolve_filters(options, parent)
    seconds = None if options.epochs and not options.minutes else options.budget_seconds
    false_alarm_rate = options.false_alarms
    if false_alarm_rate is None:
        false_alarm_rate = DEFAULT_FALSE_ALARM_RATES[task]
    # A checkpoint is resumed only if all of these are unchanged.
    choices = (
        method_name,
        settings.model_dump(),
        seconds,
        options.epochs,
        options.seed,
        options.scale,
        filters,
        metal and metal.model_dump(),
        parent and parent.id,
        backbone_bundle and backbone_bundle.id,
    )
    fingerprint = hashlib.sha256(json.dumps([data.fingerprint, choices]).encode()).hexdigest()[:16]

    from millsight.training.distributed import init_distributed
    from millsight.training.job import TrainingJob

    return TrainingJob(
        method=method_name,
        settings=settings,
        train=train_samples,
        val=filter_by_split(data.samples, "val"),
        classes=classes,
        start_time=options.start_time,
        seconds=seconds,
        epochs=options.epochs,
        seed=options.seed,
        scale=options.scale,
        filters=filters,
        metal=metal,
        false_alarm_rate=false_alarm_rate,
        start_from=parent,
        backbone_weights=backbone if isinstance(backbone, Path) else None,
        backbone_bundle=backbone_bundle,
        retains_parent=retained_parent is not None,
        inherited_epochs=_count_inherited_epochs(
            parent or backbone_bundle, method_name, train_samples
        ),
        checkpoint_directory=output_directory / CHECKPOINT_DIRECTORY,
        fingerprint=fingerprint,
        distributed=stack.enter_context(init_distributed()),
        progress=progress,
    )


def _needs_retention(parent: Bundle, method_name: str, data: TrainingData) -> bool:
    """Return whether training on `data` alone would make the model forget what `parent` knows."""
    if method_name != parent.manifest.method or method_name not in RETAINING_METHODS:
        return False
    seen_count, trained_count = _count_trained_images(parent, data.samples)
    return seen_count < _MIN_REPLAYED_FRACTION * trained_count


def _count_trained_images(bundle: Bundle, samples: list[Sample]) -> tuple[int, int]:
    """Return how many of `samples` `bundle` was trained on, and how many images in all."""
    trained_digests = read_split_digests([bundle])["train"]
    return len(trained_digests & {sample.digest for sample in samples}), len(trained_digests)


def _count_inherited_epochs(
    bundle: Bundle | None, method_name: str, samples: list[Sample]
) -> float:
    """Return the epochs of `bundle`, times the fraction of `samples` that it was trained on."""
    if bundle is None or bundle.manifest.method != method_name:
        return 0.0
    seen_count, _ = _count_trained_images(bundle, samples)
    metadata = bundle.manifest.training
    epochs = metadata.get("epochs", 0) + metadata.get("inherited_epochs", 0)
    return epochs * seen_count / max(len(samples), 1)


def _resolve_method(
    data: TrainingData, options: TrainOptions, parent: Bundle | None, progress: Progress
) -> str:
    """Return the requested method; else the parent's, if the data has defects; else the best."""
    if options.method:
        name, reason = options.method, ""
    elif parent and data.class_names:
        name, reason = parent.manifest.method, ""
    else:
        name, reason = select_method(data.samples, options.settings, data.has_label_table)
    progress.say(f"Method: {name}{reason}.")
    return name


def _resolve_settings(
    method_name: str, options: TrainOptions, parent: Bundle | None
) -> Mapping[str, Any]:
    if parent and parent.manifest.method == method_name and parent.manifest.settings:
        return parent.manifest.settings
    return options.settings


def _resolve_backbone_weights(weights: str | Path) -> Bundle | Path | None:
    """Return the bundle or the file that `weights` names; None for ImageNet's."""
    path = Path(weights)
    if str(path) == _IMAGENET_WEIGHTS and not path.exists():
        return None
    if str(path) == "starter" and not path.exists():
        return Bundle.open(STARTER_BACKBONE_DIRECTORY)
    if (path / MANIFEST_FILE).is_file():
        return Bundle.open(path)
    return path


def _select_default_weights(
    method_name: str, settings: StrictModel, samples: list[Sample], progress: Progress
) -> Bundle | None:
    """Return the starter's backbone if it suits the method, and `samples` are grey."""
    if method_name != "detector" or uses_colour(samples):
        return None
    starter = Bundle.open(STARTER_BACKBONE_DIRECTORY)
    if settings.model_dump().get("backbone") != starter.manifest.settings["backbone"]:
        return None
    progress.say(
        "The weights start from the starter's, so the terms in its model card apply. "
        "--backbone-weights imagenet avoids them."
    )
    return starter


def _resolve_filters(options: TrainOptions, parent: Bundle | None) -> ImageFilters:
    if options.denoise:
        return ("adaptive-median",)
    if parent and parent.manifest.preprocessing:
        return parent.manifest.preprocessing.filters
    return ()
