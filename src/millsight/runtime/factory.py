"""From a bundle's manifest to a pipeline. No other module wires stages together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from millsight.core.errors import ConfigError
from millsight.core.records import UNKNOWN_LABEL
from millsight.runtime.backends.base import InferenceSession
from millsight.runtime.backends.devices import CPU, Device
from millsight.runtime.backends.onnxruntime import OnnxRuntimeSession
from millsight.runtime.backends.openvino import OpenVinoSession, StaticShapeSession
from millsight.runtime.bundle import OOD_SCORER_PART, Bundle
from millsight.runtime.manifest import (
    DefectClass,
    DetectionStep,
    Manifest,
    PreprocessingConfig,
    Step,
)
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.pipelines.anomaly import AnomalyPipeline
from millsight.runtime.pipelines.base import Pipeline
from millsight.runtime.pipelines.classification import ClassificationPipeline, ImageClassifier
from millsight.runtime.pipelines.detection import DetectionPipeline
from millsight.runtime.pipelines.ensemble import DetectorAnomalyEnsemble
from millsight.runtime.pipelines.refinement import RefinementPipeline
from millsight.runtime.pipelines.segmentation import SegmentationPipeline
from millsight.runtime.quality import OodScorer, TileQualityChecker
from millsight.runtime.screen.tile_screen import TileScreen
from millsight.runtime.steps.anomaly import AnomalyMapStep
from millsight.runtime.steps.classification import ClassificationStep
from millsight.runtime.steps.screen import ScreenStep
from millsight.runtime.steps.segmentation import SegmentationStep

_BIT_DEPTHS = (10, 12, 14, 16)
_DEFAULT_AUDIT_RATE = 0.0025
_BRIGHT_FIELD_DARK_LEVEL = 20
# The lowest dark limit, which a model has if background darkened none of its training tiles.
_DARK_FRACTION_WITHOUT_EDGES = 0.5


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    """What a caller may set in place of the bundle's own settings."""

    screen: bool = True
    """If false, the detector runs on every tile."""
    audit_rate: float | None = None
    """The random fraction of the screened-out tiles on which the detector runs anyway."""
    spot_check: bool = True
    """Whether part of each screened image gets the quality checks. On a line, the audit does."""
    specialize: bool = True
    """Whether graphs are recompiled for frequent shapes, which takes a core for half a second."""
    bits: int | None = None
    """The depth of 16-bit images whose file states none."""
    metal: MetalConfig | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and self.bits not in _BIT_DEPTHS:
            raise ConfigError(f"bits must be one of {_BIT_DEPTHS}, not {self.bits}")


DEFAULT_OPTIONS = PipelineOptions()


def resolve_metal_config(manifest: Manifest) -> MetalConfig | None:
    """Return the `MetalConfig` of `manifest`, or the one that its quality limits imply."""
    assert manifest.preprocessing
    limits = manifest.quality_limits
    if manifest.preprocessing.metal or manifest.task == "classification" or not limits:
        return manifest.preprocessing.metal
    is_dark_field = limits.dark_level < _BRIGHT_FIELD_DARK_LEVEL
    if is_dark_field:
        return None
    return MetalConfig(cover_background=limits.dark_fraction[1] <= _DARK_FRACTION_WITHOUT_EDGES)


class PipelineFactory:
    """Builds the pipelines of one image bundle. They share its compiled graphs."""

    def __init__(self, bundle: Bundle, device: Device = CPU) -> None:
        self._manifest, self._parts, self._device = bundle.manifest, bundle.parts, device
        self._sessions = {step.graph: self._open_session(step) for step in self._manifest.steps}

    def build_pipeline(
        self, classes: Sequence[DefectClass], options: PipelineOptions = DEFAULT_OPTIONS
    ) -> Pipeline:
        """Return a pipeline with `options`, and with the thresholds of `classes`.

        `classes` corresponds to the manifest's list, entry by entry.
        """
        manifest = self._manifest
        assert manifest.preprocessing
        overrides = {
            "bits": options.bits or manifest.preprocessing.bits,
            "metal": options.metal or resolve_metal_config(manifest),
        }
        preprocessing = manifest.preprocessing.model_copy(update=overrides)
        first_step = manifest.steps[0]
        session = self._get_session(first_step, options)
        if isinstance(first_step, ClassificationStep):
            classifier = ImageClassifier(session, first_step)
            return ClassificationPipeline(classifier, preprocessing, classes, self._quality_checker)
        if isinstance(first_step, AnomalyMapStep):
            return AnomalyPipeline(
                session, first_step, preprocessing, classes, self._quality_checker
            )
        if anomaly_step := manifest.get_step(AnomalyMapStep):
            return self._build_ensemble(anomaly_step, preprocessing, classes, options)
        return self._build_detector(preprocessing, classes, options)

    def _open_session(self, step: Step) -> InferenceSession:
        graph, device = self._parts[step.graph], self._device
        if device.engine == "onnxruntime":
            return OnnxRuntimeSession(graph, device.target, device.index)
        if device.target.startswith("NPU"):
            return StaticShapeSession(graph, device.target)
        open_session = partial(OpenVinoSession, graph, device=device.target)
        if isinstance(step, SegmentationStep):
            return open_session(static_shape_call_count=8, kernel_cache_size=500)
        if isinstance(step, ScreenStep):
            # A live line's windows keep changing shape, and their kernels would accumulate.
            return open_session(static_shape_call_count=8, eager=False, kernel_cache_size=100)
        return open_session()

    def _get_session(self, step: Step, options: PipelineOptions) -> InferenceSession:
        session = self._sessions[step.graph]
        return session if options.specialize else session.without_specialization()

    @cached_property
    def _ood_scorer(self) -> OodScorer:
        return OodScorer.from_bytes(self._parts[OOD_SCORER_PART])

    @property
    def _quality_checker(self) -> TileQualityChecker | None:
        limits = self._manifest.quality_limits
        return TileQualityChecker(limits, self._ood_scorer) if limits else None

    def _build_ensemble(
        self,
        step: AnomalyMapStep,
        preprocessing: PreprocessingConfig,
        classes: Sequence[DefectClass],
        options: PipelineOptions,
    ) -> Pipeline:
        assert step.ensemble
        detector = self._build_detector(preprocessing, classes[: step.ensemble.classes], options)
        unknown_index = [entry.name for entry in classes].index(UNKNOWN_LABEL)
        anomaly_preprocessing = PreprocessingConfig(**step.ensemble.model_dump(exclude={"classes"}))
        anomaly = AnomalyPipeline(
            self._get_session(step, options), step, anomaly_preprocessing, [classes[unknown_index]]
        )
        colour = preprocessing.colour or anomaly_preprocessing.colour
        shared_preprocessing = preprocessing.model_copy(update={"colour": colour})
        return DetectorAnomalyEnsemble(
            detector, anomaly, shared_preprocessing, classes, unknown_index
        )

    def _build_detector(
        self,
        preprocessing: PreprocessingConfig,
        classes: Sequence[DefectClass],
        options: PipelineOptions,
    ) -> Pipeline:
        step = self._manifest.steps[0]
        session = self._get_session(step, options)
        if isinstance(step, SegmentationStep):
            return SegmentationPipeline(session, step, preprocessing, classes, self._ood_scorer)
        assert isinstance(step, DetectionStep)
        classifier_step = self._manifest.get_step(ClassificationStep)
        # A fuzzy classifier adds a last class, for candidates that belong to no other.
        adds_unknown_class = classifier_step is not None and classifier_step.fuzzy
        detector = DetectionPipeline(
            session,
            preprocessing,
            classes[:-1] if adds_unknown_class else classes,
            self._quality_checker,
            screen=self._build_screen(options),
            suppress=step.suppress,
            extras=step.extras,
            memberships=step.memberships,
        )
        if classifier_step is None:
            return detector
        classifier = ImageClassifier(self._get_session(classifier_step, options), classifier_step)
        return RefinementPipeline(detector, classifier, preprocessing, classes)

    def _build_screen(self, options: PipelineOptions) -> TileScreen | None:
        step, limits = self._manifest.get_step(ScreenStep), self._manifest.quality_limits
        if not (options.screen and step and limits):
            return None
        audit_rate = _DEFAULT_AUDIT_RATE if options.audit_rate is None else options.audit_rate
        return TileScreen(
            self._get_session(step, options), step, limits, audit_rate, options.spot_check
        )
