"""Confidence intervals from a bootstrap over groups of images or rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from millsight.core.arrays import Array
from millsight.evaluation.metrics import Interval, MetricEstimate, round_metric

BOOTSTRAP_COUNT = 500
_BATCH_SIZE = 50


def generate_bootstrap_weights(
    groups: Sequence[str] | Array, bootstrap_count: int
) -> Iterator[Array]:
    """Yield batches of resamples x items that say how often each item counts.

    The first batch is one row of ones. Whole groups are drawn, since their items are not
    independent. The seed is fixed, so differences between models are paired.

    Args:
        groups: The group of each item.
        bootstrap_count: The number of resamples, rounded down to a multiple of 50.
    """
    names, group_indices = np.unique(groups, return_inverse=True)
    probabilities = np.full(len(names), 1 / len(names))
    rng = np.random.default_rng(0)
    yield np.ones((1, len(groups)))
    for _ in range(bootstrap_count // _BATCH_SIZE):
        yield rng.multinomial(len(names), probabilities, _BATCH_SIZE)[:, group_indices]


def compute_confidence_interval(resampled: Array) -> Interval:
    """Return the 95 % interval of `resampled`, a metric under `generate_bootstrap_weights`."""
    values = resampled[1:][~np.isnan(resampled[1:])]
    if not len(values):
        return None
    return [round(bound, 4) for bound in np.percentile(values, [2.5, 97.5]).tolist()]


def compute_estimate(resampled: Array) -> MetricEstimate:
    """Return the value and interval of `resampled`, a metric under `generate_bootstrap_weights`."""
    return {
        "value": round_metric(resampled[0]),
        "value_interval": compute_confidence_interval(resampled),
    }


def compute_named_estimates(resampled: dict[str, Array]) -> dict[str, Any]:
    """Return `KEY` and `KEY_interval` for each key of `resampled`, as the metric types have."""
    estimates: dict[str, Any] = {}
    for key, values in resampled.items():
        estimates[key] = round_metric(values[0])
        estimates[f"{key}_interval"] = compute_confidence_interval(values)
    return estimates


def concatenate_batches(batches: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Join `batches`, the metrics by key under each batch of `generate_bootstrap_weights`."""
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
