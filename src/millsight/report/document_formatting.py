"""Numbers and axes that the certificate, the cut plan and the shift report share."""

import math


def format_floored_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage, rounded down so that only a whole gives 100 %."""
    if fraction is None:
        return "-"
    return f"{math.floor(round(fraction * 10_000, 6)) / 100:g} %"


def compute_tick_step(extent: float, max_count: int) -> float:
    """Return a round step that divides `extent` into at most `max_count` intervals."""
    power = 10.0 ** math.floor(math.log10(extent / max_count))
    return next(
        power * factor for factor in (1, 2, 5, 10, 20) if power * factor * max_count >= extent
    )
