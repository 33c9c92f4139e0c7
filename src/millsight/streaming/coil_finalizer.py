"""Grading ended coils and writing their files, on a thread of its own."""

import json
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from millsight.core.coils import Coil, Span, UninspectedSpan
from millsight.core.errors import MillsightError, OutputError
from millsight.core.output import STATE_DIRECTORY, open_output_directory
from millsight.core.progress import Progress
from millsight.core.reasons import ReasonCode
from millsight.grading.grader import grade_coil
from millsight.report.coil_files import (
    COIL_FILES,
    MAX_EMBEDDED_BYTES,
    describe_coil,
    write_coil_files,
)
from millsight.store.coils import get_coil_rules, iterate_coil_crops, load_coil, save_grading
from millsight.store.database import Store, StoreError
from millsight.store.effective_coils import load_effective_coil
from millsight.store.line_results import add_derived_spans
from millsight.store.overrides import enqueue_grade
from millsight.store.pending_coils import (
    ReferenceCoil,
    complete_pending_step,
    list_pending_coils,
    list_reference_coils,
    list_stale_coils,
    save_coil_details,
)
from millsight.store.runs import prune_line_crops
from millsight.store.schema.line import PendingStep
from millsight.streaming.tracking.strip_width import (
    MIN_WIDTH_RATIO,
    ReferenceEdges,
    Side,
    find_dark_side,
)

logger = logging.getLogger(__name__)

_PRUNE_INTERVAL_SECONDS = 60
# The station can change a grade at any time, and a failed step is retried.
_POLL_INTERVAL_SECONDS = 2
_STALL_SECONDS = 10
_UNSAFE_CHARACTER = re.compile(
    r'[\x00-\x1f<>:"/\\|?*%]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).', re.I
)
_MAX_NAME_BYTES = 120
_REFERENCE_COIL_COUNT = 20
_DARK_SIDE_REASON = (
    "the strip looks narrower than earlier coils on the {} of the image only: a lamp may be out"
)
_NARROW_REASON = "the strip looks narrower than its nominal width of {:g} mm: a lamp may be out"
RUN_ID_FILE = "line-run"
"""In the state directory of a line's output directory."""


def export_coil(store: Store, coil: Coil, directory: Path) -> None:
    """Write the files of `coil`, with its crops from `store`, into `directory`."""
    with open_output_directory(directory, "line", COIL_FILES) as output, store.read() as connection:
        crops = iterate_coil_crops(connection, coil.id, MAX_EMBEDDED_BYTES)
        write_coil_files(output.get_staging_path, coil, crops)
        output.commit(last=COIL_FILES[0])


def build_directory_names(coil_name: str, coil_key: str) -> tuple[str, str]:
    """Return the directory's name for `coil_name`, and the unique one that includes `coil_key`."""
    name = _UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", coil_name)
    truncated_name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return name, f"{truncated_name}-{coil_key[:8]}"


def find_coil_directory(coil: Coil, output_directory: Path) -> Path:
    """Return the directory for `coil` in `output_directory`.

    It is named after the coil, as far as Windows allows, and never shared with another coil.
    """
    name, suffixed_name = build_directory_names(coil.name, coil.key)
    suffixed_directory = output_directory / suffixed_name
    if len(name.encode()) > _MAX_NAME_BYTES or suffixed_directory.exists():
        return suffixed_directory
    directory = output_directory / name
    try:
        is_available = json.loads((directory / COIL_FILES[0]).read_bytes())["key"] == coil.key
    except FileNotFoundError:
        is_available = True
    except (NotADirectoryError, ValueError, LookupError, TypeError):
        is_available = False
    return directory if is_available else suffixed_directory


def update_coil_files(store: Store, coil_id: int, output_directory: Path) -> Coil:
    """Write coil `coil_id` of `store` into `output_directory` if it is graded, and return it."""
    with store.read() as connection:
        coil = load_effective_coil(connection, coil_id).coil
    if coil.grade:
        export_coil(store, coil, find_coil_directory(coil, output_directory))
        with store.write() as connection:
            complete_pending_step(connection, coil, PendingStep.WRITE)
    return coil


def update_stale_files(store: Store, max_count: int | None = None) -> None:
    """Rewrite up to `max_count` coils of `store` whose grade changed while their line was stopped.

    A coil is left to its line if that is running, or its output directory is not on this PC.
    """
    with store.read() as connection:
        stale_coils = list_stale_coils(connection)

    @cache
    def is_writable(run_id: str, directory: str) -> bool:
        try:
            if Path(directory, STATE_DIRECTORY, RUN_ID_FILE).read_bytes() != run_id.encode():
                return False
            with open_output_directory(Path(directory), "line"):  # A running line has it locked.
                return True
        except (OutputError, OSError):
            return False

    written_count = 0
    for coil_id, run_id, directory in stale_coils:
        if written_count != max_count and is_writable(run_id, directory):
            try:
                update_coil_files(store, coil_id, Path(directory))
                written_count += 1
            except (OutputError, OSError) as error:  # It must not block other coils.
                _warn_once(f"the files of a regraded coil are not updated yet: {error}")


@lru_cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


class CoilFinalizer:
    """Works from the store alone, so it also completes what a crash left pending."""

    def __init__(
        self,
        store: Store,
        run_id: str,
        output_directory: Path,
        progress: Progress,
        on_graded: Callable[[], None],
    ) -> None:
        """Start finalizing the coils of the run `run_id` in `store`, into `output_directory`.

        `progress` is told each coil's grade. `on_graded` is called once its message is stored.
        """
        self._store, self._run_id, self._output_directory = store, run_id, output_directory
        self._progress, self._on_graded = progress, on_graded
        self._step_started_at: float | None = None
        self._last_error: str | None = None
        self._last_prune_time = -math.inf
        self._wake_event, self._stop_event = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def get_error(self) -> str | None:
        """Return why coils are not being finalized, if they are not."""
        started_at = self._step_started_at
        if started_at and time.monotonic() - started_at > _STALL_SECONDS:
            return f"grading or writing has been blocked for more than {_STALL_SECONDS} s"
        return self._last_error

    def wake(self) -> None:
        """Have the thread look for ended coils now."""
        self._wake_event.set()

    def close(self) -> None:
        """Stop the thread. The methods below can then be called directly."""
        self._stop_event.set()
        self._wake_event.set()
        self._thread.join()

    def finalize_pending_coils(self) -> None:
        """Grade all ended coils, and then write their files."""
        with self._store.read() as connection:
            pending_coils = list_pending_coils(connection, self._run_id)
        for coil_id, step in pending_coils:
            if step is PendingStep.GRADE:
                self._grade_coil(coil_id)
        errors = []
        for coil_id, _ in pending_coils:
            try:
                self._write_files(coil_id)
            except StoreError:
                raise
            except (MillsightError, OSError) as error:  # It must not block other coils.
                errors.append(error)
        if errors:
            raise errors[0]

    def prune_crops(self) -> None:
        self._last_prune_time = time.monotonic()
        prune_line_crops(self._store, self._run_id)

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._step_started_at = time.monotonic()
                self.finalize_pending_coils()
                self._step_started_at = None
                if time.monotonic() - self._last_prune_time > _PRUNE_INTERVAL_SECONDS:
                    self.prune_crops()
                self._last_error = None
            except Exception as error:  # The runner raises an alarm, and this is retried.
                text = str(error) or type(error).__name__
                if text != self._last_error:
                    is_expected = isinstance(error, MillsightError | OSError)
                    level = logging.INFO if is_expected else logging.ERROR
                    logger.log(level, "cannot finalize a coil", exc_info=True)
                self._last_error, self._step_started_at = text, None
            self._wake_event.wait(_POLL_INTERVAL_SECONDS)
            self._wake_event.clear()

    def _grade_coil(self, coil_id: int) -> None:
        self._step_started_at = time.monotonic()
        with self._store.read() as connection:
            coil, rules = load_coil(connection, coil_id), get_coil_rules(connection, coil_id)
            references = list_reference_coils(connection, coil, _REFERENCE_COIL_COUNT)
        dark_spans, dark_sides = _find_unlit_faces(coil, references)
        if dark_spans:
            details = coil.details.copy()
            if dark_sides:
                details["dark_sides"] = dark_sides
            coil = replace(coil, uninspected=[*dark_spans, *coil.uninspected], details=details)
        coil = grade_coil(coil, rules)
        with self._store.write() as connection:
            if complete_pending_step(connection, coil, PendingStep.GRADE):
                if dark_spans:
                    add_derived_spans(connection, coil.id, dark_spans)
                    save_coil_details(connection, coil)
                save_grading(connection, coil)
                enqueue_grade(connection, coil)
        self._on_graded()

    def _write_files(self, coil_id: int) -> None:
        self._step_started_at = time.monotonic()
        coil = update_coil_files(self._store, coil_id, self._output_directory)
        if coil.grade:
            self._progress.say(describe_coil(coil))


def _find_unlit_faces(
    coil: Coil, references: Sequence[ReferenceCoil]
) -> tuple[list[UninspectedSpan], dict[str, Side]]:
    """Compare each face of `coil` with its nominal width, or else with the `references`."""
    spans, dark_sides = [], {}
    for face, measured in coil.details.get("edges", {}).items():
        width_ratio = _compute_width_ratio(coil, measured["strip"], measured["view"])
        camera_name = measured["cameras"][0]
        if width_ratio and width_ratio < MIN_WIDTH_RATIO:
            reason = _NARROW_REASON.format(coil.details["nominal_width_mm"])
        elif width_ratio and width_ratio <= 1 / MIN_WIDTH_RATIO:
            continue
        elif side := _find_dark_side(coil, face, references):
            dark_sides[face], camera_name = side, measured["cameras"][side == "right"]
            reason = _DARK_SIDE_REASON.format(side)
        else:
            continue
        code = ReasonCode.NARROW_STRIP
        spans.append(UninspectedSpan(face, camera_name, (0, coil.length), None, reason, code))
    return spans, dark_sides


def _compute_width_ratio(coil: Coil, edges: Span, view: Span) -> float | None:
    """Return the measured width over the nominal one, if `view` is wide enough to show that."""
    if not (coil.metric and (nominal_width := coil.details.get("nominal_width_mm"))):
        return None
    nominal_columns: float = nominal_width / coil.details["scale"][0]
    if view[1] - view[0] < MIN_WIDTH_RATIO * nominal_columns:
        return None
    return (edges[1] - edges[0]) / nominal_columns


def _find_dark_side(coil: Coil, face: str, references: Sequence[ReferenceCoil]) -> Side | None:
    """Compare `face` of `coil` with those `references` that should look the same."""
    measured, nominal_width = coil.details["edges"][face], coil.details.get("nominal_width_mm")
    reference_edges = [
        ReferenceEdges(earlier["strip"], reference.is_confirmed)
        for reference in references
        if (earlier := reference.details.get("edges", {}).get(face))
        and earlier["view"] == measured["view"]
        and reference.details["notice"] == coil.details["notice"]
        and (
            not nominal_width or reference.details.get("nominal_width_mm") in (None, nominal_width)
        )
    ]
    return find_dark_side(measured["strip"], measured["view"], reference_edges)
