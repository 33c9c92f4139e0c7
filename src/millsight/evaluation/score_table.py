"""Each labelled image's highest score for each class, from which any thresholds can be scored."""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field

from millsight.core.class_names import normalize_class_name
from millsight.core.records import Inspection
from millsight.evaluation.metrics import Metric, compute_ratio
from millsight.runtime.manifest import DefectClass
from millsight.runtime.model import ImageModel

MIN_THRESHOLD = 0.01
"""The lowest threshold that a user may set. Scores below it are not recorded."""


class ImageScores(BaseModel):
    scores: list[float] = Field(description="The highest score of each class.")
    labels: list[int] = Field(description="The indices of the classes that it truly shows.")
    defective: bool = Field(description="Whether it has a harmful defect, of any class.")
    flagged: bool = Field(description="Whether it is not ok at any threshold.")


class ScoreTable(BaseModel):
    classes: list[DefectClass]
    images: list[ImageScores]

    def compute_error_rates(self) -> tuple[Metric, Metric]:
        """Return the fractions of defective images that are ok and of clean ones that are not."""
        is_ok: dict[bool, list[bool]] = {True: [], False: []}
        for image in self.images:
            pairs = zip(image.scores, self.classes, strict=True)
            has_alarm = any(s >= entry.threshold and not entry.harmless for s, entry in pairs)
            is_ok[image.defective].append(not (has_alarm or image.flagged))
        return (
            compute_ratio(is_ok[True].count(True), len(is_ok[True])),
            compute_ratio(is_ok[False].count(False), len(is_ok[False])),
        )


def build_score_table(
    model: ImageModel, examples: Iterable[tuple[Inspection, Sequence[str]]]
) -> ScoreTable:
    """Return the table of `examples`: records of `model` at a low score, with the true labels."""
    index_by_key = {normalize_class_name(entry.name): i for i, entry in enumerate(model.classes)}
    harmless_keys = set(map(normalize_class_name, model.harmless_names))
    images = []
    for record, labels in examples:
        scores, is_flagged = [0.0] * len(model.classes), bool(record.uninspected)
        for defect in record.defects:
            index = index_by_key.get(normalize_class_name(defect.label))
            if index is None:  # A built-in defect has no threshold.
                is_flagged |= not defect.harmless
            else:
                scores[index] = max(scores[index], defect.score)
        keys = set(map(normalize_class_name, labels))
        is_defective = bool(keys - harmless_keys)
        indices = sorted(index_by_key[key] for key in keys & index_by_key.keys())
        if model.task == "anomaly":  # Its one class stands for every defect.
            indices = [0] * is_defective
        images.append(
            ImageScores(scores=scores, labels=indices, defective=is_defective, flagged=is_flagged)
        )
    return ScoreTable(classes=model.classes, images=images)
