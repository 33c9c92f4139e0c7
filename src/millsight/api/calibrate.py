"""`calibrate`: a copy of a model with other thresholds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from millsight.api.pages import commit_page
from millsight.api.training_output import get_report_path
from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError, DataError
from millsight.core.output import open_output_directory
from millsight.core.progress import Progress
from millsight.datasets.loader import load_dataset
from millsight.datasets.types import Sample, summarize_issues
from millsight.evaluation.false_alarms import DEFAULT_FALSE_ALARM_RATES, explain_unmet_rate
from millsight.evaluation.matching import predict_for_evaluation
from millsight.evaluation.recalibration import fit_model_thresholds
from millsight.evaluation.score_table import MIN_THRESHOLD, ScoreTable, build_score_table
from millsight.report.formatting import format_percent
from millsight.report.rendering import render_page
from millsight.runtime.bundle import MANIFEST_FILE, SPLIT_PART, Bundle, stage_bundle
from millsight.runtime.manifest import Manifest
from millsight.runtime.model import ImageModel
from millsight.runtime.steps.screen import ScreenStep
from millsight.runtime.training_metadata import TrainingMetadata
from millsight.training.export.bundle_parts import apply_thresholds
from millsight.training.split_digests import read_split_digests, serialize_split_digests

CALIBRATION_PAGE = "calibration.html"


def calibrate(
    model: str | Path | ImageModel,
    data: str | Path,
    out: str | Path,
    *,
    false_alarms: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    progress: Progress | None = None,
) -> ImageModel:
    """Write a copy of a model, with thresholds fitted to labelled images or set by hand.

    Args:
        model: An image model, its bundle's directory, or "starter". It is not changed.
        data: Labelled images. Those that the model was trained on and a test split are not used.
        out: The directory for the new bundle. A page of curves goes beside it, to `OUT-report`.
        false_alarms: The fraction of clean images that may be other than "ok". By default, the
            rate that the model was trained for.
        thresholds: Thresholds by class name. Unless `false_alarms` is given too, the other classes
            keep theirs.
        progress: Receives messages.

    Returns:
        The new model.
    """
    progress, output_directory = progress or Progress(), Path(out)
    bundle = model.bundle if isinstance(model, ImageModel) else Bundle.open(model)
    bundle.reject_if_untrained()
    if false_alarms is not None and not 0 <= false_alarms <= 1:
        raise ConfigError(f"false_alarms must lie between 0 and 1, not {false_alarms}")
    if bundle.directory.resolve() == output_directory.resolve():
        raise ConfigError(f"{out}: choose another directory than that of the model")
    base_model = ImageModel(bundle, screen=False)
    manual_thresholds = resolve_thresholds(bundle, thresholds or {})
    samples = _load_held_out_samples(Path(data), bundle, progress)
    predictions = predict_for_evaluation(base_model.pipeline, samples)
    records = [base_model.build_inspection("", prediction) for prediction in predictions]
    table = build_score_table(base_model, zip(records, (s.labels for s in samples), strict=True))

    values = [entry.threshold for entry in base_model.classes]
    metadata = TrainingMetadata()
    if false_alarms is not None or not manual_thresholds:
        if false_alarms is None:
            default_rate = DEFAULT_FALSE_ALARM_RATES[base_model.task]
            false_alarms = bundle.manifest.training.get("false_alarms", default_rate)
        is_clean = np.array([not image.defective for image in table.images])
        values = fit_model_thresholds(base_model, samples, predictions, is_clean, false_alarms)
        metadata["false_alarms"] = false_alarms
        is_flagged = np.array([image.flagged for image in table.images])[is_clean]
        groups = [sample.group for sample, clean in zip(samples, is_clean, strict=True) if clean]
        if reason := explain_unmet_rate(is_flagged, groups, false_alarms):
            progress.say(reason)
    values = [manual_thresholds.get(index, value) for index, value in enumerate(values)]
    manifest = build_calibrated_manifest(bundle, values)
    new_table = ScoreTable(classes=manifest.classes, images=table.images)
    miss_rate, alarm_rate = new_table.compute_error_rates()
    metadata["validation"] = {
        "pictures": len(samples),
        "missed_share": miss_rate,
        "false_alarm_share": alarm_rate,
    }
    digests = read_split_digests([bundle])
    digests["val"] |= {sample.digest for sample in samples}
    digests["test"] -= digests["val"]
    new_bundle = write_bundle(
        output_directory,
        manifest.model_copy(update={"training": manifest.training | metadata}),
        bundle.parts | {SPLIT_PART: serialize_split_digests(digests)},
    )
    _report_changes(table, new_table, progress)
    page_path = get_report_path(output_directory).with_name(CALIBRATION_PAGE)
    page_values = {
        "table": new_table.model_dump(),
        "model_id": new_bundle.id,
        "arguments": ["millsight", "calibrate", str(out), str(data), "--out", f"{out}-2"],
    }
    commit_page(
        page_path, "calibrate", lambda path: render_page("calibration", path, **page_values)
    )
    progress.say(f"Recall against false alarms for each class: {page_path}")
    return ImageModel(new_bundle)


def resolve_thresholds(bundle: Bundle, thresholds: Mapping[str, float]) -> dict[int, float]:
    """Return `thresholds` by the index of their class in `bundle`, or raise `ConfigError`."""
    names = [entry.name for entry in bundle.manifest.classes]
    index_by_key = {normalize_class_name(name): index for index, name in enumerate(names)}
    for name, value in thresholds.items():
        if normalize_class_name(name) not in index_by_key:
            raise ConfigError(f"no class is called {name!r}; there are: {', '.join(names)}")
        if not MIN_THRESHOLD <= value <= 1:
            raise ConfigError(
                f"the threshold of {name} must lie between {MIN_THRESHOLD} and 1, not {value}"
            )
    return {index_by_key[normalize_class_name(name)]: value for name, value in thresholds.items()}


def build_calibrated_manifest(bundle: Bundle, thresholds: Sequence[float]) -> Manifest:
    """Return the manifest of `bundle` with `thresholds`, one for each class."""
    manifest = bundle.manifest
    steps = manifest.steps
    if any(new < old.threshold for new, old in zip(thresholds, manifest.classes, strict=True)):
        # A screen was validated at the old thresholds, and would hide the fainter defects.
        steps = tuple(step for step in steps if not isinstance(step, ScreenStep))
    training = manifest.training | {"calibrated_from": bundle.id, "validation": {}}
    classes = apply_thresholds(manifest.classes, thresholds)
    return manifest.model_copy(update={"classes": classes, "steps": steps, "training": training})


def write_bundle(output_directory: Path, manifest: Manifest, parts: dict[str, bytes]) -> Bundle:
    """Write `manifest` and `parts` to `output_directory`, and return the bundle."""
    with open_output_directory(output_directory, "train", [MANIFEST_FILE]) as directory:
        stage_bundle(directory, manifest, parts)
        directory.commit(last=MANIFEST_FILE)
    return Bundle.open(output_directory)


def _load_held_out_samples(data: Path, bundle: Bundle, progress: Progress) -> list[Sample]:
    dataset = load_dataset(data)
    for line in summarize_issues([issue for issue in dataset.problems if issue.left_out]):
        progress.say(line)
    digests = read_split_digests([bundle])
    unseen = [sample for sample in dataset.samples if sample.digest not in digests["train"]]
    if not unseen:
        raise DataError(f"{data}: the model was trained on all of these images; give it others")
    samples = [s for s in unseen if s.split != "test" and s.digest not in digests["test"]] or unseen
    message = f"Calibrating on {len(samples):,} images."
    if omitted_count := len(dataset.samples) - len(samples):
        message += f" {omitted_count:,} that were trained on or are for testing are left out."
    progress.say(message)
    return samples


def _report_changes(old: ScoreTable, new: ScoreTable, progress: Progress) -> None:
    for before, after in zip(old.classes, new.classes, strict=True):
        progress.say(f"  {after.name}: threshold {before.threshold:.4g} -> {after.threshold:.4g}")
    titles = "Defective images passed as ok", "Clean images not ok"
    rates = zip(titles, old.compute_error_rates(), new.compute_error_rates(), strict=True)
    for title, old_rate, new_rate in rates:
        if new_rate is not None:
            progress.say(f"{title}: {format_percent(old_rate)} -> {format_percent(new_rate)}")
