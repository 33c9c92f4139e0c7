"""The review queue: unreviewed images by priority, in groups of similar defects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from millsight.core.coil_grading import CoilGrading
from millsight.station.review_priority import is_near_rule_limit, raise_priority_for_grading
from millsight.store import review_candidates as candidates
from millsight.store.database import StoreConnection
from millsight.store.image_priority import compute_defect_priority
from millsight.store.images import ReviewPriority
from millsight.store.models import list_models
from millsight.store.review_targets import ReviewObject, TargetKey, TargetKind

# A reason's defects come first if this many dismissals could remove it.
_MAX_DECISIVE_DISMISSALS = 5
_MAX_GROUP_COUNT = 30
_MAX_GROUP_SIZE = 24
_MIN_ELONGATION = 3
_MIN_LARGE_SIDE = 48


@dataclass(frozen=True)
class QueueItem:
    """An unreviewed image. `size` is its width and height in pixels."""

    key: TargetKey
    size: tuple[int, int]
    detections: list[ReviewObject]
    priority: ReviewPriority


@dataclass
class QueueGroup:
    """The first `items` of the `item_count` images that share a `name` and a `reason`."""

    name: str
    label: str | None
    reason: str
    item_count: int = 0
    items: list[QueueItem] = field(default_factory=list)


def build_queue(connection: StoreConnection, coil_id: int | None) -> list[QueueGroup]:
    """Return the groups of the coil `coil_id`, or if None of all coils and uploads."""
    items = list(_generate_defect_items(connection, coil_id))
    if coil_id is None:
        items += [
            QueueItem(
                TargetKey(TargetKind.IMAGE, upload.id),
                upload.size,
                upload.detections,
                upload.priority,
            )
            for upload in candidates.list_upload_candidates(connection)
        ]
    groups: dict[tuple[str, str], QueueGroup] = {}
    for item in sorted(items, key=lambda item: -item.priority.score):
        label, name = _describe_first_detection(item.detections)
        reason = item.priority.reason
        group = groups.setdefault((name, reason), QueueGroup(name, label, reason))
        group.item_count += 1
        if group.item_count <= _MAX_GROUP_SIZE:
            group.items.append(item)
    return list(groups.values())[:_MAX_GROUP_COUNT]


def _describe_first_detection(detections: Sequence[ReviewObject]) -> tuple[str | None, str]:
    """Its label, and a group name of its class and its shape or size."""
    if not detections:
        return None, "nothing found"
    label = detections[0]["label"]
    x0, y0, x1, y1 = detections[0]["box"]
    width, height = x1 - x0, y1 - y0
    if height > _MIN_ELONGATION * width:
        shape = "along"
    elif width > _MIN_ELONGATION * height:
        shape = "across"
    else:
        shape = "small" if max(width, height) < _MIN_LARGE_SIDE else "large"
    return label, f"{label}, {shape}"


def _generate_defect_items(connection: StoreConnection, coil_id: int | None) -> Iterator[QueueItem]:
    decisive_numbers = {
        held_coil_id: numbers
        for held_coil_id, grading in candidates.load_held_gradings(connection, coil_id).items()
        if (numbers := _find_decisive_numbers(grading))
    }
    defects = candidates.list_defect_candidates(connection, coil_id, decisive_numbers)
    coil_ids = {defect.coil_id for defect in defects}
    rules_by_coil = candidates.load_rules_by_coil(connection, coil_ids)
    class_counts = candidates.load_class_counts(connection, coil_ids)
    thresholds_by_model = {model.id: model.thresholds for model in list_models(connection)}
    for defect in defects:
        threshold = thresholds_by_model.get(defect.model_id, {}).get(defect.label, 0)
        priority = compute_defect_priority(defect.label, defect.score, threshold)
        rules = rules_by_coil.get(defect.coil_id)
        if defect.number in decisive_numbers.get(defect.coil_id, ()) or any(
            is_near_rule_limit(defect, rule, class_counts[defect.coil_id])
            for rule in (rules.rule if rules else ())
        ):
            priority = raise_priority_for_grading(priority)
        detection = ReviewObject(label=defect.label, score=defect.score, box=defect.box)
        key = TargetKey(TargetKind.DEFECT, defect.id)
        yield QueueItem(key, defect.crop_size, [detection], priority)


def _find_decisive_numbers(grading: CoilGrading) -> set[int]:
    """The defects of each reason that a few dismissals could remove."""
    allowed_counts = {rule.name: rule.more_than for rule in grading.rules.rule}
    numbers: set[int] = set()
    for reason in grading.reasons:
        max_count = allowed_counts.get(reason.rule, 0) + _MAX_DECISIVE_DISMISSALS
        if len(reason.defects) <= min(max_count, candidates.MAX_CANDIDATE_COUNT):
            numbers.update(reason.defects)
    return numbers
