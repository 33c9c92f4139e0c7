"""Training the anomaly model, and the registry's entry for it."""

import tempfile
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from millsight.core.arrays import Array, Pixels
from millsight.evaluation.roc import compute_auroc
from millsight.methods.anomaly.loss import compute_anomaly_loss
from millsight.methods.anomaly.network import CELL_SIZE, AnomalyNetwork
from millsight.methods.anomaly.sampling import BATCH_PIXELS, AnomalySampler, DefectiveSample
from millsight.methods.anomaly.settings import AnomalySettings
from millsight.runtime.anomaly_map import compute_anomaly_map
from millsight.training.data.batch_loader import BatchLoader
from millsight.training.data.image_cache import cache_samples
from millsight.training.export.torch_session import TorchSession
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.supervised_trainer import SupervisedTrainer
from millsight.training.tasks.anomaly import (
    compute_peak_scores,
    export_and_calibrate,
)
from millsight.training.tasks.anomaly_data import AnomalyTrainingData, prepare_anomaly_data
from millsight.training.weights import prepare_network

_EXPORT_BUDGET_FRACTION = 0.05
_VALIDATION_IMAGE_COUNT = 24
_VALIDATION_BATCH_COUNT = 8
# A defect with an image-level label is located again at each of these points.
_PSEUDO_LABEL_PROGRESS = (0.25, 0.45, 0.65)


def fit_anomaly_model(job: TrainingJob[AnomalySettings]) -> TrainingResult | None:
    """Train on the clean images of `job`, with synthetic defects and any real ones."""
    with tempfile.TemporaryFile() as cache_file:
        data = prepare_anomaly_data(job, cache_file)
        torch.manual_seed(job.seed)
        colour = data.preprocessing.colour
        network = AnomalyNetwork(job.settings, 3 if colour else 1, job.pretrained)
        prepare_network(job, network, colour)
        seconds = job.seconds and job.seconds * (1 - _EXPORT_BUDGET_FRACTION)
        trainer = _train_network(replace(job, seconds=seconds), data, network)
        if not job.distributed.is_main_process:
            return None
        metadata = trainer.build_metadata()
        metadata["validated_by"] = ["AUROC on made-up flaws"]
        trained = trainer.best_network.cpu()
        return export_and_calibrate(
            job, data, trained, CELL_SIZE, metadata, fills_wide_defects=True
        )


def _build_validator(
    job: TrainingJob, data: AnomalyTrainingData
) -> Callable[[AnomalyNetwork], tuple[float, float]]:
    """Return a function for the AUROC on fixed held-out batches with synthetic defects."""
    with tempfile.TemporaryFile() as cache_file:
        samples = data.held_out[:_VALIDATION_IMAGE_COUNT]
        cached = cache_samples(samples, job.class_names, data.preprocessing, cache_file)
        sampler = AnomalySampler(cached, [], [job.seed])
        batches = [sampler.sample_batch() for _ in range(_VALIDATION_BATCH_COUNT)]
    has_defect = np.concatenate([batch.defective.any(axis=(1, 2)) for batch in batches])

    def validate(network: AnomalyNetwork) -> tuple[float, float]:
        peaks = [compute_peak_scores(TorchSession(network), batch.tiles) for batch in batches]
        auroc = compute_auroc(np.concatenate(peaks), has_defect)
        return auroc, auroc

    return validate


def _train_network(
    job: TrainingJob, data: AnomalyTrainingData, network: AnomalyNetwork
) -> SupervisedTrainer[AnomalyNetwork]:
    trainer = SupervisedTrainer(job, network, _build_validator(job, data), "AUROC", network.recipe)
    sampler = AnomalySampler(
        [data.cached_images[sample] for sample in data.clean],
        [
            DefectiveSample(data.cached_images[sample], sample.is_image_level)
            for sample in data.defective
        ],
        (job.seed, job.distributed.rank, trainer.state.step),
    )
    sampler.batch_scale = job.distributed.compute_batch_scale(
        sampler.pixels_per_epoch / BATCH_PIXELS
    )
    # Pseudo-labels come from the network, which a worker process cannot run.
    needs_pseudo_labels = any(sample.is_image_level for sample in data.defective)
    loader = BatchLoader(sampler, 0 if needs_pseudo_labels else job.distributed.loader_worker_count)
    unscaled = data.preprocessing.model_copy(update={"scale": 1.0})
    pseudo_label_round = 0

    def locate_defect(pixels: Pixels) -> Array:
        session = TorchSession(trainer.averaged_network)
        values = compute_anomaly_map(session, CELL_SIZE, unscaled, None, np.array(pixels)).values
        row, column = np.unravel_index(values.argmax(), values.shape)
        return (np.array([column, row]) + 0.5) * CELL_SIZE

    def compute_batch_loss(strength: float) -> tuple[torch.Tensor, float]:
        nonlocal pseudo_label_round
        if bisect_right(_PSEUDO_LABEL_PROGRESS, trainer.state.progress) > pseudo_label_round:
            pseudo_label_round += 1
            sampler.locate_defect = locate_defect
            sampler.pseudo_boxes.clear()
        tiles, *targets = job.distributed.to_tensors(loader.load_batch(strength))
        logits = network.compute_logits(network.extract_features(tiles))
        epochs = tiles[..., 0].numel() / sampler.pixels_per_epoch
        return compute_anomaly_loss(logits, *targets), epochs

    trainer.fit(compute_batch_loss)
    return trainer


METHOD = ImageMethod(AnomalySettings, fit_anomaly_model)
