"""The evaluator of each image task."""

from collections.abc import Callable, Sequence

from millsight.datasets.types import Sample
from millsight.evaluation.anomaly import evaluate_anomaly_model
from millsight.evaluation.bootstrap import BOOTSTRAP_COUNT
from millsight.evaluation.classification import evaluate_classifier
from millsight.evaluation.detection import evaluate_detector
from millsight.evaluation.metrics import ImageMetrics
from millsight.evaluation.results import EvaluationResult
from millsight.runtime.model import ImageModel

Evaluator = Callable[[ImageModel, Sequence[Sample], int], EvaluationResult[ImageMetrics]]

EVALUATORS: dict[str, Evaluator] = {
    "anomaly": evaluate_anomaly_model,
    "classification": evaluate_classifier,
    "detection": evaluate_detector,
}


def evaluate_model(
    model: ImageModel, samples: Sequence[Sample], bootstrap_count: int = BOOTSTRAP_COUNT
) -> EvaluationResult[ImageMetrics]:
    """Evaluate an image `model` on `samples`, with intervals from `bootstrap_count` resamples."""
    return EVALUATORS[model.task](model, samples, bootstrap_count)
