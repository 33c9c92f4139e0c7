"""`commission`: from unlabelled frames to a model, in rounds of labelling and training."""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from millsight.commissioning import catalogue, labelling
from millsight.commissioning.loop import CommissioningLoop, parse_settings
from millsight.commissioning.readiness import Readiness
from millsight.commissioning.training_request import DEFAULT_ROUND_MINUTES, require_training
from millsight.core.progress import Progress
from millsight.runtime.bundle import Bundle


class Commissioning(CommissioningLoop):
    """A labelling loop. Get one from `millsight.commission`. Each change is saved at once."""

    def add_class(self, name: str, harmless: bool = False) -> None:
        """Add the class `name`, which raises no alarm if it is `harmless`."""
        self.update_state(catalogue.add_class, name, harmless)

    def rename_class(self, name: str, new_name: str) -> None:
        """Call the class `name`, and each of its labels, `new_name`."""
        self.update_state(catalogue.rename_class, name, new_name)

    def merge_classes(self, name: str, into: str) -> None:
        """Move the labels of the class `name` to the class `into`, and remove `name`."""
        self.update_state(catalogue.merge_classes, name, into)

    def delete_class(self, name: str) -> None:
        """Remove the class `name`. Its objects become unlabelled candidates."""
        self.update_state(catalogue.delete_class, name)

    def set_harmless(self, name: str, harmless: bool = True) -> None:
        """Say whether the class `name` is `harmless`, and so raises no alarm."""
        self.update_state(catalogue.set_harmless, name, harmless)

    def label_candidates(self, ids: Iterable[int], label: str | None) -> None:
        """Give the regions with these `ids` the class `label`. None means no defect."""
        self.update_state(labelling.label_candidates, list(ids), label)

    def confirm_frames(self, ids: Iterable[str], label: str | None = None) -> None:
        """State that the frames `ids` have no further defect. `label` covers all their metal."""
        self.update_state(labelling.confirm_frames, ids, label)

    def set_frames_aside(self, ids: Iterable[str]) -> None:
        """Exclude the frames `ids` as unusable."""
        self.update_state(labelling.set_frames_aside, ids)

    def label_frame(self, frame_id: str, objects: Iterable[Sequence[object]]) -> None:
        """State all that the frame `frame_id` shows. Its other candidates are no defects.

        Each of `objects` is a class, a box (x0, y0, x1, y1) and optionally a mask's outlines.
        """
        entries = [labelling.FrameObject._make([*entry, None][:3]) for entry in objects]
        self.update_state(labelling.label_frame, frame_id, entries)

    def train(
        self,
        minutes: float = DEFAULT_ROUND_MINUTES,
        progress: Progress | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> Readiness:
        """Train on the labelled frames, continuing from the last model, and return the readiness.

        Args:
            minutes: The budget, export included.
            progress: Receives messages and the fraction done.
            clock: Measures the budget, in seconds.
        """
        require_training()
        with tempfile.TemporaryDirectory() as work_directory:
            request = self.prepare_training(minutes, Path(work_directory))
            from millsight.api.commission_training import train_round

            train_round(request, progress or Progress(), clock)
        self.load_model()
        return self.assess_readiness()


def commission(
    frames: str | Path,
    out: str | Path = "commissioning",
    *,
    round_size: int | None = None,
    false_alarms: float | None = None,
    min_recall: float | None = None,
    background: str | None = None,
    columns: tuple[int, int] | None = None,
    seed: int | None = None,
    embedding_model: str | Path | None = None,
    progress: Progress | None = None,
) -> Commissioning:
    """Check the imaging of unlabelled frames, and start or resume a labelling loop on them.

    An option that is omitted keeps its value from the last call with this `out`. To label in a
    browser, pass the result to `serve` as `commissioning`.

    Args:
        frames: A directory of frames from the line. It is only read, and may grow between calls.
        out: The directory for the labels, a copy of each round's frames, and the model.
        round_size: The number of frames in a round. At first 60.
        false_alarms: The highest fraction of clean frames that may be other than "ok". At first
            0.05.
        min_recall: The lowest fraction of defective frames that must be found. At first 0.7.
        background: What lies beside the strip: "dark" (at first), "bright" or "none".
        columns: The first pixel column to inspect, and the one after the last.
        seed: Seeds the random draws and the training.
        embedding_model: The detector that gives embeddings and first candidates. By default the
            starter.
        progress: Receives the fraction of the frames that is read.

    Returns:
        The loop. It holds `out` until its `close`, or the end of a `with` block.

    Raises:
        MillsightError: If an option is invalid, no frame is readable, or `out` is in use.
    """
    options = {
        "round_size": round_size,
        "false_alarms": false_alarms,
        "min_recall": min_recall,
        "background": background,
        "columns": columns,
        "seed": seed,
    }
    changes = {name: value for name, value in options.items() if value is not None}
    parse_settings(changes)
    bundle = Bundle.open(embedding_model)
    return Commissioning(Path(frames), Path(out), bundle, changes, progress or Progress())
