"""Running a model that is not in use on the stored uploads, and what its verdicts say about it."""

import time
from collections.abc import Iterator

from millsight.core.class_names import normalize_class_name
from millsight.evaluation.retraining_comparison import MAX_ERROR_RATE_INCREASE
from millsight.runtime.model import ImageModel
from millsight.store import shadow_results
from millsight.store.database import Store, StoreConnection

# Without labels, a few defects that turn ok may be corrected false alarms.
_MIN_CLEARED_COUNT, _MAX_CLEARED_FRACTION = 5, 0.2


def compare_recent_uploads(store: Store, model: ImageModel, timeout: float) -> int:
    """Store the results of `model` on recent uploads for `timeout` seconds; return their number."""
    deadline = time.monotonic() + timeout
    with store.read() as connection:
        image_ids = shadow_results.list_uncompared_image_ids(connection, model.id)
    results = []
    for image_id in image_ids:
        with store.read() as connection:
            upload = shadow_results.find_upload(connection, image_id)
        if upload:
            (record,) = model.inspect_encoded([(upload.record["source"], upload.content)])
            results.append((upload._replace(content=b""), record))
        if time.monotonic() > deadline:
            break
    if results:
        with store.write() as connection:
            for upload, record in results:
                shadow_results.save_shadow_result(connection, upload, record)
    return len(results)


def find_verdict_concerns(
    connection: StoreConnection, model_id: str, active_model: ImageModel
) -> Iterator[str]:
    """Yield the reasons against `model_id` that its verdicts beside `active_model` give."""
    pairs = shadow_results.count_verdict_pairs(connection, model_id, active_model.id)
    total = sum(pair.upload_count for pair in pairs)
    old_count = sum(pair.upload_count for pair in pairs if pair.original_verdict == "review")
    new_count = sum(pair.upload_count for pair in pairs if pair.verdict in ("review", "error"))
    if new_count > old_count + MAX_ERROR_RATE_INCREASE * total:
        yield f"It sends {new_count} of {total} uploads to review; the model in use, {old_count}."

    harmless_keys = set(map(normalize_class_name, active_model.harmless_names))
    reviewed = shadow_results.list_reviewed_verdicts(connection, model_id, active_model.id)
    defective, corrected_count = [], 0
    for old, new, labels in reviewed:
        if set(map(normalize_class_name, labels)) - harmless_keys:
            defective.append((old, new))
        else:
            corrected_count += (old, new) == ("defect", "ok")
    old_count = sum(old == "ok" for old, _ in defective)
    new_count = sum(new == "ok" for _, new in defective)
    if new_count > old_count + MAX_ERROR_RATE_INCREASE * len(defective):
        yield (
            f"It passes {new_count} of {len(defective)} uploads with a reviewed defect as ok; "
            f"the model in use, {old_count}."
        )

    alarms = [pair for pair in pairs if pair.original_verdict == "defect"]
    alarm_count = sum(pair.upload_count for pair in alarms) - corrected_count
    cleared_count = (
        sum(pair.upload_count for pair in alarms if pair.verdict == "ok") - corrected_count
    )
    if cleared_count >= max(_MIN_CLEARED_COUNT, _MAX_CLEARED_FRACTION * alarm_count):
        yield (
            f"It passes {cleared_count} of {alarm_count} uploads as ok that the model in use calls "
            "defective, and that no review shows to be clean."
        )
