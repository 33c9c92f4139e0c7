"""Numbers and tables of them, formatted once for the terminal and the pages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from millsight.evaluation.metrics import VerdictCounts, VerdictMetrics


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: list[list[str]]


def format_metric(value: float | None, interval: Sequence[float] | None = None) -> str:
    """Return `value` to 3 decimals, followed by its `interval`; a dash for None."""
    if value is None:
        return "-"
    if not interval:
        return f"{value:.3f}"
    return f"{value:.3f} ({interval[0]:.2f}-{interval[1]:.2f})"


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage; a dash for None."""
    return "-" if fraction is None else f"{fraction:.1%}"


def format_count(count: int, total: int) -> str:
    """Return `count` of `total` with its percentage; a dash if `total` is 0."""
    return f"{count:,} of {total:,} ({count / total:.1%})" if total else "-"


def count_images(counts: VerdictCounts) -> int:
    """Return the sum of `counts` over all verdicts."""
    return counts["defect"] + counts["review"] + counts["ok"]


def build_verdict_table(metrics: VerdictMetrics) -> TextTable:
    """Return the verdicts that `metrics` counts, for defective and for clean images."""
    defective, clean = metrics["defective_pictures"], metrics["clean_pictures"]
    rows = []
    if defective_count := count_images(defective):
        recall = format_percent(defective["defect"] / defective_count)
        rates = f"{recall} found, {format_percent(metrics['missed_share'])} passed as ok"
        rows.append(["defective", *map(str, defective.values()), rates])
    if count_images(clean):
        rates = f"{format_percent(metrics['false_alarm_share'])} false alarms"
        rows.append(["clean", *map(str, clean.values()), rates])
    return TextTable(("images", *clean, ""), rows)


def build_class_table(description: Mapping[str, Any]) -> TextTable:
    """Return the image counts and box sizes by class in a `description` from `check`."""
    splits = list(description["splits"])

    def format_split_counts(counts: Mapping[str, int]) -> list[str]:
        return [str(counts.get(split, 0)) for split in splits]

    rows = []
    for name, statistics in description["classes"].items():
        sizes = [" / ".join(f"{side:g}" for side in statistics[key]) for key in ("width", "height")]
        counts = format_split_counts(statistics["pictures"])
        rows.append([name, *counts, str(statistics["boxes"]), *sizes])
    for name, key in (("(clean)", "clean"), ("all images", "splits")):
        rows.append([name, *format_split_counts(description[key]), "", "", ""])
    return TextTable(("class", *splits, "boxes", "width: min / median / max", "height"), rows)
