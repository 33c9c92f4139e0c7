"""The methods that `train` offers."""

from importlib import import_module
from typing import TYPE_CHECKING

from millsight.core.errors import ConfigError

if TYPE_CHECKING:
    from millsight.runtime.manifest import Task
    from millsight.training.job import ImageMethod

# Each has a directory of its name, imported only when it is used, because most need PyTorch.
METHODS: dict[str, "Task"] = {
    "segmenter": "detection",
    "detector": "detection",
    "yolov10": "detection",
    "fuzzy-yolo": "detection",
    "fuzzy-hybrid": "detection",
    "faster-rcnn": "detection",
    "yolov4": "detection",
    "centernet": "detection",
    "classifier": "classification",
    "fuzzy-resnet": "classification",
    "hog-lbp-fusion": "classification",
    "anomaly": "anomaly",
    "gan-ocsvm": "anomaly",
    "boosted": "table",
    "pca-svm": "table",
    "conv1d": "table",
}
DEFAULT_MINUTES = 10.0


def get_method_task(name: str) -> "Task":
    """Return the task of the method called `name`, without importing it."""
    if name not in METHODS:
        raise ConfigError(f"there is no method {name!r}; choose from: {', '.join(METHODS)}")
    return METHODS[name]


def load_method(name: str) -> "ImageMethod":
    """Import `METHOD` from the `method` module in the directory of the method called `name`."""
    get_method_task(name)
    method: ImageMethod = import_module(f"millsight.methods.{name.replace('-', '_')}.method").METHOD
    return method
