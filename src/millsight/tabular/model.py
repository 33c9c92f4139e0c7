"""A loaded bundle that classifies rows of measurements."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from millsight.core.arrays import Array
from millsight.core.errors import BundleError, DataError
from millsight.core.parallel import ordered_map
from millsight.core.reasons import REASON_TEXTS, ReasonCode
from millsight.core.records import Inspection, Verdict
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import Model, validate_min_score
from millsight.runtime.steps.table import TableStep
from millsight.tabular.encoding import (
    EncodedRows,
    ReviewReason,
    apply_training_header,
    encode_rows,
)
from millsight.tabular.io.reader import TableChunk, TableReader, open_table
from millsight.tabular.io.sources import to_source_list
from millsight.tabular.io.table import find_column_indices
from millsight.tabular.scoring import UNDECIDED, RowScorer, select_classes

_SCORE_DIGITS = 4
_AMBIGUOUS = ReviewReason(ReasonCode.AMBIGUOUS_CLASS, REASON_TEXTS[ReasonCode.AMBIGUOUS_CLASS])


class ScoredRows(NamedTuple):
    row_numbers: Array
    encoded: EncodedRows
    probabilities: Array
    """(N, classes)."""


class TableModel(Model):
    """A model that inspects tables of measurements, with a record for each row."""

    def __init__(self, bundle: Bundle, harmless: Iterable[str] = ()) -> None:
        """Load `bundle`. `harmless` names further classes that give the verdict "ok"."""
        step = bundle.manifest.get_step(TableStep)
        if step is None:
            raise BundleError(f"{bundle.directory}: this model reads images, not tables")
        super().__init__(bundle, harmless)
        self.step = step
        self.columns = [column.name for column in step.columns]
        self.scorer = RowScorer(step.engine, bundle.parts[step.graph], step.sharpness)
        self._is_harmless = np.array([entry.harmless for entry in self.classes])

    @overload
    def inspect(self, rows: Mapping[str, Any], *, min_score: float | None = None) -> Inspection: ...
    @overload
    def inspect(
        self, rows: str | Path | Iterable[Any], *, min_score: float | None = None
    ) -> list[Inspection]: ...
    def inspect(self, rows: Any, *, min_score: float | None = None) -> Any:
        """Inspect one row, or a whole table.

        Args:
            rows: One row, as a dictionary or a 1-D array; or a table, as for `inspect_many`.
            min_score: The probability, from 0 to 1, from which a harmful class is a defect.
                By default, it is one if it is the likeliest class.

        Returns:
            One record for one row, or a list of records for a table.
        """
        cells = rows.values() if isinstance(rows, Mapping) else rows
        if isinstance(rows, Mapping | np.ndarray) and not any(map(np.ndim, cells)):
            return next(self.inspect_many([rows], min_score=min_score))
        return list(self.inspect_many(rows, min_score=min_score))

    def inspect_many(self, rows: Any, *, min_score: float | None = None) -> Iterator[Inspection]:
        """Yield a record for each row, in order and in constant memory.

        Args:
            rows: A path, a list of paths, a data frame, a 2-D array, or an iterable of rows as
                dictionaries or sequences. A row that cannot be read gives the verdict "error".
            min_score: As for `inspect`.

        Raises:
            MillsightError: If a table cannot be read or lacks one of the model's columns.
        """
        validate_min_score(min_score)
        readers = (open_model_table(self, source) for source in to_source_list(rows))
        return chain.from_iterable(self._inspect_table(reader, min_score) for reader in readers)

    def _inspect_table(self, reader: TableReader, min_score: float | None) -> Iterator[Inspection]:
        chunks = reader.read_chunks(find_column_indices(reader, self.columns))
        # The first chunk is scored on this thread, so a small table starts no thread.
        first_scored = map(self._score_chunk, islice(chunks, 1))
        for scored in chain(first_scored, ordered_map(self._score_chunk, chunks)):
            yield from self.build_inspections(reader.name, scored, min_score)

    def _score_chunk(self, chunk: TableChunk) -> ScoredRows:
        encoded = encode_rows(self.step.columns, chunk.columns)
        encoded.errors.update(chunk.errors)
        return ScoredRows(chunk.row_numbers, encoded, self.scorer(encoded.inputs))

    def build_inspections(
        self, source: str, scored: ScoredRows, min_score: float | None = None
    ) -> Iterator[Inspection]:
        class_names = [entry.name for entry in self.classes]
        is_harmless = self._is_harmless.tolist()
        errors, review_reasons = scored.encoded.errors, scored.encoded.review_reasons
        predictions = select_classes(scored.probabilities, self._is_harmless, min_score)
        predictions[scored.encoded.is_blank] = UNDECIDED
        results = zip(
            scored.row_numbers.tolist(),
            predictions.tolist(),
            scored.probabilities.round(_SCORE_DIGITS).tolist(),
            (scored.probabilities @ ~self._is_harmless).round(_SCORE_DIGITS).tolist(),
            strict=True,
        )
        for index, (row, prediction, probabilities, score) in enumerate(results):
            if index in errors:
                message = f"row {row}: {errors[index]}"
                yield Inspection(
                    source, self.id, "error", reason=message, code=ReasonCode.UNREADABLE, row=row
                )
                continue
            reason = review_reasons.get(index)
            verdict: Verdict
            if prediction != UNDECIDED and not is_harmless[prediction]:
                verdict, label, score = "defect", class_names[prediction], probabilities[prediction]
            elif prediction == UNDECIDED or reason:
                verdict, label, reason = "review", None, reason or _AMBIGUOUS
            else:
                verdict, label = "ok", class_names[prediction]
            yield Inspection(
                source,
                self.id,
                verdict,
                score=score,
                label=label,
                reason=reason.text if reason else None,
                code=reason.code if reason else None,
                row=row,
                probabilities=dict(zip(class_names, probabilities, strict=True)),
            )


def open_model_table(model: TableModel, table: Any) -> TableReader:
    """Open `table`, a path or rows in memory, and check that it has the columns of `model`."""
    if isinstance(table, np.ndarray) and (table.ndim != 2 or table.dtype == np.uint8):
        raise DataError(
            "this model reads tables, not images: an array must be rows x columns and not uint8, "
            f"but this one has shape {table.shape} and dtype {table.dtype}"
        )
    reader = apply_training_header(open_table(table, model.columns), model.step)
    try:
        find_column_indices(reader, model.columns)
    except DataError as error:
        if all(name.startswith("column ") for name in model.step.layout):
            raise DataError(f"{error}. The model was trained without a header") from error
        raise
    return reader
