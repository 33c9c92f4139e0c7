"""Target leakage: columns that determine the label, alone or together."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from millsight.core.arrays import Array
from millsight.tabular.exclusion import ColumnExclusion, ExclusionCode
from millsight.tabular.io.cells import ColumnValues

ItemT = TypeVar("ItemT")

# With fewer rows, chance alone makes a column look perfect.
_MIN_ROW_COUNT = 30
_MIN_ROWS_PER_VALUE = 4
_MIN_ROWS_PER_COMBINATION = 10
_MIN_INDICATED_ROWS = 5
_MAX_COMBINED_COLUMNS = 40
_MAX_GREEDY_COLUMNS = 12
_MAX_LINEAR_COLUMNS = 300
_MAX_ERROR_RATE = 0.02
_MAX_SINGLETON_FRACTION = 0.05
# Of the class changes that a column unrelated to the label has.
_MAX_INFORMATIVE_CHANGE_RATIO = 0.75
_LINEAR_TOLERANCE = 1e-7

_LEAK = ColumnExclusion(ExclusionCode.LEAK, "gives the label away")
_JOINT_LEAK = ColumnExclusion(ExclusionCode.JOINT_LEAK, "give the label away together")
_ONLY_SEPARATING = ColumnExclusion(
    ExclusionCode.LEAK, "gives the label away, as no other measurement does"
)


class LeakSearchResult(NamedTuple):
    leaks: dict[str, ColumnExclusion]
    separating_columns: list[str]
    """Measurements that separate all classes because the task is easy."""


def find_leaks(
    columns: Mapping[str, ColumnValues], targets: Array, classes: list[str]
) -> LeakSearchResult:
    """Find the columns that leak the label.

    Args:
        columns: The candidates by name, each with N rows.
        targets: (N,) indices into `classes`.
        classes: The class names.
    """
    if len(targets) < _MIN_ROW_COUNT or len(np.unique(targets)) < 2:
        return LeakSearchResult({}, [])
    # Code 0 is an empty cell.
    codes = {name: values.factorize()[1] + 1 for name, values in columns.items()}
    numbers = {name: values.numbers for name, values in columns.items() if values.texts is None}
    change_counts = {name: _count_class_changes(numbers[name], targets) for name in numbers}
    max_change_count = _compute_allowed_errors(targets) + len(classes)
    # A measurement has many values in each class, where an encoded label has one or two.
    separating = [
        name
        for name, change_count in change_counts.items()
        if change_count < max_change_count and codes[name].max() > 2 * len(classes)
    ]
    discrete_codes = {
        name: column_codes
        for name, column_codes in codes.items()
        if column_codes.max() * _MIN_ROWS_PER_VALUE <= len(targets) and name not in separating
    }

    leaks = {}
    for name, column_codes in codes.items():
        if name in discrete_codes and _predicts_target(column_codes, targets):
            leaks[name] = _LEAK
        elif (class_index := _find_indicated_class(column_codes, targets)) is not None:
            reason = f"gives the label away: it marks the class {classes[class_index]}"
            leaks[name] = ColumnExclusion(ExclusionCode.LEAK, reason)
    leaks |= _find_joint_leaks(
        _omit_columns(numbers, leaks), _omit_columns(discrete_codes, leaks), targets
    )

    separating = [name for name in separating if name not in leaks]
    informative_limit = _MAX_INFORMATIVE_CHANGE_RATIO * compute_expected_class_changes(targets)
    informative_count = sum(
        change_count < informative_limit
        for change_count in _omit_columns(change_counts, leaks).values()
    )
    # If several measurements separate the classes, or no other is informative, the task is easy.
    if len(separating) == 1 and informative_count > 1:
        return LeakSearchResult(leaks | {separating[0]: _ONLY_SEPARATING}, [])
    return LeakSearchResult(leaks, separating)


def compute_expected_class_changes(targets: Array) -> float:
    """Return how many neighbours of `targets` would differ in class after shuffling."""
    class_fractions = np.bincount(targets) / len(targets)
    return float(len(targets) * (1 - (class_fractions**2).sum()))


def _omit_columns(by_column: Mapping[str, ItemT], names: Mapping[str, object]) -> dict[str, ItemT]:
    return {name: value for name, value in by_column.items() if name not in names}


def _find_joint_leaks(
    numbers: Mapping[str, Array], codes: Mapping[str, Array], targets: Array
) -> dict[str, ColumnExclusion]:
    """Remove one leaking set of columns at a time, until the rest has none."""
    complete = {name: column for name, column in numbers.items() if not np.isnan(column).any()}
    leaks: dict[str, ColumnExclusion] = {}
    while True:
        names = _find_linear_leak(_omit_columns(complete, leaks), targets)
        names = names or _find_combination_leak(_omit_columns(codes, leaks), targets)
        if not names:
            return leaks
        leaks |= dict.fromkeys(names, _JOINT_LEAK if len(names) > 1 else _LEAK)


def _compute_allowed_errors(targets: Array) -> float:
    """A leak may be wrong in a few of the rows outside the majority class."""
    return _MAX_ERROR_RATE * (len(targets) - np.bincount(targets).max())


def _build_contingency_table(codes: Array, targets: Array) -> Array:
    """Return the row counts, codes x classes."""
    class_count = targets.max() + 1
    counts = np.bincount(codes * class_count + targets, minlength=(codes.max() + 1) * class_count)
    return counts.reshape(-1, class_count)


def _predicts_target(codes: Array, targets: Array) -> bool:
    """Whether rows with the same code have the same class. A unique code is no evidence."""
    counts = _build_contingency_table(codes, targets)
    row_counts = counts.sum(axis=1)
    error_count = (row_counts - counts.max(axis=1)).sum()
    has_few_singletons = (row_counts == 1).sum() <= _MAX_SINGLETON_FRACTION * len(targets)
    return bool(error_count <= _compute_allowed_errors(targets) and has_few_singletons)


def _find_indicated_class(codes: Array, targets: Array) -> int | None:
    """Return the class whose rows, and no others, have a flag set or a cell filled or empty."""
    class_sizes = np.bincount(targets)
    minority_sizes = np.minimum(class_sizes, len(targets) - class_sizes)
    masks = [codes == 0, codes > 0]
    if codes.max() <= 2:
        masks += [codes == 1, codes == 2]
    for mask in masks:
        masked_counts = np.bincount(targets[mask], minlength=len(class_sizes))
        error_counts = (class_sizes - masked_counts) + (mask.sum() - masked_counts)
        is_indicated = error_counts <= _MAX_ERROR_RATE * minority_sizes
        is_indicated &= minority_sizes >= _MIN_INDICATED_ROWS
        if is_indicated.any():
            return int(is_indicated.argmax())
    return None


def _count_class_changes(numbers: Array, targets: Array) -> int:
    """Count the class changes along the sorted column, with ties in random order."""
    shuffled = np.random.default_rng(0).permutation(len(numbers))
    ordered = targets[shuffled][np.argsort(numbers[shuffled], kind="stable")]
    return int((ordered[1:] != ordered[:-1]).sum())


def _find_minimal_subset(
    items: list[ItemT], removal_order: list[ItemT], is_leak: Callable[[list[ItemT]], bool]
) -> list[ItemT]:
    """Drop each item of `removal_order` from `items`, if the rest still satisfies `is_leak`."""
    for removed in removal_order:
        subset = [item for item in items if item != removed]
        if subset and is_leak(subset):
            items = subset
    return items


def _find_linear_leak(numbers: Mapping[str, Array], targets: Array) -> list[str]:
    """Return columns of which a weighted sum is constant within each class."""
    names = [name for name, column in numbers.items() if column.std() > 0]
    names = names[-min(_MAX_LINEAR_COLUMNS, len(targets) // 3) :]
    if not names:
        return []
    inputs = np.array([numbers[name] for name in names]).T
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    _, class_indices = np.unique(targets, return_inverse=True)
    # The first class is linearly dependent on the others.
    one_hot = np.eye(class_indices.max() + 1)[class_indices][:, 1:]
    basis, _ = np.linalg.qr(one_hot - one_hot.mean(axis=0))
    gram = inputs.T @ inputs
    overlap = inputs.T @ basis

    def is_exact(selected: list[int]) -> bool:
        """Whether the largest squared canonical correlation with the classes is 1."""
        ridge = 1e-11 * len(targets) * np.eye(len(selected))
        weights = np.linalg.solve(gram[np.ix_(selected, selected)] + ridge, overlap[selected])
        return bool(np.linalg.eigvalsh(overlap[selected].T @ weights)[-1] > 1 - _LINEAR_TOLERANCE)

    indices = list(range(len(names)))
    if not is_exact(indices):
        return []
    return [names[index] for index in _find_minimal_subset(indices, indices, is_exact)]


def _find_combination_leak(codes: Mapping[str, Array], targets: Array) -> list[str]:
    """Return discrete columns whose combination predicts the class, with few errors."""
    max_code = len(targets) / _MIN_ROWS_PER_COMBINATION

    def combine_codes(names: list[str]) -> Array:
        return _combine_codes([codes[name] for name in names])

    def compute_loss(names: list[str]) -> float:
        return _compute_leave_one_out_loss(combine_codes(names), targets)

    def is_leak(names: list[str]) -> bool:
        combined = combine_codes(names)
        return combined.max() < max_code and _predicts_target(combined, targets)

    names = [name for name in codes if codes[name].max() < max_code]
    names = sorted(names, key=lambda name: compute_loss([name]))[:_MAX_COMBINED_COLUMNS]
    greedy_names: list[str] = []
    for _ in range(min(len(names), _MAX_GREEDY_COLUMNS)):
        remaining = [name for name in names if name not in greedy_names]
        greedy_names.append(min(remaining, key=lambda name: compute_loss([*greedy_names, name])))
        if combine_codes(greedy_names).max() >= max_code or is_leak(greedy_names):
            break
    pairs = map(list, combinations(names, 2))
    pure_flags = [name for name in names if _is_pure_flag(codes[name], targets)]
    for selected in (*pairs, pure_flags, greedy_names):
        if selected and is_leak(selected):
            minimal = _find_minimal_subset(selected, selected[::-1], is_leak)
            return [name for name in codes if name in minimal]
    return []


def _combine_codes(columns: list[Array]) -> Array:
    combined = np.zeros(len(columns[0]), int)
    for codes in columns:
        _, combined = np.unique(combined * (codes.max() + 1) + codes, return_inverse=True)
    return combined


def _compute_leave_one_out_loss(codes: Array, targets: Array) -> float:
    """Return the log loss of predicting each row's class from the other rows with its code."""
    counts = _build_contingency_table(codes, targets)
    priors = np.bincount(targets)[targets] / len(targets)
    probabilities = (counts[codes, targets] - 1 + priors) / counts.sum(axis=1)[codes]
    return float(-np.log(probabilities).sum())


def _is_pure_flag(codes: Array, targets: Array) -> bool:
    """Whether the column has two values, one of which occurs in nearly one class only."""
    counts = _build_contingency_table(codes, targets)[1:]
    min_counts = (1 - _MAX_ERROR_RATE) * counts.sum(axis=1)
    is_pure = (counts.max(axis=1) >= min_counts) & (min_counts > _MIN_INDICATED_ROWS - 1)
    return len(counts) == 2 and bool(is_pure.any())
