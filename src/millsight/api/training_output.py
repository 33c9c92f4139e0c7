"""How every training ends: with an error if the model learnt nothing, or with a report."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from millsight.api.pages import commit_page
from millsight.core.errors import MillsightError, OutputError
from millsight.core.progress import Progress

logger = logging.getLogger(__name__)

TRAINING_PAGE = "training.html"


def get_report_path(bundle_directory: Path) -> Path:
    """Return the path of the training report for `bundle_directory`.

    The report shows the plant's data, so it lies beside the bundle, which may be shared.
    """
    directory = bundle_directory.resolve()
    return directory.parent / f"{directory.name}-report" / TRAINING_PAGE


def write_training_report(
    bundle_directory: Path, write_page: Callable[[Path], None], progress: Progress
) -> None:
    """Write the report for `bundle_directory` by `write_page`, and tell `progress` the outcome."""
    report_path = get_report_path(bundle_directory)
    try:
        commit_page(report_path, "train-report", write_page)
    except OutputError as error:
        logger.debug("cannot write the training report", exc_info=True)
        progress.say(f"The model is saved, but its training report is not: {error}")
    else:
        progress.say(f"Training report: {report_path}")


def reject_untrained_model(bundle_directory: Path, evidence: str, advice: str) -> NoReturn:
    """Refuse to save a model to `bundle_directory`, giving the `evidence` and `advice`."""
    raise MillsightError(
        f"{bundle_directory}: the model learnt nothing: {evidence}. It was not saved, and any "
        f"earlier model there is unchanged. {advice}"
    )
