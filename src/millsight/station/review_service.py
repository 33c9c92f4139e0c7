"""Saving and undoing reviews, and the classes that they may use."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from millsight.core.class_names import normalize_class_name
from millsight.core.grading_rules import Grade
from millsight.core.records import UNKNOWN_LABEL, Inspection
from millsight.station.model_registry import ModelRegistry
from millsight.station.regrade import regrade_after_review
from millsight.store import classes, images, reviews
from millsight.store.database import Store, StoreConnection
from millsight.store.filters import PageRequest
from millsight.store.image_priority import compute_image_priority
from millsight.store.request_errors import ConflictError, require_version
from millsight.store.review_targets import ReviewObject, TargetKey, load_review_target
from millsight.store.reviews import StoredReview

logger = logging.getLogger(__name__)


class ReviewOutcome(NamedTuple):
    """`grade` is the coil's. It is None for an upload, and if grading is deferred."""

    review: StoredReview
    grade: Grade | None


class ReviewService:
    """Each method is one transaction on `store`. `registry` supplies the model's classes."""

    def __init__(self, store: Store, registry: ModelRegistry) -> None:
        self._store = store
        self._registry = registry

    def save_review(
        self,
        key: TargetKey,
        objects: Sequence[ReviewObject] | None,
        *,
        username: str,
        note: str,
        based_on: str | None,
    ) -> ReviewOutcome:
        """Store a review, add its new classes, and regrade the coil of a defect.

        Args:
            key: The reviewed image.
            objects: All that it shows, or None to set it aside.
            username: The reviewer.
            note: The reviewer's comment.
            based_on: The version that the reviewer saw. If it is outdated, nothing is stored.
        """
        model_classes = self._registry.active_model.classes
        harmless_keys = {
            normalize_class_name(entry.name) for entry in model_classes if entry.harmless
        }
        with self._store.write() as connection:
            reviews.lock_reviews(connection)
            target = load_review_target(connection, key)
            require_version("this image", target.version, based_on)
            if objects is not None:
                labels = self._register_classes(connection, [entry["label"] for entry in objects])
                objects = [
                    {**entry, "label": label} for entry, label in zip(objects, labels, strict=True)
                ]
            review = reviews.save_review(
                connection,
                key,
                target,
                objects,
                username=username,
                note=note,
                harmless_keys=harmless_keys,
            )
            grade = None
            if target.coil_id:
                grade = regrade_after_review(connection, target.coil_id, review.id)
        logger.info("%s reviewed %s %d", username, key.kind, key.id)
        return ReviewOutcome(review, grade)

    def undo_review(self, review_id: int, username: str) -> ReviewOutcome:
        """Revert the review `review_id` in the name of `username`, and regrade its coil."""
        with self._store.write() as connection:
            reviews.lock_reviews(connection)
            review = reviews.load_review(connection, review_id)
            reviews.undo_review(connection, review, username)
            target = load_review_target(connection, review.target_key)
            grade = None
            if target.coil_id:
                grade = regrade_after_review(connection, target.coil_id, review_id)
            elif target.latest_review_id is None:
                self._requeue_image(connection, review.target_key.id)
            outcome = ReviewOutcome(reviews.load_review(connection, review_id), grade)
        logger.info("%s undid review %d", username, review_id)
        return outcome

    def list_classes(self) -> list[str]:
        """Return the model's class names, then those that reviewers added."""
        with self._store.read() as connection:
            return list(self._get_names_by_key(connection).values())

    def add_class(self, name: str) -> str:
        """Add the class `name` unless it exists, and return its spelling at this station."""
        with self._store.write() as connection:
            reviews.lock_reviews(connection)
            return self._register_classes(connection, [name])[0]

    def remove_class(self, name: str) -> None:
        """Remove the added class `name`, unless the model or a review uses it."""
        model = self._registry.active_model
        if normalize_class_name(name) in {normalize_class_name(c.name) for c in model.classes}:
            raise ConflictError(f"the class {name!r} belongs to model {model.id}")
        with self._store.write() as connection:
            reviews.lock_reviews(connection)
            classes.remove_class(connection, name)

    def _get_names_by_key(self, connection: StoreConnection) -> dict[str, str]:
        """Added classes stay last once a model has them, so that their shortcuts do not change."""
        added_names = {
            normalize_class_name(name): name for name in classes.list_added_classes(connection)
        }
        model_names = {
            normalize_class_name(entry.name): entry.name
            for entry in self._registry.active_model.classes
        }
        names = {
            key: name
            for key, name in model_names.items()
            if key not in added_names and key != UNKNOWN_LABEL
        }
        return names | {key: model_names.get(key, name) for key, name in added_names.items()}

    def _register_classes(self, connection: StoreConnection, labels: Sequence[str]) -> list[str]:
        """Add those of `labels` that are new, and return each in its canonical spelling."""
        names_by_key = self._get_names_by_key(connection)
        for label in labels:
            if (key := normalize_class_name(label)) not in names_by_key:
                names_by_key[key] = label
                classes.add_class(connection, label)
        return [names_by_key[normalize_class_name(label)] for label in labels]

    def _requeue_image(self, connection: StoreConnection, image_id: int) -> None:
        [record] = images.list_images(connection, PageRequest(1), images.ImageFilter([image_id]))
        thresholds = {entry.name: entry.threshold for entry in self._registry.active_model.classes}
        priority = compute_image_priority(Inspection.from_dict(record), thresholds)
        images.set_review_priority(connection, image_id, priority.score)
