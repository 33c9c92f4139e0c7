"""The station's models: which is active, and promotion and rollback."""

import logging
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from millsight.core.errors import BundleError, MillsightError
from millsight.core.records import UNKNOWN_LABEL
from millsight.evaluation.retraining_comparison import RetrainingComparison
from millsight.runtime.bundle import Bundle, copy_bundle_files
from millsight.runtime.model import ImageModel
from millsight.station.shadow_comparison import compare_recent_uploads, find_verdict_concerns
from millsight.store import models
from millsight.store.database import Store, StoreConnection
from millsight.store.models import ModelAction, StoredModel, StoredModelChange
from millsight.store.request_errors import ConflictError, compute_version, require_version
from millsight.store.shadow_results import get_shadow_model_id, set_shadow_model
from millsight.streaming.workers.window_inference import get_line_preprocessing

logger = logging.getLogger(__name__)

_MAX_LISTED_CHANGES = 100
_COMPARISON_TIMEOUT_SECONDS = 15
_MAX_WARM_UP_SIDE = 4096


class _LineModel(NamedTuple):
    """The model that the lines use. `promotion_id` is None before the first promotion."""

    model_id: str
    promotion_id: int | None


@dataclass(frozen=True)
class RegistrySummary:
    """The registry's state. `history` is newest first."""

    active_model_id: str
    line_model_id: str | None
    rollback_model_id: str | None
    version: str
    models: list[StoredModel]
    history: list[StoredModelChange]


class ModelRegistry:
    """Keeps a copy of each bundle, so that a rollback does not depend on the user's directories."""

    def __init__(
        self, store: Store, directory: Path, model_path: str | Path | None, device: str = "cpu"
    ) -> None:
        """Load `model_path`, else the lines' model, else the starter, on `device`.

        Copies of the bundles go in `directory`.
        """
        self._device = device
        self._store = store
        self.directory = directory
        self._lock = threading.RLock()
        self._has_explicit_model = model_path is not None
        with store.read() as connection:
            self._line_model = _find_line_model(connection)
        if self._line_model and not self._has_explicit_model:
            bundle = self.open_bundle(self._line_model.model_id)
        else:
            bundle = Bundle.open(model_path)
        self.active_model = self._load_model(bundle)

    def sync_active_model(self) -> None:
        """Adopt a change of model that a line or another station has made."""
        with self._lock:
            with self._store.read() as connection:
                line_model = _find_line_model(connection)
            previous, self._line_model = self._line_model, line_model
            if line_model is None or line_model == previous:
                return
            is_first_line = previous is None and not self._has_explicit_model
            if line_model.model_id != self.active_model.id and (
                line_model.promotion_id or is_first_line
            ):
                self.active_model = self._load_model(self.open_bundle(line_model.model_id))
                logger.info("now using the lines' model %s", line_model.model_id)

    def add_retrained_model(
        self, bundle_directory: Path, base_model_id: str, comparison: RetrainingComparison
    ) -> str:
        """Register the bundle in `bundle_directory` with its `comparison`, and return its id.

        It was retrained from `base_model_id`.
        """
        bundle = self._copy_bundle(Bundle.open(bundle_directory))
        with self._store.write() as connection:
            models.register_model(connection, bundle)
            models.save_retraining(connection, bundle.id, base_model_id, comparison)
        return bundle.id

    def import_bundle(self, bundle: Bundle, name: str | None, username: str) -> str:
        """Register a copy of `bundle`, which `username` may give a `name`, and return its id."""
        with self._lock:
            self._load_model(bundle)
        if name:
            with self._store.write() as connection:
                models.save_model_name(connection, bundle.id, name)
        logger.info("%s imported model %s", username, bundle.id)
        return bundle.id

    def load_model(self, model_id: str) -> ImageModel:
        """Return the registered model `model_id`, ready to inspect. It does not become active."""
        active_model = self.active_model
        if model_id == active_model.id:
            return active_model
        return self._compile_model(self.open_bundle(model_id))

    def promote_model(
        self, model_id: str, username: str, ignore_concerns: bool, based_on: str | None
    ) -> None:
        """Use `model_id` here and on the lines, in the name of `username`.

        Raises `ConflictError` for concerns about the model, unless `ignore_concerns`, and if
        `based_on` is given and is not the registry's version.
        """
        bundle = self.open_bundle(model_id)
        active_model = self.active_model
        is_compared = not ignore_concerns and model_id != active_model.id
        if is_compared:
            model = self._compile_model(bundle)
            compare_recent_uploads(self._store, model, _COMPARISON_TIMEOUT_SECONDS)
        with self._store.read() as connection:
            self._require_version(connection, based_on)
            comparison = models.load_stored_model(connection, model_id).comparison
            concerns = list(comparison.concerns if comparison else ())
            concerns += _find_incompatibilities(connection, bundle)
            if is_compared:
                concerns += find_verdict_concerns(connection, model_id, active_model)
        if concerns and not ignore_concerns:
            raise ConflictError(" ".join(concerns))
        self._change_model(model_id, username, ModelAction.PROMOTION, based_on)

    def roll_back(self, username: str, based_on: str | None) -> None:
        """Undo the last promotion in the name of `username`, if `based_on` is None or current."""
        with self._lock:
            with self._store.read() as connection:
                self._require_version(connection, based_on)
                model_id = find_rollback_model_id(models.list_model_changes(connection))
            if model_id is None:
                raise ConflictError("there is no promotion to roll back")
            self._change_model(model_id, username, ModelAction.ROLLBACK, based_on)

    def get_summary(self) -> RegistrySummary:
        """Return the registered models and the history of changes."""
        with self._store.read() as connection:
            version = self._compute_version(connection)
            history = models.list_model_changes(connection)
            line_model = _find_line_model(connection)
            return RegistrySummary(
                active_model_id=self.active_model.id,
                line_model_id=line_model.model_id if line_model else None,
                rollback_model_id=find_rollback_model_id(history),
                version=version,
                models=models.list_models(connection),
                history=history[::-1][:_MAX_LISTED_CHANGES],
            )

    def _compute_version(self, connection: StoreConnection) -> str:
        return compute_version(_find_line_model(connection), self.active_model.id)

    def _require_version(self, connection: StoreConnection, based_on: str | None) -> None:
        require_version("the model in use", self._compute_version(connection), based_on)

    def _change_model(
        self, model_id: str, username: str, action: ModelAction, based_on: str | None
    ) -> None:
        with self._lock:
            model = self._load_model(self.open_bundle(model_id))
            with self._store.write() as connection:
                self._require_version(connection, based_on)
                # A rollback must return the lines to their model, even if the station's differs.
                line_model = _find_line_model(connection)
                replaced_id = line_model.model_id if line_model else self.active_model.id
                models.add_promotion(connection, model_id)
                if get_shadow_model_id(connection) == model_id:
                    set_shadow_model(connection, None, username)
                models.log_model_change(connection, username, action, model_id, replaced_id)
                self._line_model = _find_line_model(connection)
            self.active_model = model
        logger.info("%s %s model %s", username, action.value, model_id)

    def open_bundle(self, model_id: str) -> Bundle:
        """Return the bundle of the registered model `model_id`."""
        with self._store.read() as connection:
            path = Path(models.load_stored_model(connection, model_id).path)
        if (self.directory / model_id).is_dir():
            path = self.directory / model_id
        bundle = Bundle.open(path)
        if bundle.id != model_id:
            raise BundleError(f"{path} no longer holds model {model_id}")
        return bundle

    def _copy_bundle(self, bundle: Bundle) -> Bundle:
        destination = self.directory / bundle.id
        if not destination.is_dir():
            self.directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.directory) as temporary_directory:
                staging_directory = Path(temporary_directory, "bundle")
                copy_bundle_files(bundle, staging_directory)
                staging_directory.rename(destination)
        return Bundle.open(destination)

    def _load_model(self, bundle: Bundle) -> ImageModel:
        """Compile `bundle`, and only then copy and register it."""
        bundle.reject_if_untrained()
        model = self._compile_model(bundle)
        model.bundle = self._copy_bundle(bundle)
        with self._store.write() as connection:
            models.register_model(connection, model.bundle)
        return model

    def _compile_model(self, bundle: Bundle) -> ImageModel:
        """Compile and warm up, so that no upload waits and a broken model replaces nothing."""
        if bundle.manifest.task == "table":
            raise BundleError(f"model {bundle.id} reads tables, and the station inspects images")
        try:
            model = ImageModel(bundle, device=self._device)
            preprocessing = model.pipeline.preprocessing
            side = min(round(preprocessing.tile / preprocessing.scale), _MAX_WARM_UP_SIDE)
            model.inspect(np.zeros((side, side), np.uint8))
        except (RuntimeError, LookupError, AssertionError) as error:
            raise BundleError(f"model {bundle.id} cannot be run: {error!r}") from error
        return model


def find_rollback_model_id(history: Sequence[StoredModelChange]) -> str | None:
    """Return the model that a rollback after `history`, which is oldest first, would restore."""
    replaced_ids: list[str] = []
    for change in history:
        if change.action is ModelAction.ROLLBACK:
            del replaced_ids[-1:]
        elif change.replaced != change.model:
            replaced_ids.append(change.replaced)
    return replaced_ids[-1] if replaced_ids else None


def _find_line_model(connection: StoreConnection) -> _LineModel | None:
    """The last promotion, or before any, the model of the latest line if its bundle exists."""
    if promotion := models.get_latest_promotion(connection):
        return _LineModel(promotion.model_id, promotion.id)
    model = models.find_latest_line_model(connection)
    return _LineModel(model.id, None) if model and Path(model.path).is_dir() else None


def _find_incompatibilities(connection: StoreConnection, bundle: Bundle) -> Iterator[str]:
    """Why a line would refuse the model, by the rules of its last coil."""
    class_names = [UNKNOWN_LABEL, *(entry.name for entry in bundle.manifest.classes)]
    for line_name, rules in models.load_rules_by_line(connection).items():
        try:
            get_line_preprocessing(bundle)
            rules.validate_classes(class_names)
        except MillsightError as error:
            yield f"The line {line_name} would refuse it: {error}."
