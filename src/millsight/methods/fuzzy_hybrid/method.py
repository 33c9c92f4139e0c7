"""Training the detector and then the classifier, into one bundle."""

import math
import tempfile
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError, DataError
from millsight.core.records import UNKNOWN_LABEL
from millsight.methods.fuzzy_hybrid.candidates import find_candidates, fit_fusion, generate_examples
from millsight.methods.fuzzy_hybrid.settings import FuzzyHybridSettings
from millsight.methods.fuzzy_resnet.network import FuzzyResNet
from millsight.methods.fuzzy_yolo.network import FuzzyYolo
from millsight.runtime.bundle import Bundle
from millsight.runtime.factory import PipelineFactory
from millsight.runtime.manifest import DefectClass
from millsight.runtime.pipelines.classification import ImageClassifier
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.data.classification_sampler import cache_examples
from millsight.training.distributed import DistributedContext
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.preprocessing_selection import uses_colour
from millsight.training.split_digests import read_split_digests
from millsight.training.tasks.classification import CLASSIFIER_GRAPH_FILENAME, train_classifier
from millsight.training.tasks.detection import fit_detector
from millsight.training.weights import prepare_network

_CLASSIFIER_WEIGHTS_FILENAME = "classifier-weights.safetensors"
_CLASSIFIER_BUDGET_FRACTION = 0.25
# Of the classifier's time: for finding candidates at most, and reserved for fitting the fusion.
_CANDIDATE_BUDGET_FRACTION, _FUSION_BUDGET_FRACTION = 0.15, 0.05
_VALIDATION_PIXELS_PER_SECOND = 100_000
_MIN_VALIDATION_SECONDS = 100
_CROPS_PER_IMAGE = 4


def fit_fuzzy_hybrid(job: TrainingJob[FuzzyHybridSettings]) -> TrainingResult | None:
    """Train or reuse the detector of `job`, and then train a classifier on its candidates."""
    if UNKNOWN_LABEL in map(normalize_class_name, job.class_names):
        raise DataError(f"this method reserves the class name {UNKNOWN_LABEL!r}; rename that class")
    detector, classifier_job, colour = None, job, uses_colour(job.train)
    if job.settings.keep_detector:
        detector, classifier_job = _reuse_detector(job), replace(job, start_from=None)
        assert detector.manifest.preprocessing
        colour = detector.manifest.preprocessing.colour

    # Built first, so that missing weights stop the command at once.
    torch.manual_seed(job.seed)
    settings = job.settings.get_classifier_settings()
    channel_count = 3 if colour else 1
    network = FuzzyResNet(
        settings, len(job.classes), True, channel_count, classifier_job.pretrained
    )

    resumed_seconds = 0.0
    if detector is None:
        detector_seconds = job.seconds and job.seconds * (1 - _CLASSIFIER_BUDGET_FRACTION)
        detector = fit_detector(replace(job, seconds=detector_seconds), FuzzyYolo)
        if detector is None:
            return None
        resumed_seconds = detector.manifest.training["earlier_seconds"]

    job.progress.say("Training the classifier on the detector's candidates.")
    classifier_job = _assign_remaining_budget(classifier_job, resumed_seconds)
    prepare_network(classifier_job, network, colour, _CLASSIFIER_WEIGHTS_FILENAME)
    return _add_classifier(classifier_job, detector, network)


def _assign_remaining_budget(
    job: TrainingJob[FuzzyHybridSettings], resumed_seconds: float
) -> TrainingJob[FuzzyHybridSettings]:
    """Return the classifier's job, which starts now and runs in this process alone."""
    now, seconds = job.clock(), None
    if job.seconds:
        seconds_left = job.seconds - (now - job.start_time + resumed_seconds)
        min_seconds = job.seconds * _CLASSIFIER_BUDGET_FRACTION / 2
        seconds = max(seconds_left, min_seconds) * (1 - _FUSION_BUDGET_FRACTION)
    return replace(
        job,
        start_time=now,
        seconds=seconds,
        epochs=job.epochs and job.epochs / _CROPS_PER_IMAGE,
        checkpoint_directory=job.checkpoint_directory / "classifier",
        distributed=DistributedContext(job.distributed.device),
    )


def _reuse_detector(job: TrainingJob[FuzzyHybridSettings]) -> TrainingResult:
    bundle = job.start_from
    if not bundle or bundle.manifest.method != "fuzzy-yolo":
        raise ConfigError("keep_detector needs --start-from with a fuzzy-yolo model")
    bundle_classes = [(entry.name, entry.harmless) for entry in bundle.manifest.classes]
    if bundle_classes != [(entry.name, entry.harmless) for entry in job.classes]:
        raise DataError(
            f"{bundle.directory}: with keep_detector it must have the data's classes, "
            f"{job.class_names}"
        )
    if job.distributed.world_size > 1:
        raise ConfigError("with keep_detector the classifier trains in one process: omit torchrun")
    trained_digests = read_split_digests([bundle])["train"]
    validation_samples = [sample for sample in job.val if sample.digest not in trained_digests]
    if not validation_samples:
        raise DataError(f"{bundle.directory}: it was trained on all of the validation images")
    metadata = bundle.manifest.training
    manifest = bundle.manifest.model_copy(
        update={
            "method": job.method,
            "settings": job.settings.model_dump() | bundle.manifest.settings,
            "training": metadata | {"earlier_seconds": 60 * metadata["minutes"]},
        }
    )
    return TrainingResult(manifest, dict(bundle.parts), validation_samples)


def _add_classifier(
    job: TrainingJob[FuzzyHybridSettings], detector: TrainingResult, network: FuzzyResNet
) -> TrainingResult:
    manifest, size = detector.manifest, job.settings.classifier_size
    bundle = Bundle(job.checkpoint_directory, "", manifest, detector.parts)
    pipeline = PipelineFactory(bundle).build_pipeline(manifest.classes)
    rng = np.random.default_rng(job.seed)
    train, val = (
        [samples[index] for index in rng.permutation(len(samples))]
        for samples in (job.train, detector.validation_samples)
    )
    deadline = job.start_time + _CANDIDATE_BUDGET_FRACTION * (job.seconds or math.inf)
    train_candidates = find_candidates(pipeline, train, lambda: job.clock() >= deadline)
    val_candidates = find_candidates(pipeline, val)
    validation_seconds = max(job.nominal_seconds, _MIN_VALIDATION_SECONDS)
    max_val_count = int(_VALIDATION_PIXELS_PER_SECOND * validation_seconds / size**2)
    with tempfile.TemporaryFile() as train_file, tempfile.TemporaryFile() as val_file:
        examples = generate_examples(pipeline, train_candidates, job.class_names, size, rng)
        train_set = cache_examples(examples, train_file)
        examples = generate_examples(pipeline, val_candidates, job.class_names, size, rng)
        validation_set = cache_examples(islice(examples, max_val_count), val_file)
        trained = train_classifier(job, network, train_set, validation_set, has_background=True)
    assert trained

    classes = list(manifest.classes)
    if network.is_fuzzy:
        classes.append(DefectClass(name=UNKNOWN_LABEL, threshold=1))
    classifier = ImageClassifier(trained.session, trained.step)
    step, classes, map50_by_stage = fit_fusion(
        pipeline, classifier, val_candidates, classes, job.false_alarm_rate
    )
    resumed_seconds = manifest.training["earlier_seconds"] + trained.metadata.pop("earlier_seconds")
    metadata = TrainingMetadata(
        classifier=trained.metadata, map50_by_stage=map50_by_stage, earlier_seconds=resumed_seconds
    )
    manifest = manifest.model_copy(
        update={
            "classes": classes,
            "steps": (*manifest.steps, step),
            "training": {**manifest.training, **metadata},
        }
    )
    parts = detector.parts | {
        CLASSIFIER_GRAPH_FILENAME: trained.graph,
        _CLASSIFIER_WEIGHTS_FILENAME: trained.weights,
    }
    return detector._replace(manifest=manifest, parts=parts)


METHOD = ImageMethod(FuzzyHybridSettings, fit_fuzzy_hybrid)
