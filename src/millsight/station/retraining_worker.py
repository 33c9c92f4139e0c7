"""The entry point of the retraining process."""

import logging
import time

from millsight.core.child_process import ParentConnection
from millsight.core.errors import MillsightError
from millsight.core.progress import Progress
from millsight.evaluation.retraining_comparison import RetrainingComparison
from millsight.station.retraining_messages import (
    BUNDLE_DIRECTORY_NAME,
    RetrainingJob,
    RetrainingUpdate,
)

logger = logging.getLogger("millsight.station.retraining_worker")  # `__name__` is "__main__".

_MIN_UPDATE_INTERVAL_SECONDS = 0.5


class ProgressSender(Progress):
    """Sending ends this process if the station has exited."""

    def __init__(self, parent: ParentConnection) -> None:
        self._parent = parent
        self._last_update_time = 0.0

    def advance(self, share: float, status: str, seconds_left: float | None = None) -> None:
        elapsed_seconds = time.monotonic() - self._last_update_time
        if seconds_left is not None and elapsed_seconds < _MIN_UPDATE_INTERVAL_SECONDS:
            return
        self._last_update_time = time.monotonic()
        if seconds_left:
            minutes, seconds = divmod(round(seconds_left), 60)
            status = f"{minutes}:{seconds:02} left, {status}"
        self._parent.send_message(RetrainingUpdate(progress=share, status=status).model_dump_json())


def run_retraining_job(job: RetrainingJob, progress: Progress) -> RetrainingComparison:
    """Export the reviews and retrain as `job` says, reporting to `progress`."""
    # These libraries may print when imported, so they wait for the connection to the parent.
    from millsight.api.retrain import retrain_model
    from millsight.runtime.bundle import Bundle
    from millsight.runtime.model import ImageModel
    from millsight.station.review_export import generate_dataset_files
    from millsight.store.database import Store

    export_directory = job.work_directory / "export"
    (export_directory / "images").mkdir(parents=True)
    with Store(job.store_location) as store, store.read() as connection:
        for name, content in generate_dataset_files(connection):
            (export_directory / name).write_bytes(content)
    return retrain_model(
        ImageModel(Bundle.open(job.base_model_directory)),
        export_directory,
        job.work_directory / BUNDLE_DIRECTORY_NAME,
        work_directory=job.work_directory,
        replay_paths=job.replay_paths,
        minutes=job.minutes,
        progress=progress,
    )


def _run_worker() -> None:
    parent = ParentConnection()
    job = RetrainingJob.model_validate_json(parent.read_message())
    try:
        update = RetrainingUpdate(comparison=run_retraining_job(job, ProgressSender(parent)))
    except (MillsightError, OSError) as error:
        update = RetrainingUpdate(error=str(error).replace(str(job.work_directory), "the reviews"))
    except Exception as error:
        logger.exception("retraining raised an unexpected error")
        update = RetrainingUpdate(error=f"{type(error).__name__}; see the station's log")
    parent.send_message(update.model_dump_json())


if __name__ == "__main__":
    _run_worker()
