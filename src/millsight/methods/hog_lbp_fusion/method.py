"""The registry's entry for `hog-lbp-fusion`."""

from dataclasses import replace

from millsight.methods.hog_lbp_fusion.network import HogLbpFusion
from millsight.methods.hog_lbp_fusion.settings import HogLbpFusionSettings
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.tasks.classification import fit_classifier


def fit_hog_lbp_fusion(job: TrainingJob[HogLbpFusionSettings]) -> TrainingResult | None:
    """Train the fused classifier, behind an adaptive median filter unless `job` turns it off."""
    filtered = replace(job, filters=("adaptive-median",))
    return fit_classifier(filtered if job.settings.filter else job, HogLbpFusion)


METHOD = ImageMethod(HogLbpFusionSettings, fit_hog_lbp_fusion)
