"""The input and the result of an image method's `fit`."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from millsight.core.class_names import normalize_class_name
from millsight.core.progress import Progress
from millsight.core.schema import StrictModel
from millsight.datasets.types import Sample, find_bit_depth
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import (
    DefectClass,
    ImageFilters,
    Manifest,
    PreprocessingConfig,
    QualityLimits,
    Step,
)
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.results import PipelineResult
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.class_inheritance import list_trained_classes
from millsight.training.distributed import DistributedContext

SettingsT = TypeVar("SettingsT", bound=StrictModel, covariant=True, default=Any)

# Work outside the loop is sized by the time budget, and by this where only epochs are given.
_NOMINAL_SECONDS = 3600


@dataclass(frozen=True)
class TrainingJob(Generic[SettingsT]):
    method: str
    settings: SettingsT
    train: list[Sample]
    val: list[Sample]
    classes: list[DefectClass]
    start_time: float
    """When the command began, by `clock`."""
    seconds: float | None
    epochs: float | None
    seed: int
    scale: float | None
    filters: ImageFilters
    metal: MetalConfig | None
    """None for a classifier."""
    false_alarm_rate: float
    start_from: Bundle | None
    backbone_weights: Path | None
    checkpoint_directory: Path
    fingerprint: str
    """Of the data and every option above. A checkpoint is resumed only if it has the same."""
    distributed: DistributedContext
    progress: Progress
    clock: Callable[[], float] = time.monotonic
    backbone_bundle: Bundle | None = None
    """Supplies initial weights only. Unlike those of `start_from`, its classes are not kept."""
    retains_parent: bool = False
    """Whether the classes, knowledge and limits of `start_from` are kept without its images."""
    inherited_epochs: float = 0.0
    """How often the initial weights have seen a training image, on average."""

    @property
    def retained_parent(self) -> Bundle | None:
        return self.start_from if self.retains_parent else None

    @property
    def retained_classes(self) -> list[DefectClass]:
        """The classes of `retained_parent`, with its thresholds. They come first in `classes`."""
        return list_trained_classes(self.retained_parent) if self.retained_parent else []

    @property
    def weights_bundle(self) -> Bundle | None:
        """The bundle that the initial weights come from, if any."""
        return self.start_from or self.backbone_bundle

    @property
    def pretrained(self) -> bool | Path:
        """A backbone's weights: True for the hub's, a file, or False if a bundle has them."""
        if self.weights_bundle:
            return False
        return self.backbone_weights or True

    @property
    def class_names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    @property
    def nominal_seconds(self) -> float:
        """The time budget by which to size validation sets and caches."""
        return self.seconds or _NOMINAL_SECONDS

    def is_harmless(self, label: str) -> bool:
        """Return whether `label` names a harmless class."""
        name = normalize_class_name(label)
        return any(
            entry.harmless and normalize_class_name(entry.name) == name for entry in self.classes
        )

    def is_clean(self, sample: Sample) -> bool:
        """Return whether `sample` has no labels, or only harmless ones."""
        return all(map(self.is_harmless, sample.labels))

    def create_preprocessing(self, **geometry: Any) -> PreprocessingConfig:
        """Return `geometry`, such as colour, scale and tile, with this job's view of the images.

        A retained parent's geometry replaces it.
        """
        bits = find_bit_depth(self.train)
        if self.retained_parent and (inherited := self.retained_parent.manifest.preprocessing):
            geometry = inherited.model_dump() | {"scale": self.scale or inherited.scale}
            bits = inherited.bits or bits
        return PreprocessingConfig.model_validate(
            geometry | {"filters": self.filters, "metal": self.metal, "bits": bits}
        )

    def build_manifest(
        self,
        step: Step,
        preprocessing: PreprocessingConfig,
        classes: Sequence[DefectClass],
        metadata: TrainingMetadata,
        quality_limits: QualityLimits | None = None,
    ) -> Manifest:
        """Return the manifest of a model that this job trained.

        Args:
            step: Describes the model's graph.
            preprocessing: How the model sees an image.
            classes: The classes, with their calibrated thresholds.
            metadata: The history of the training.
            quality_limits: The limits of the tile quality checks, if the model has them.
        """
        return Manifest(
            method=self.method,
            settings=self.settings.model_dump(),
            classes=list(classes),
            preprocessing=preprocessing,
            steps=(step,),
            quality_limits=quality_limits,
            training=metadata,
        )


class TrainingResult(NamedTuple):
    manifest: Manifest
    parts: dict[str, bytes]
    validation_samples: list[Sample]
    """As much of the validation split as the budget allowed."""
    report_values: Mapping[str, Any] = {}
    """Further values for the training report."""
    fit_threshold: Callable[[Sequence[PipelineResult]], float] | None = None
    """Maps the staged bundle's results on `validation_samples` to one threshold for all classes."""


@dataclass(frozen=True)
class ImageMethod(Generic[SettingsT]):
    """What a method's module exports as `METHOD`."""

    settings_class: type[SettingsT]
    fit: Callable[[TrainingJob[SettingsT]], TrainingResult | None]
    """Returns None in every process but the main one."""
