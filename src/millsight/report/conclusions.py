"""An image model's metrics in sentences, for readers who do not know AP or IoU."""

from typing import NamedTuple

from millsight.evaluation.metrics import ImageMetrics, VerdictCounts
from millsight.report.detection import describe_size_range
from millsight.report.formatting import count_images, format_count

# With fewer examples, a recall's 95 % interval can be wider than half of the scale.
_MIN_RELIABLE_COUNT = 10


class _GroupRecall(NamedTuple):
    name: str
    recall: float
    example_count: int

    def format_counts(self) -> str:
        return format_count(round(self.recall * self.example_count), self.example_count)


def summarize_metrics(metrics: ImageMetrics) -> list[str]:
    """Return sentences on what `metrics` show: detection, false alarms, weaknesses and gaps."""
    return [
        _describe_defective_images(metrics["defective_pictures"]),
        _describe_clean_images(metrics["clean_pictures"]),
        *_describe_classes(metrics),
        *_describe_weakest_size(metrics),
    ]


def _describe_defective_images(counts: VerdictCounts) -> str:
    total = count_images(counts)
    if not total:
        return "Not measured: how many defects it finds. The data has no defective image."
    sentence = f"It finds a defect in {format_count(counts['defect'], total)} defective images."
    if counts["defect"] == total:
        return sentence
    return (
        f"{sentence} Of the others, it passes {counts['ok']:,} as ok "
        f"and sends {counts['review']:,} to review."
    )


def _describe_clean_images(counts: VerdictCounts) -> str:
    total = count_images(counts)
    if not total:
        return "Not measured: false alarms. The data has no clean image."
    alarm_count = total - counts["ok"]
    sentence = f"It raises a false alarm on {format_count(alarm_count, total)} clean images"
    if not alarm_count:
        return f"{sentence}."
    return (
        f"{sentence}: it calls {counts['defect']:,} defective "
        f"and sends {counts['review']:,} to review."
    )


def _list_class_recalls(metrics: ImageMetrics) -> tuple[list[_GroupRecall], str]:
    """The recall of each class, and a sentence template that says what that recall counts."""
    if metrics["task"] == "detection":
        rows = [(name, c["recall"], c["boxes"]) for name, c in metrics["classes"].items()]
        template = "it locates and names {} labelled boxes"
    elif metrics["task"] == "classification":
        rows = [(name, c["recall"], c["count"]) for name, c in metrics["classes"].items()]
        template = "it classifies {} images correctly"
    else:
        rows = [(name, c["recall"], c["pictures"]) for name, c in metrics["classes"].items()]
        template = "it flags {} images"
    return [_GroupRecall(name, recall or 0, count) for name, recall, count in rows], template


def _describe_classes(metrics: ImageMetrics) -> list[str]:
    recalls, template = _list_class_recalls(metrics)
    measured = [entry for entry in recalls if entry.example_count]
    if not measured:
        return []
    sentences = []
    weakest = _find_weakest(measured)
    counts = template.format(weakest.format_counts())
    if len(measured) > 1 and weakest.recall < 1:
        sentences.append(f"It is weakest on the class {weakest.name}: {counts}.")
    elif len(measured) == 1:
        sentences.append(f"For the class {weakest.name}, {counts}.")
    if absent := [entry.name for entry in recalls if not entry.example_count]:
        sentences.append(
            f"Classes not measured, since the data has no example: {', '.join(absent)}."
        )
    if rare := [entry for entry in measured if entry.example_count < _MIN_RELIABLE_COUNT]:
        names = ", ".join(f"{entry.name} ({entry.example_count})" for entry in rare)
        sentences.append(f"Classes with too few examples to rely on: {names}.")
    return sentences


def _describe_weakest_size(metrics: ImageMetrics) -> list[str]:
    if metrics["task"] != "detection" or len(metrics["recall_by_size"]) < 2:
        return []
    recalls = [
        _GroupRecall(describe_size_range(entry), entry["recall"] or 0, entry["defects"])
        for entry in metrics["recall_by_size"]
    ]
    weakest = _find_weakest(recalls)
    if weakest.recall == 1:
        return []
    has_lower = any(entry.recall < weakest.recall for entry in recalls)
    scope = "Among sizes with enough examples" if has_lower else "By size"
    return [
        f"{scope}, it is weakest on defects of {weakest.name}: it finds {weakest.format_counts()}."
    ]


def _find_weakest(recalls: list[_GroupRecall]) -> _GroupRecall:
    """The lowest recall with errors, preferring groups large enough to rely on."""
    return min(
        recalls,
        key=lambda entry: (
            entry.recall == 1,
            entry.example_count < _MIN_RELIABLE_COUNT,
            entry.recall,
        ),
    )
