"""A loaded bundle, and the conversion of pipeline results to records."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import BundleError, ConfigError, ImageError
from millsight.core.reasons import REASON_SEPARATOR, ReasonCode
from millsight.core.records import BUILT_IN_CLASSES, Defect, Inspection, Verdict
from millsight.core.table_files import TABLE_SUFFIXES
from millsight.imaging.masks import encode_heat_map
from millsight.runtime.backends.devices import CPU, resolve_device
from millsight.runtime.bundle import Bundle
from millsight.runtime.detection_extras import key_by_class_name
from millsight.runtime.factory import PipelineFactory, PipelineOptions
from millsight.runtime.image_source import ImageSource, JobImage
from millsight.runtime.manifest import DefectClass, Task
from millsight.runtime.pipelines.base import Pipeline, PipelineOutcome
from millsight.runtime.results import PipelineResult

_SCORE_DIGITS = 4


def mark_harmless_classes(
    classes: Sequence[DefectClass], names: Iterable[str]
) -> list[DefectClass]:
    """Return `classes`, with those in `names` marked harmless. An unknown name is an error."""
    name_by_key = {normalize_class_name(name): name for name in _as_name_list(names)}
    class_keys = [normalize_class_name(entry.name) for entry in classes]
    for key, name in name_by_key.items():
        if key not in class_keys:
            class_names = ", ".join(entry.name for entry in classes)
            raise ConfigError(f"no class is called {name!r}; there are: {class_names}")
    return [
        entry.model_copy(update={"harmless": True}) if key in name_by_key else entry
        for entry, key in zip(classes, class_keys, strict=True)
    ]


def _as_name_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def validate_min_score(min_score: float | None) -> None:
    """Raise `ConfigError` unless `min_score` is None or lies between 0 and 1."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise ConfigError(f"min_score must lie between 0 and 1, not {min_score}")


class Model(ABC):
    """A loaded bundle. Get one from `millsight.load`; several threads may share it."""

    def __init__(self, bundle: Bundle, harmless: Iterable[str] = ()) -> None:
        """Wrap `bundle`. `harmless` names further classes whose defects leave the verdict "ok"."""
        self.bundle = bundle
        self.id = bundle.id
        self.device = CPU.name
        self.task: Task = bundle.manifest.task
        self.classes = mark_harmless_classes(bundle.manifest.classes, harmless)

    @abstractmethod
    def inspect(self, source: Any, /, *, min_score: float | None = None) -> Any:
        """Inspect one `source`. `min_score` replaces the threshold of every class."""

    @abstractmethod
    def inspect_many(
        self, sources: Any, /, *, min_score: float | None = None
    ) -> Iterator[Inspection]:
        """Yield a record for each of `sources`, in order. `min_score` is as in `inspect`."""


class ImageModel(Model):
    """A model that inspects images."""

    def __init__(
        self,
        bundle: Bundle,
        harmless: Iterable[str] = (),
        *,
        screen: bool = True,
        bits: int | None = None,
        device: str = "cpu",
    ) -> None:
        """Compile `bundle`. `harmless` may also name built-in classes.

        If `screen` is false, the detector runs on every tile. `bits` is the depth of 16-bit
        images, in place of the depth that the model was trained on. `device` runs the graphs.
        """
        manifest = bundle.manifest
        if manifest.task == "table":
            raise BundleError(f"{bundle.directory}: this model reads tables, not images")
        self.harmless_names = _as_name_list(harmless)
        trained_keys = {normalize_class_name(entry.name) for entry in manifest.classes}
        built_in_keys = set(BUILT_IN_CLASSES) - trained_keys
        super().__init__(
            bundle,
            [
                name
                for name in self.harmless_names
                if normalize_class_name(name) not in built_in_keys
            ],
        )
        self.harmless_names += [entry.name for entry in manifest.classes if entry.harmless]
        self._harmless_keys = set(map(normalize_class_name, self.harmless_names))
        self.options = PipelineOptions(screen=screen, bits=bits)
        resolved_device = resolve_device(device)
        self.device = resolved_device.name
        self._factory = PipelineFactory(bundle, resolved_device)
        self.pipeline = self._factory.build_pipeline(self.classes, self.options)

    def with_options(self, **changes: Any) -> Self:
        """Return a model that shares the compiled graphs, with `changes` to `PipelineOptions`."""
        model = copy(self)
        model.options = replace(self.options, **changes)
        model.pipeline = self._factory.build_pipeline(self.classes, model.options)
        return model

    def inspect(self, picture: ImageSource, *, min_score: float | None = None) -> Inspection:
        """Inspect `picture`: a path, or an array (H, W) or (H, W, C) in RGB(A) order.

        `min_score` replaces the threshold of every class. An image that cannot be read gives the
        verdict "error" and does not raise.
        """
        return next(self.inspect_many([picture], min_score=min_score))

    def inspect_many(
        self, pictures: Iterable[ImageSource], *, min_score: float | None = None
    ) -> Iterator[Inspection]:
        """Inspect `pictures` as one job, on all cores, in order and in constant memory.

        Each is a path or an array, and `min_score` is as in `inspect`.
        """
        if isinstance(pictures, str | os.PathLike):
            raise TypeError("inspect_many takes a list of images; use inspect for one")
        pipeline = self._select_pipeline(min_score)
        if isinstance(pictures, list | tuple):  # Another sequence may load its items lazily.
            return (
                self.build_inspection(_get_source_name(pictures[index], index), outcome)
                for index, outcome in enumerate(pipeline.run(pictures, min_score))
            )
        names: deque[str] = deque()

        def read_sources() -> Iterator[ImageSource]:
            for index, source in enumerate(pictures):
                names.append(_get_source_name(source, index))
                # Cameras reuse their buffer, and the pipeline reads ahead.
                yield source if isinstance(source, str | os.PathLike) else np.array(source)

        outcomes = pipeline.run(read_sources(), min_score)
        return (self.build_inspection(names.popleft(), outcome) for outcome in outcomes)

    def inspect_encoded(
        self,
        files: Sequence[tuple[str, bytes]],
        min_score: float | None = None,
        job_bits: int | None = None,
    ) -> list[Inspection]:
        """Inspect `files`, each a name and an image file's content, on the calling thread.

        `min_score` is as in `inspect`. `job_bits` is the result of `estimate_job_bit_depth` if
        the files belong to one job; by default each file is a job of its own.
        """
        sources = [JobImage(content, job_bits) for _, content in files]
        return inspect_chunk(self, [name for name, _ in files], sources, min_score)

    def _select_pipeline(self, min_score: float | None) -> Pipeline:
        validate_min_score(min_score)
        if min_score is not None and (min_score < self.pipeline.thresholds).any():
            # The screen was validated at the model's own thresholds only.
            return self.with_options(screen=False).pipeline
        return self.pipeline

    def build_inspection(self, source: str, result: PipelineOutcome) -> Inspection:
        """Return the record of the image named `source`, from the pipeline's `result`."""
        if isinstance(result, ImageError):
            reason = str(result)
            if source.lower().endswith(TABLE_SUFFIXES):
                reason = "this is a table, and the model reads images"
            return Inspection(source, self.id, "error", reason=reason, code=ReasonCode.UNREADABLE)

        defects = self.list_defects(result)
        verdict: Verdict = "ok"
        score, label = round(result.max_defect_score, _SCORE_DIGITS), None
        reason_text, code = None, None
        if regions := result.uninspected:
            verdict, code = "review", regions[0].code
            reason_text = REASON_SEPARATOR.join(dict.fromkeys(region.reason for region in regions))
        for defect in defects:
            if not defect.harmless:
                verdict, score, label = "defect", defect.score, defect.label
                break
        probabilities = None
        if result.probabilities is not None:
            class_names = self.pipeline.class_names
            probabilities = key_by_class_name(class_names, result.probabilities, _SCORE_DIGITS)
        return Inspection(
            source,
            self.id,
            verdict,
            result.width,
            result.height,
            score=score,
            label=label,
            reason=reason_text,
            code=code,
            defects=defects,
            uninspected=regions,
            probabilities=probabilities,
            heat_map=None if result.heat_map is None else encode_heat_map(result.heat_map),
        )

    def list_defects(self, result: PipelineResult) -> tuple[Defect, ...]:
        """Return the built-in defects and then the detections of `result`, numbered from 1."""
        defects = [
            Defect(
                defect_id,
                defect.label,
                1.0,
                defect.box,
                defect.label in self._harmless_keys,
                defect.mask,
                area=defect.area,
            )
            for defect_id, defect in enumerate(result.built_in_defects, 1)
        ]
        if len(detections := result.detections):
            rows = zip(
                [self.classes[index] for index in detections.classes.tolist()],
                detections.scores.astype(float).round(_SCORE_DIGITS).tolist(),
                detections.boxes.round(1).tolist(),
                detections.get_details(),
                strict=True,
            )
            defects += [
                Defect(defect_id, entry.name, score, tuple(box), entry.harmless, **details)
                for defect_id, (entry, score, box, details) in enumerate(rows, len(defects) + 1)
            ]
        return tuple(defects)


def inspect_chunk(
    model: ImageModel, names: Sequence[str], sources: Sequence[JobImage], min_score: float | None
) -> list[Inspection]:
    """Return the record of each of `sources`, under its one of `names`, on the calling thread.

    `min_score` replaces the threshold of every class of `model`.
    """
    pipeline = model._select_pipeline(min_score)
    outcomes = pipeline.run_chunk(sources, pipeline.resolve_thresholds(min_score))
    return [model.build_inspection(*pair) for pair in zip(names, outcomes, strict=True)]


def _get_source_name(source: ImageSource, index: int) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).replace(os.sep, "/")
    return f"array {index}"
