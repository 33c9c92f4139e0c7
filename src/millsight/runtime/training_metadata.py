"""The `training` entry of a manifest. The keys are stored, so they never change."""

from typing import Annotated, Any, TypedDict

from pydantic import GetPydanticSchema


class BranchMetrics(TypedDict):
    """One branch of a fused classifier, on validation data."""

    accuracy: float
    weight: float


class TrainingMetadata(TypedDict, total=False):
    """How a model was trained, and what it scored. Each method sets the keys that apply to it."""

    # Set by the trainer.
    processes: int
    steps: int
    epochs: float
    inherited_epochs: float
    """Epochs that the initial weights had on the same images."""
    losses: list[tuple[float, ...]]
    """Rows of (epoch, loss)."""
    gan_losses: list[tuple[float, ...]]
    """Rows of (step, discriminator loss, generator loss)."""
    validations: list[tuple[float, ...]]
    """Rows of an epoch, followed by the metrics that `validated_by` names."""
    stages: int
    first_stage: list[float]
    """The validation metric after each epoch of stage 1."""
    earlier_seconds: float
    """Time that interrupted attempts used. It is folded into `minutes` before saving."""

    # Set by the method.
    validated_by: list[str]
    pretrained: bool
    map50_by_precision: dict[str, float]
    accuracy_by_precision: dict[str, float]
    dice_by_precision: dict[str, float]
    map50_by_stage: dict[str, float]
    branches: dict[str, BranchMetrics]
    classifier: "TrainingMetadata"
    """Of the second stage of a hybrid."""
    plain_flaw_auroc: float
    plain_flaw_recall: float
    """Of synthetic defects with high contrast, like `plain_flaw_auroc`."""
    suspects: list[str]
    """File names of images that are labelled clean and score like defects."""
    warnings: list[str]

    # Set for a table.
    trees: int
    kernel: str
    c: float
    search: list[tuple[str, float, float]]
    """The kernel, C and accuracy of each candidate of `pca-svm`."""
    left_out: dict[str, str]
    """The reason for each column that was excluded."""
    group_column: str | None
    importance: dict[str, float | None]
    """For each column, the accuracy that is lost when its cells are permuted."""

    # Set when the bundle is saved.
    data: list[str]
    data_fingerprint: str
    seed: int
    minutes: float
    started_from: str | None
    retained_parent: bool
    false_alarms: float
    validation: dict[str, Any]
    """The scalar metrics of an image model, or the `TableMetrics` of a table's."""
    rounds: int
    """The last round of commissioning whose labels were learnt."""
    failure_to_learn: str
    """Why a round's model is no better than chance. Only commissioning may use such a model."""
    combined_from: list[str]
    calibrated_from: str


StoredTrainingMetadata = Annotated[
    TrainingMetadata, GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))
]
"""Loaded and saved without validation, so that a bundle of any release keeps all of its keys."""
