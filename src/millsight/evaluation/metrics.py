"""The metrics that `evaluate` returns, as typed mappings that pydantic also accepts as schemas.

A metric is None where the data cannot measure it. A key that ends in `_interval` holds the lower
and upper bound of a 95 % bootstrap interval.
"""

import math
from typing import Literal, NotRequired, SupportsFloat

# Before Python 3.12, pydantic does not accept `typing.TypedDict`.
from typing_extensions import TypedDict

Metric = float | None
Interval = list[float] | None


def round_metric(value: SupportsFloat) -> Metric:
    """Return `value` rounded to 4 decimals, or None if it is NaN."""
    return None if math.isnan(value) else round(float(value), 4)


def compute_ratio(numerator: float, denominator: float) -> Metric:
    """Return the rounded `numerator` / `denominator`, or None if `denominator` is 0."""
    return round_metric(numerator / denominator) if denominator else None


class MetricEstimate(TypedDict):
    value: Metric
    value_interval: Interval


class EvaluationContext(TypedDict, total=False):
    """What was evaluated. The caller that selected the data and the model adds these keys."""

    data: str
    split: str
    model: str
    warnings: list[str]


class VerdictCounts(TypedDict):
    defect: int
    review: int
    ok: int


class VerdictMetrics(TypedDict):
    """`missed_share` counts defective images that are `ok`, so a review is not a miss."""

    defective_pictures: VerdictCounts
    clean_pictures: VerdictCounts
    missed_share: Metric
    false_alarm_share: Metric


class ConfusionMatrix(TypedDict):
    """`counts` has a row for each true class and a column for each predicted one."""

    labels: list[str]
    counts: list[list[int]]


class ImageMetricsBase(EvaluationContext, VerdictMetrics):
    pictures: int
    unknown_classes: list[str]


class OperatingPoint(TypedDict):
    """Of boxes at the classes' thresholds and IoU 0.5."""

    precision: Metric
    recall: Metric


class DetectionClassMetrics(OperatingPoint):
    ap30: Metric
    ap30_interval: Interval
    ap50: Metric
    ap50_interval: Interval
    ap75: Metric
    ap75_interval: Interval
    ap50_95: Metric
    ap50_95_interval: Interval
    boxes: int
    threshold: float


class MeanAveragePrecision(TypedDict):
    map30: Metric
    map30_interval: Interval
    map50: Metric
    map50_interval: Interval
    map75: Metric
    map75_interval: Interval
    map50_95: Metric
    map50_95_interval: Interval


class FrameMetrics(TypedDict):
    """`roc` is the recall at 0, 1 ... 100 % false alarms, or empty."""

    recall_at_2: Metric
    recall_at_2_interval: Interval
    recall_at_5: Metric
    recall_at_5_interval: Interval
    auroc: Metric
    auroc_interval: Interval
    dice: Metric
    dice_interval: Interval
    dice_baseline: Metric
    roc: list[Metric]


class SizeRecall(TypedDict):
    """A size is the square root of a box's area, in pixels."""

    min_size: int
    max_size: int | None
    defects: int
    recall: Metric


class DetectionMetrics(ImageMetricsBase, MeanAveragePrecision, FrameMetrics, OperatingPoint):
    task: Literal["detection"]
    recall_by_size: list[SizeRecall]
    located_share: Metric
    classes: dict[str, DetectionClassMetrics]
    confusion: ConfusionMatrix


class LabelClassMetrics(TypedDict):
    count: int
    precision: Metric
    recall: Metric
    f1: Metric


class LabelMetrics(TypedDict):
    """Of one predicted class for each image or table row."""

    accuracy: Metric
    accuracy_interval: Interval
    macro_f1: Metric
    macro_f1_interval: Interval
    classes: dict[str, LabelClassMetrics]
    confusion: ConfusionMatrix


class RegionMetrics(TypedDict, total=False):
    """Present for a classifier that also predicts masks."""

    misclassification_error: Metric
    region_iou: Metric


class ClassificationMetrics(ImageMetricsBase, LabelMetrics, RegionMetrics):
    task: Literal["classification"]
    calibration_error: Metric


class AnomalyClassMetrics(TypedDict):
    pictures: int
    recall: Metric
    auroc: Metric


class AnomalyMetrics(ImageMetricsBase):
    """`region_overlap` is the per-region overlap (AUPRO) up to 30 % false positives."""

    task: Literal["anomaly"]
    auroc: Metric
    auroc_interval: Interval
    ap: Metric
    ap_interval: Interval
    recall_at_5: Metric
    recall_at_5_interval: Interval
    precision: Metric
    precision_interval: Interval
    recall: Metric
    recall_interval: Interval
    f1: Metric
    f1_interval: Interval
    pixel_auroc: Metric
    pixel_auroc_interval: Interval
    pixel_ap: Metric
    pixel_ap_interval: Interval
    region_overlap: Metric
    region_overlap_interval: Interval
    pixel_precision: Metric
    pixel_recall: Metric
    pixel_f1: Metric
    classes: dict[str, AnomalyClassMetrics]
    histogram: dict[str, list[int]]
    roc: list[Metric]


class MisclassifiedRow(TypedDict):
    row: int | None
    true: str
    said: str | None
    probability: float


class TableMetrics(EvaluationContext, LabelMetrics):
    task: Literal["table"]
    rows: int
    per_output_accuracy: Metric
    calibration_error: Metric
    # From `evaluate`.
    missed_share: NotRequired[Metric]
    false_alarm_share: NotRequired[Metric]
    mistakes: NotRequired[list[MisclassifiedRow]]
    unknown_classes: NotRequired[list[str]]
    # From cross-validation.
    folds: NotRequired[int]
    repeats: NotRequired[int]
    accuracy_by_repeat: NotRequired[list[Metric]]


ImageMetrics = DetectionMetrics | ClassificationMetrics | AnomalyMetrics
Metrics = ImageMetrics | TableMetrics
"""Comparing the key `task` narrows this union to one of its members."""


class PairedDifference(TypedDict):
    """`lead` is the metric titled `figure` of the `first` model minus that of the `second`."""

    first: str
    second: str
    figure: str
    lead: Metric
    lead_interval: Interval
    separated: bool


class ComparedModel(TypedDict):
    id: str
    method: str
    pictures_a_second: float | None
    megabytes: float
    training_minutes: float | None
    started_from: str | None
    pretrained: bool | None
    main: dict[str, MetricEstimate]
    figures: Metrics


class ModelComparison(TypedDict):
    """What `compare` returns. `headline` is the title of the metric that `conclusions` use."""

    data: str
    split: str | None
    headline: str
    models: dict[str, ComparedModel]
    differences: list[PairedDifference]
    conclusions: list[str]
    warnings: list[str]
