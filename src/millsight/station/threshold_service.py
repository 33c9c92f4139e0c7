"""Scoring a model on the station's reviews, and saving it with other thresholds."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from millsight.api.calibrate import build_calibrated_manifest, resolve_thresholds, write_bundle
from millsight.core.records import Inspection
from millsight.evaluation.score_table import MIN_THRESHOLD, ScoreTable, build_score_table
from millsight.runtime.model import ImageModel
from millsight.station.model_registry import ModelRegistry
from millsight.store.database import Store
from millsight.store.reviews import iterate_reviewed_images

_TIMEOUT_SECONDS = 6
_MAX_IMAGE_COUNT = 2000


def score_reviews(store: Store, model: ImageModel) -> ScoreTable:
    """Return the scores of `model` on as many of the latest reviews in `store` as time allows."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS

    def inspect_reviews() -> Iterator[tuple[Inspection, list[str]]]:
        with store.read() as connection:
            images = iterate_reviewed_images(connection, newest_first=True)
            for count, image in enumerate(images, 1):
                (record,) = model.inspect_encoded([("", image.content)], MIN_THRESHOLD)
                if record.verdict != "error":
                    yield record, [entry["label"] for entry in image.objects]
                if count == _MAX_IMAGE_COUNT or time.monotonic() > deadline:
                    return

    return build_score_table(model, inspect_reviews())


def save_thresholds(
    registry: ModelRegistry,
    model_id: str,
    thresholds: Mapping[str, float],
    name: str,
    username: str,
) -> str:
    """Add a copy of `model_id` with `thresholds` to `registry`, and return its id.

    `username` has called it `name`.
    """
    bundle = registry.open_bundle(model_id)
    changes = resolve_thresholds(bundle, thresholds)
    values = [changes.get(i, entry.threshold) for i, entry in enumerate(bundle.manifest.classes)]
    with tempfile.TemporaryDirectory() as directory:
        copy = write_bundle(
            Path(directory), build_calibrated_manifest(bundle, values), bundle.parts
        )
        return registry.import_bundle(copy, name, username)
