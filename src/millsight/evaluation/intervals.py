"""95 % confidence intervals for proportions and counts, which hold for few or no events."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

_Z = 1.96


def compute_wilson_interval(rate: float, trial_count: float) -> tuple[float, float]:
    """Return Wilson's interval for a `rate` that was observed in `trial_count` trials."""
    if not trial_count:
        return 0.0, 1.0
    prior = _Z**2 / trial_count
    centre = (rate + prior / 2) / (1 + prior)
    radius = math.sqrt(prior * rate * (1 - rate) + prior**2 / 4) / (1 + prior)
    return max(min(centre - radius, rate), 0.0), min(max(centre + radius, rate), 1.0)


def compute_proportion_interval(
    successes: Sequence[bool], clusters: Sequence[Hashable]
) -> tuple[float, float]:
    """Return the interval of the mean of `successes`, of which there is at least one.

    Trials with the same entry in `clusters` may be correlated, so their number is divided by the
    design effect. If all trials agree, a cluster counts as fully correlated.
    """
    trial_count, rate = len(successes), sum(successes) / len(successes)
    sizes = Counter(clusters)
    if rate in (0, 1):
        design_effect = sum(size**2 for size in sizes.values()) / trial_count
    else:
        hits = Counter(cluster for cluster, hit in zip(clusters, successes, strict=True) if hit)
        variance = sum((hits[cluster] - rate * size) ** 2 for cluster, size in sizes.items())
        design_effect = max(variance / (trial_count * rate * (1 - rate)), 1)
    return compute_wilson_interval(rate, trial_count / design_effect)


def compute_count_interval(clusters: Sequence[Hashable]) -> tuple[float, float]:
    """Return the interval of the expected number of events. `clusters` has an entry for each.

    It is Byar's approximation of the exact Poisson interval, widened for events that share a
    cluster.
    """
    dispersion = sum(size**2 for size in Counter(clusters).values()) / (len(clusters) or 1) or 1

    def compute_bound(count: float, z: float) -> float:
        return dispersion * count * (1 - 1 / (9 * count) + z / (3 * math.sqrt(count))) ** 3

    count = len(clusters) / dispersion
    return compute_bound(count, -_Z) if count else 0.0, compute_bound(count + 1, _Z)
