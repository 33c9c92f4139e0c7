"""The segmenter as the registry sees it, and its training."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from millsight.core.arrays import Array, Pixels
from millsight.core.errors import DataError
from millsight.core.parallel import WORKER_COUNT
from millsight.datasets.types import Sample
from millsight.methods.segmenter.bag_sampling import BagSampler
from millsight.methods.segmenter.export import SegmenterData, build_bundle
from millsight.methods.segmenter.factory import create_network
from millsight.methods.segmenter.frame_cache import CachedFrame, cache_frames
from millsight.methods.segmenter.loss import compute_bag_loss, compute_segmentation_loss
from millsight.methods.segmenter.network import SegmenterNetwork
from millsight.methods.segmenter.preprocessing import choose_preprocessing, choose_preset
from millsight.methods.segmenter.sampling import CROP_PIXELS, CropSampler
from millsight.methods.segmenter.settings import SegmenterSettings
from millsight.methods.segmenter.validation import score_frames
from millsight.runtime.manifest import STRIDE, PreprocessingConfig
from millsight.runtime.segmentation.network_input import normalize_exposure, pack_patches
from millsight.training.data.image_cache import is_large_enough
from millsight.training.data.pixel_budget import (
    count_samples_to_reach_pixels,
)
from millsight.training.export.torch_session import TorchSession
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.retention.distillation import DensePrediction
from millsight.training.retention.provisional_classes import (
    detach_retained_classes,
    find_provisional_classes,
)
from millsight.training.retention.retainer import RETENTION_RECIPE, KnowledgeRetainer
from millsight.training.supervised_trainer import SupervisedTrainer

_CUDA_BATCH_FACTOR = 4
# Far below the detector's, since this loss is a mean over classes and cells, and not a sum.
_DISTILLATION_WEIGHT = 0.8
_CALIBRATION_TEXTURE_COUNT = 64
# The few layers that a retained parent adapts have converged by then.
_MAX_RETENTION_EPOCHS = 100
_MIN_DEFECTIVE_TO_ADAPT_NECK = 100
_MAX_DECODING_FRACTION = 0.12
# Validation is bounded in source pixels, so that it fits any budget.
_VALIDATION_PIXELS_PER_SECOND = 1_000_000
_MIN_VALIDATION_PIXELS = 100_000_000
_MONITORED_PIXELS = 60_000_000


def fit_segmenter(job: TrainingJob[SegmenterSettings]) -> TrainingResult | None:
    """Train, export and calibrate a segmenter for `job`. Only the main process has a result."""
    rng = np.random.default_rng(job.seed)
    preprocessing = choose_preprocessing(job)
    job = replace(job, settings=SegmenterSettings(preset=job.settings.preset or choose_preset(job)))
    if job.retains_parent and not job.epochs:
        job = replace(job, epochs=_MAX_RETENTION_EPOCHS)
    job.progress.say(
        f"Images are used whole, in {'colour' if preprocessing.colour else 'grey'} at scale "
        f"{preprocessing.scale:g}, by the {job.settings.preset} network. "
        f"Training on {job.distributed.device}."
    )
    train_samples = _shuffle_usable(job.train, preprocessing, rng)
    if not any(sample.labels or job.retains_parent for sample in train_samples):
        raise DataError(
            f"the segmenter needs labelled defects, in images of at least {STRIDE // 2} pixels "
            f"a side at scale {preprocessing.scale:g}"
        )
    val_pixels = max(_VALIDATION_PIXELS_PER_SECOND * job.nominal_seconds, _MIN_VALIDATION_PIXELS)
    val_samples = [job.val[index] for index in rng.permutation(len(job.val))]
    val_samples = val_samples[: count_samples_to_reach_pixels(val_samples, val_pixels)]
    usable_val_samples = _shuffle_usable(val_samples, preprocessing, rng)
    monitored_count = count_samples_to_reach_pixels(usable_val_samples, _MONITORED_PIXELS)
    names = job.class_names
    timeout = job.seconds and _MAX_DECODING_FRACTION * job.seconds
    with tempfile.TemporaryFile() as train_file, tempfile.TemporaryFile() as val_file:
        frames = cache_frames(train_samples, names, preprocessing, train_file, timeout)
        if len(frames) < len(train_samples):
            job.progress.say(f"The budget allows {len(frames):,} of the training images.")
        val_frames = cache_frames(usable_val_samples, names, preprocessing, val_file)
        monitored_frames = val_frames[:monitored_count]
        channel_count = 3 if preprocessing.colour else 1
        network = create_network(job, frames, channel_count)
        retainer = None
        if job.retains_parent:
            _freeze_for_retention(job, network)
            retainer = KnowledgeRetainer(job, network, _predict_densely, channel_count)
        val_area = sum(frame.pixels.shape[0] * frame.pixels.shape[1] for frame in val_frames)
        metric_names = ["Dice of defects", "frame AUROC"]
        # The first metric is the one that the status line shows.
        order = slice(None, None, 1 if any(frame.masks for frame in monitored_frames) else -1)
        trainer = SupervisedTrainer(
            job,
            network,
            lambda average: score_frames(TorchSession(average), monitored_frames)[order],
            metric_names[order][0],
            RETENTION_RECIPE if retainer else network.recipe,
            export_seconds=network.export_seconds + val_area / network.calibrated_pixels_per_second,
        )
        _train_network(job, trainer, network, frames, retainer)
        if not job.distributed.is_main_process:
            return None
        job.progress.advance(1.0, "exporting")
        metadata = trainer.build_metadata()
        metadata["validated_by"] = metric_names[order]
        trained, textures = trainer.best_network, None
        if retainer:
            trained = retainer.build_plain_network(trained)
            textures = _pack_textures(retainer.distiller.sample_images(_CALIBRATION_TEXTURE_COUNT))
        data = SegmenterData(preprocessing, frames, val_frames, val_samples, textures)
        return build_bundle(job, data, trained.cpu(), metadata)


def _freeze_for_retention(job: TrainingJob, network: SegmenterNetwork) -> None:
    """Leave only the head trainable, and the neck too for a new class or many defects.

    Small changes to the body compound on real frames, whatever their bound on textures.
    """
    defective_count = sum(bool(sample.labels) for sample in job.train)
    has_new_class = len(job.classes) > len(job.retained_classes)
    network.requires_grad_(False)
    network.head.requires_grad_(True)
    network.laterals.requires_grad_(
        has_new_class or defective_count >= _MIN_DEFECTIVE_TO_ADAPT_NECK
    )


def _pack_textures(images: Pixels) -> Pixels:
    return pack_patches(np.stack([normalize_exposure(image) for image in images]))


def _predict_densely(network: SegmenterNetwork, images: Pixels) -> DensePrediction:
    device = next(network.parameters()).device
    logits, features = network(torch.from_numpy(_pack_textures(images)).to(device))
    by_class = logits.unflatten(1, (-1, 4)).flatten(2).transpose(1, 2)
    return DensePrediction(by_class, None, features.mean((2, 3)).sqrt())


def _shuffle_usable(
    samples: Sequence[Sample], preprocessing: PreprocessingConfig, rng: np.random.Generator
) -> list[Sample]:
    """Return the samples that are large enough, with each class spread over the order."""
    usable = [
        samples[index]
        for index in rng.permutation(len(samples))
        if is_large_enough(samples[index], preprocessing)
    ]
    # A short budget decodes only the first of them, which must show every class.
    first_sample_by_label = {
        label: sample for sample in reversed(usable) for label in sample.labels
    }
    return list(dict.fromkeys([*first_sample_by_label.values(), *usable]))


def _train_network(
    job: TrainingJob,
    trainer: SupervisedTrainer[SegmenterNetwork],
    network: SegmenterNetwork,
    frames: list[CachedFrame],
    retainer: KnowledgeRetainer[SegmenterNetwork] | None,
) -> None:
    """Train on crops of the located defects, and on whole frames that have only a label."""
    device, class_count = job.distributed.device, len(job.classes)
    batch_size = network.recipe.max_batch_size * (1 if device.type == "cpu" else _CUDA_BATCH_FACTOR)
    seed = job.seed, job.distributed.rank, trainer.state.step
    located_frames = [frame for frame in frames if not frame.is_image_level]
    located_count = sum(bool(frame.masks) for frame in frames)
    bag_count = len(frames) - len(located_frames)
    if not (located_count or bag_count):  # Clean frames alone correct a retained parent.
        located_count = len(frames)
    # A located defect says much more than a label does, so a few of them get half of the steps.
    bag_fraction = min(bag_count / (bag_count + located_count), 0.5) if located_count else 1
    bags = BagSampler(frames, class_count, batch_size * CROP_PIXELS, seed) if bag_count else None

    provisional_classes = find_provisional_classes(job)

    def compute_maps(pixels: Pixels, targets: Array) -> Tensor:
        shows_provisional = targets[:, provisional_classes].reshape(len(pixels), -1).any(axis=1)
        with detach_retained_classes(job, network, np.asarray(shows_provisional)):
            return network.compute_maps(torch.from_numpy(pack_patches(pixels)).to(device)).float()

    def run_crop_step(sampler: CropSampler, strength: float) -> tuple[Tensor, float]:
        batch = sampler.sample_batch(strength)
        coverage = torch.from_numpy(batch.coverage).to(device) / 255
        loss, scores = compute_segmentation_loss(
            compute_maps(batch.pixels, batch.coverage), coverage
        )
        sampler.update_hard_negatives(batch, scores.cpu().numpy())
        epochs = np.prod(batch.pixels.shape[:3]) / sampler.pixels_per_epoch
        return loss, float(epochs * located_count)

    def run_bag_step(sampler: BagSampler, strength: float) -> tuple[Tensor, float]:
        batch = sampler.sample_batch(strength)
        presence = torch.from_numpy(batch.presence).to(device).float()
        loss, scores = compute_bag_loss(compute_maps(batch.pixels, batch.presence), presence)
        sampler.update_hard_negatives(batch, scores.cpu().numpy())
        return loss, sampler.defective_count

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        crops = None
        if located_count:
            map_function: Any = map if device.type == "cpu" else pool.map
            crops = CropSampler(located_frames, class_count, batch_size, seed, map_function)

        def run_step(strength: float) -> tuple[Tensor, float]:
            strength *= float(np.interp(trainer.state.epochs, *network.strength_factor_by_epoch))
            step = trainer.state.step
            if bags and int((step + 1) * bag_fraction) > int(step * bag_fraction):
                loss, defective_count = run_bag_step(bags, strength)
            else:
                assert crops
                loss, defective_count = run_crop_step(crops, strength)
            return loss, defective_count / (bag_count + located_count)

        trainer.fit(
            retainer.add_distillation(run_step, _DISTILLATION_WEIGHT) if retainer else run_step
        )


METHOD = ImageMethod(SegmenterSettings, fit_segmenter)
