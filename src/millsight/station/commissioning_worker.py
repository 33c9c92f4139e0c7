"""The entry point of the process that trains one round of a commissioning."""

import logging

from millsight.commissioning.training_request import TrainingRequest
from millsight.core.child_process import ParentConnection
from millsight.core.errors import MillsightError
from millsight.station.retraining_messages import RetrainingUpdate
from millsight.station.retraining_worker import ProgressSender

logger = logging.getLogger("millsight.station.commissioning_worker")  # `__name__` is "__main__".


def _run_worker() -> int:
    """Return the exit code. After a failure, the last message has the cause."""
    parent = ParentConnection()
    request = TrainingRequest.model_validate_json(parent.read_message())
    try:
        # PyTorch may print when imported, so it waits for the connection to the parent.
        from millsight.api.commission_training import train_round

        train_round(request, ProgressSender(parent))
    except (MillsightError, OSError) as error:
        cause = str(error)
    except Exception as error:
        logger.exception("training raised an unexpected error")
        cause = f"{type(error).__name__}; see the station's log"
    else:
        return 0
    parent.send_message(RetrainingUpdate(error=cause).model_dump_json())
    return 1


if __name__ == "__main__":
    raise SystemExit(_run_worker())
