"""Training any classifier, from images or crops to a verified, calibrated model."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from millsight.core.arrays import Pixels
from millsight.core.boxes import compute_box_sizes
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import DataError
from millsight.core.parallel import ordered_map
from millsight.datasets.types import Sample
from millsight.evaluation.calibration import fit_inverse_temperature
from millsight.evaluation.classification import (
    CLEAN_LABEL,
    crop_sample,
    get_dominant_label,
    split_samples_by_box,
)
from millsight.evaluation.classification_metrics import (
    compute_accuracy_and_macro_f1,
    compute_confusion_matrix,
)
from millsight.evaluation.false_alarms import calibrate_probability_threshold
from millsight.evaluation.thresholds import compute_threshold_ceiling
from millsight.nn.classification import ClassificationNetwork, ClassificationSettings
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.graph_outputs import ClassifierOutput
from millsight.runtime.manifest import STRIDE
from millsight.runtime.pipelines.base import load_and_filter_image
from millsight.runtime.pipelines.classification import ImageClassifier, resize_to_square
from millsight.runtime.quality import TileQualityChecker
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.data.batch_loader import BatchLoader
from millsight.training.data.classification_sampler import (
    BATCH_SIZE,
    ClassificationExample,
    ClassificationExamples,
    ClassificationSampler,
    cache_examples,
)
from millsight.training.export.bundle_parts import apply_thresholds, build_bundle_parts
from millsight.training.export.quantization import export_quantized_graph
from millsight.training.export.torch_session import TorchSession
from millsight.training.job import TrainingJob, TrainingResult
from millsight.training.preprocessing_selection import uses_colour
from millsight.training.quality.calibration import (
    measure_worst_tile,
    replace_max_ood_score,
    widen_quality_limits,
)
from millsight.training.quality.fitting import fit_quality_checker
from millsight.training.supervised_trainer import SupervisedTrainer
from millsight.training.weights import prepare_network, serialize_weights

ClassificationSettingsT = TypeVar("ClassificationSettingsT", bound=ClassificationSettings)

CLASSIFIER_GRAPH_FILENAME = "classifier.onnx"
_INPUT_SIZE_RANGE = 96, 224
_MAX_VALIDATION_SAMPLES = 3000
_QUALITY_FIT_IMAGE_COUNT = 1000
_MIN_THRESHOLD = 0.5
_OOD_MARGIN = 1.25


class ClassifierTrainingResult(NamedTuple):
    step: ClassificationStep
    session: InferenceSession
    graph: bytes
    weights: bytes
    metadata: TrainingMetadata


def fit_classifier(
    job: TrainingJob[ClassificationSettingsT],
    build_network: Callable[
        [ClassificationSettingsT, int, bool, int, bool | Path], ClassificationNetwork
    ],
) -> TrainingResult | None:
    """Train, export and calibrate a classifier. Every process but the main one returns None.

    Args:
        job: The data, the budget and the method's settings.
        build_network: Takes the settings, the class count, whether there is a background class,
            the channel count and `job.pretrained`.
    """
    has_boxes = any(sample.labels and not sample.is_image_level for sample in job.train)
    uses_crops = job.settings.crops and has_boxes
    order = np.random.default_rng(job.seed).permutation(len(job.val))
    validation_samples = [job.val[index] for index in sorted(order[:_MAX_VALIDATION_SAMPLES])]
    train, val = job.train, validation_samples
    if uses_crops:
        train, val = split_samples_by_box(train), split_samples_by_box(val)
    has_background = any(not sample.labels for sample in (*train, *val))
    if len(job.classes) + has_background < 2:
        raise DataError(
            "a classifier needs two classes, or one class and clean images; "
            f"the data has only {job.class_names}"
        )
    sides = [_get_longer_side(sample, uses_crops) for sample in train]
    size = _choose_input_size(job.settings, sides)
    colour = uses_colour(job.train)
    preprocessing = job.create_preprocessing(colour=colour, scale=1, tile=size)
    job.progress.say(
        f"{'Crops' if uses_crops else 'Images'} are used in {'colour' if colour else 'grey'} at "
        f"{size} x {size} pixels. Training on {job.distributed.device}."
    )
    torch.manual_seed(job.seed)
    channel_count = 3 if colour else 1
    network = build_network(
        job.settings, len(job.classes), has_background, channel_count, job.pretrained
    )
    prepare_network(job, network, colour)
    class_index_by_name = {
        normalize_class_name(name): index
        for index, name in enumerate([*job.class_names, CLEAN_LABEL])
    }

    def load_example(sample: Sample) -> ClassificationExample:
        def resize_layer(layer: Pixels) -> Pixels:
            return resize_to_square(crop_sample(sample, layer) if uses_crops else layer, size)

        image = resize_layer(load_and_filter_image(sample.read_source(), preprocessing))
        class_index = class_index_by_name[normalize_class_name(get_dominant_label(sample))]
        mask = None
        if network.learns_masks:
            mask = resize_layer(sample.read_defect_mask() * np.uint8(255))
        return ClassificationExample(image, class_index, mask)

    with tempfile.TemporaryFile() as train_file, tempfile.TemporaryFile() as val_file:
        train_set = cache_examples(ordered_map(load_example, train), train_file)
        validation_set = cache_examples(ordered_map(load_example, val), val_file)
        trained = train_classifier(job, network, train_set, validation_set, has_background)
        if trained is None:
            return None
        step = trained.step.model_copy(
            update={"crops": uses_crops, "largest_side": int(max(sides))}
        )
        output = ImageClassifier(trained.session, step)(validation_set.images)
        checker = _fit_quality_checker(job, trained.session, train_set, output)
        groups = [sample.group for sample in val]
        checker, threshold = _calibrate_false_alarms(job, checker, validation_set, output, groups)
    classes = apply_thresholds(job.classes, [threshold] * len(job.classes))
    return TrainingResult(
        job.build_manifest(step, preprocessing, classes, trained.metadata, checker.limits),
        build_bundle_parts(step.graph, trained.graph, trained.weights, checker.ood_scorer),
        validation_samples,
    )


def _get_longer_side(sample: Sample, uses_crops: bool) -> float:
    if uses_crops and sample.labels:
        return float(compute_box_sizes(sample.boxes).max())
    return max(sample.width, sample.height)


def _choose_input_size(settings: ClassificationSettings, sides: Sequence[float]) -> int:
    default_size = round(settings.DEFAULT_SIZE_FRACTION * np.median(sides) / STRIDE) * STRIDE
    return settings.size or int(np.clip(default_size, *_INPUT_SIZE_RANGE))


def train_classifier(
    job: TrainingJob,
    network: ClassificationNetwork,
    train_set: ClassificationExamples,
    validation_set: ClassificationExamples,
    has_background: bool,
) -> ClassifierTrainingResult | None:
    """Train, temperature-scale and export a classifier. Only the main process gets a result.

    Args:
        job: Supplies the budget and the seed. Its samples are not trained on.
        network: The network, already on its device.
        train_set: The examples to learn from.
        validation_set: The examples that select the weights, the temperature and the precision.
        has_background: Whether the last class index stands for clean metal.
    """
    size = len(train_set.images[0])
    step = ClassificationStep(
        graph=CLASSIFIER_GRAPH_FILENAME,
        precision="float32",
        size=size,
        background=has_background,
        crops=True,
        largest_side=size,
        fuzzy=network.is_fuzzy,
        masks=network.outputs_masks,
    )
    images, targets = validation_set.images, validation_set.class_indices

    def compute_metrics(session: InferenceSession) -> tuple[float, float, float]:
        probabilities = ImageClassifier(session, step)(images).probabilities
        confusion = compute_confusion_matrix(
            targets, probabilities.argmax(axis=1), probabilities.shape[1]
        )
        accuracy, macro_f1 = map(float, compute_accuracy_and_macro_f1(confusion))
        return accuracy, macro_f1, accuracy

    network.fit_input_statistics(train_set.images)
    trainer = SupervisedTrainer(
        job,
        network,
        lambda candidate: compute_metrics(TorchSession(candidate)),
        "accuracy",
        network.recipe,
    )
    rng = np.random.default_rng((job.seed, job.distributed.rank, trainer.state.step))
    batch_size = BATCH_SIZE * job.distributed.compute_batch_scale(
        len(train_set.images) / BATCH_SIZE
    )
    sampler = ClassificationSampler(train_set, rng, network.recipe.quarter_turns, batch_size)
    loader = BatchLoader(sampler, job.distributed.loader_worker_count)

    def compute_batch_loss(strength: float) -> tuple[torch.Tensor, float]:
        network.stage = trainer.state.stage
        batch = job.distributed.to_tensors(loader.load_batch(strength))
        return network.compute_loss(*batch), batch_size / len(train_set.images)

    trainer.fit(compute_batch_loss)
    if not job.distributed.is_main_process:
        return None

    job.progress.advance(1.0, "exporting")
    best = trainer.best_network.cpu()
    starts = range(0, len(images), BATCH_SIZE)
    batches = (torch.from_numpy(np.stack(images[start : start + BATCH_SIZE])) for start in starts)
    metadata = trainer.build_metadata()
    metadata.update(best.fit_on_validation(batches, torch.from_numpy(targets)))
    probabilities = ImageClassifier(TorchSession(best), step)(images).probabilities
    best.inverse_temperature *= fit_inverse_temperature(probabilities, targets)
    calibration_indices = rng.permutation(len(train_set.images))[:_QUALITY_FIT_IMAGE_COUNT]
    exported = export_quantized_graph(
        best,
        [train_set.images[index] for index in calibration_indices],
        best.get_output_names(),
        lambda session: compute_metrics(session)[0],
    )
    metadata["validated_by"] = ["accuracy", "macro F1"]
    metadata["accuracy_by_precision"] = exported.metric_by_precision
    return ClassifierTrainingResult(
        step.model_copy(update={"precision": exported.precision}),
        exported.network,
        exported.graph,
        serialize_weights(best),
        metadata,
    )


def _fit_quality_checker(
    job: TrainingJob,
    session: InferenceSession,
    train_set: ClassificationExamples,
    validation_output: ClassifierOutput,
) -> TileQualityChecker:
    rng = np.random.default_rng(job.seed)
    indices = rng.permutation(len(train_set.images))[:_QUALITY_FIT_IMAGE_COUNT]
    real_images = [train_set.images[index] for index in indices]
    sampler = ClassificationSampler(train_set, rng)
    augmented_images = [
        sampler.augment_example(int(index), 0.5).pixels
        for index in np.resize(indices, _QUALITY_FIT_IMAGE_COUNT // 2)
    ]
    checker = fit_quality_checker(
        lambda batch: ClassifierOutput(*session(batch)).embeddings, real_images, augmented_images
    )
    # Late features fit the training images better than any others, so new ones set the limit.
    ood_scores = checker.ood_scorer.compute_ood_scores(validation_output.embeddings)
    validation_limit = float(_OOD_MARGIN * np.percentile(ood_scores, 99))
    return replace_max_ood_score(checker, max(checker.limits.max_ood_score, validation_limit))


def _calibrate_false_alarms(
    job: TrainingJob,
    checker: TileQualityChecker,
    validation_set: ClassificationExamples,
    validation_output: ClassifierOutput,
    groups: Sequence[str],
) -> tuple[TileQualityChecker, float]:
    """Widen `checker`, and raise the threshold from 0.5, until new clean images meet the rate."""
    harmful = np.array([not entry.harmless for entry in job.classes])
    clean_indices = np.flatnonzero(~np.append(harmful, False)[validation_set.class_indices])
    if not len(clean_indices):
        return checker, _MIN_THRESHOLD
    inputs = [
        (validation_set.images[i][None], validation_output.embeddings[i][None])
        for i in clean_indices.tolist()
    ]
    clean_groups = [groups[index] for index in clean_indices.tolist()]
    measures = [measure_worst_tile(checker, *pair) for pair in inputs]
    checker = widen_quality_limits(checker, measures, clean_groups, job.false_alarm_rate)
    in_review = np.array([checker.check_tiles(*pair)[0] is not None for pair in inputs])
    in_review |= ~validation_output.memberships[clean_indices].any(axis=1)
    # The sum over harmful classes decides whether an image is ok.
    defect_scores = validation_output.probabilities[:, : len(harmful)] @ harmful
    threshold = calibrate_probability_threshold(
        defect_scores[clean_indices], in_review, clean_groups, job.false_alarm_rate
    ).threshold
    # The threshold also applies to the one likeliest class, which must still reach it.
    top_probabilities = np.delete(validation_output.probabilities.max(axis=1), clean_indices)
    ceiling = compute_threshold_ceiling(top_probabilities)
    return checker, round(min(max(threshold, _MIN_THRESHOLD), ceiling), 4)
