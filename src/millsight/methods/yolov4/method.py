"""The registry's entry for `yolov4`."""

from millsight.core.errors import ConfigError
from millsight.methods.yolov4.network import YoloV4
from millsight.methods.yolov4.settings import YoloV4Settings
from millsight.training.job import ImageMethod, TrainingJob, TrainingResult
from millsight.training.tasks.detection import fit_detector

_FULL_WIDTH_PIXELS_PER_SECOND = 100_000


def fit_yolov4(job: TrainingJob[YoloV4Settings]) -> TrainingResult | None:
    """Train YOLOv4 at the width that `job` sets."""
    width = job.settings.width
    if job.backbone_weights and width != 1:
        raise ConfigError(
            f"weights for CSPDarknet53 fit only its full width, not width={width:g}: "
            "add --set width=1"
        )
    return fit_detector(job, YoloV4, pixels_per_second=_FULL_WIDTH_PIXELS_PER_SECOND / width**1.6)


METHOD = ImageMethod(YoloV4Settings, fit_yolov4)
