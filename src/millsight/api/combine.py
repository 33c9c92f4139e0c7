"""`combine`: a detector and an anomaly model in one bundle."""

from pathlib import Path

from millsight.core.errors import ConfigError
from millsight.core.output import open_output_directory
from millsight.core.records import UNKNOWN_LABEL
from millsight.runtime.bundle import MANIFEST_FILE, SPLIT_PART, Bundle, stage_bundle
from millsight.runtime.manifest import DefectClass, Manifest, Task
from millsight.runtime.model import ImageModel
from millsight.runtime.steps.anomaly import ANOMALY_THRESHOLD, AnomalyMapStep, EnsembleConfig
from millsight.training.split_digests import read_split_digests, serialize_split_digests


def combine(detector: str | Path, anomaly: str | Path, out: str | Path) -> ImageModel:
    """Write a model that reports as `unknown` what `anomaly` finds and `detector` does not.

    Args:
        detector: A detector's bundle, or "starter". An anomaly model in it is replaced.
        anomaly: An anomaly model's bundle.
        out: The directory for the combined bundle.

    Returns:
        The combined model.
    """
    detector_bundle = _open_bundle(detector, "detection", "a detector", Path(out))
    anomaly_bundle = _open_bundle(anomaly, "anomaly", "an anomaly model", Path(out))
    anomaly_step = anomaly_bundle.manifest.get_step(AnomalyMapStep)
    assert anomaly_step
    manifest = _build_manifest(detector_bundle, anomaly_bundle, anomaly_step)
    parts = detector_bundle.parts | {
        anomaly_step.graph: anomaly_bundle.parts[anomaly_step.graph],
        SPLIT_PART: serialize_split_digests(read_split_digests([detector_bundle, anomaly_bundle])),
    }
    with open_output_directory(Path(out), "train", [MANIFEST_FILE]) as directory:
        stage_bundle(directory, manifest, parts)
        directory.commit(last=MANIFEST_FILE)
    return ImageModel(Bundle.open(out))


def _open_bundle(path: str | Path, task: Task, description: str, output_directory: Path) -> Bundle:
    bundle = Bundle.open(path)
    if bundle.manifest.task != task:
        raise ConfigError(
            f"{bundle.directory}: {description} is needed here, not one for {bundle.manifest.task}"
        )
    if bundle.directory.resolve() == output_directory.resolve():
        raise ConfigError(f"{output_directory}: choose another directory than that of either model")
    return bundle


def _build_manifest(detector: Bundle, anomaly: Bundle, anomaly_step: AnomalyMapStep) -> Manifest:
    manifest = detector.manifest
    anomaly_preprocessing = anomaly.manifest.preprocessing
    assert anomaly_preprocessing and manifest.preprocessing
    if anomaly_preprocessing.filters != manifest.preprocessing.filters:
        raise ConfigError("train both models with --denoise, or neither")
    classes = list(manifest.classes)
    previous_step = manifest.get_step(AnomalyMapStep)
    if previous_step and previous_step.ensemble:
        classes = classes[: previous_step.ensemble.classes]
    geometry_fields = EnsembleConfig.model_fields.keys() - {"classes"}
    ensemble = EnsembleConfig(
        classes=len(classes), **anomaly_preprocessing.model_dump(include=geometry_fields)
    )
    if UNKNOWN_LABEL not in [entry.name for entry in classes]:
        classes.append(DefectClass(name=UNKNOWN_LABEL, threshold=ANOMALY_THRESHOLD))
    detector_steps = [step for step in manifest.steps if step is not previous_step]
    return manifest.model_copy(
        update={
            "classes": classes,
            "steps": (*detector_steps, anomaly_step.model_copy(update={"ensemble": ensemble})),
            "training": manifest.training | {"combined_from": [detector.id, anomaly.id]},
        }
    )
