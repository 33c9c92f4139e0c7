"""The classes that a model passes on to one that is trained from it."""

from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import DefectClass
from millsight.runtime.steps.anomaly import AnomalyMapStep


def list_trained_classes(bundle: Bundle) -> list[DefectClass]:
    """Return the classes of `bundle`, without the one that a combined anomaly model adds."""
    step = bundle.manifest.get_step(AnomalyMapStep)
    return bundle.manifest.classes[: step.ensemble.classes if step and step.ensemble else None]
