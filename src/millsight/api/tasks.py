"""The mapping from a task to the code that loads, checks, trains, evaluates and inspects for it.

Each method imports its implementation when it is called, so that a command starts with only the
modules that it needs, and only training imports PyTorch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from millsight.api.task_types import (
    INSPECTION_PAGE,
    ColumnOptions,
    DatasetCheck,
    InspectOptions,
    JointEvaluation,
)
from millsight.core.errors import ConfigError
from millsight.core.progress import Progress
from millsight.runtime.bundle import Bundle
from millsight.runtime.manifest import Task
from millsight.runtime.model import ImageModel, Model

if TYPE_CHECKING:
    from millsight.api.train_options import TrainOptions
    from millsight.evaluation.class_mapping import ClassMapping
    from millsight.evaluation.metrics import ImageMetrics, Metrics, TableMetrics
    from millsight.evaluation.results import EvaluationResult
    from millsight.report.formatting import TextTable
    from millsight.report.results import Summary
    from millsight.tabular.model import TableModel

ModelT = TypeVar("ModelT", bound=Model)
MetricsT = TypeVar("MetricsT", bound="Metrics")


class TaskHandler(ABC, Generic[ModelT, MetricsT]):
    """Implements the verbs for one kind of input. The public verbs describe the parameters."""

    @abstractmethod
    def load_model(
        self, bundle: Bundle, harmless: Iterable[str], screen: bool, bits: int | None, device: str
    ) -> ModelT:
        """Return the model in `bundle`."""

    @abstractmethod
    def inspect_inputs(
        self, paths: Any, out: Path, model: ModelT, options: InspectOptions, progress: Progress
    ) -> "Summary":
        """Inspect `paths`, and write the result files to `out`."""

    @abstractmethod
    def check_dataset(self, data: Any, columns: ColumnOptions) -> DatasetCheck:
        """Load and describe the labelled `data`."""

    @abstractmethod
    def train_model(
        self, sources: list[Any], out: Path, options: "TrainOptions", progress: Progress
    ) -> ModelT | None:
        """Train on `sources`, and write the bundle to `out`."""

    @abstractmethod
    def evaluate_model(
        self,
        data: Any,
        model: ModelT,
        split: str | None,
        label: Sequence[str],
        mapping: "ClassMapping",
    ) -> "EvaluationResult[MetricsT]":
        """Evaluate `model` on one `split` of `data`."""

    @abstractmethod
    def evaluate_jointly(
        self, data: Any, models: Mapping[str, ModelT], split: str | None, progress: Progress
    ) -> JointEvaluation:
        """Evaluate all `models` on the same items of `data`."""

    @abstractmethod
    def write_evaluation_page(self, path: Path, result: "EvaluationResult[MetricsT]") -> None:
        """Write `result` to the HTML file `path`."""

    @abstractmethod
    def format_metrics(self, metrics: MetricsT) -> "tuple[list[str], list[TextTable]]":
        """Return the summary lines and the tables of `metrics`, for a terminal."""

    def build_training_tables(self, model: ModelT) -> "list[TextTable]":
        """Return the tables that a terminal shows once `model` is trained."""
        return []


class ImageTaskHandler(TaskHandler[ImageModel, "ImageMetrics"]):
    """Detection, classification and anomaly detection."""

    def load_model(
        self, bundle: Bundle, harmless: Iterable[str], screen: bool, bits: int | None, device: str
    ) -> ImageModel:
        return ImageModel(bundle, harmless, screen=screen, bits=bits, device=device)

    def inspect_inputs(
        self, paths: Any, out: Path, model: ImageModel, options: InspectOptions, progress: Progress
    ) -> "Summary":
        from millsight.api.image_inspection import inspect_images

        return inspect_images(paths, out, model, options, progress)

    def check_dataset(self, data: Any, columns: ColumnOptions) -> DatasetCheck:
        from millsight.api.image_check import check_image_dataset

        return check_image_dataset(Path(data))

    def train_model(
        self, sources: list[Any], out: Path, options: "TrainOptions", progress: Progress
    ) -> ImageModel | None:
        from millsight.api.image_training import train_image_model

        return train_image_model(list(map(Path, sources)), out, options, progress)

    def evaluate_model(
        self,
        data: Any,
        model: ImageModel,
        split: str | None,
        label: Sequence[str],
        mapping: "ClassMapping",
    ) -> "EvaluationResult[ImageMetrics]":
        from millsight.api.image_evaluation import evaluate_image_model

        return evaluate_image_model(data, model, split, mapping)

    def evaluate_jointly(
        self, data: Any, models: Mapping[str, ImageModel], split: str | None, progress: Progress
    ) -> JointEvaluation:
        from millsight.api.image_evaluation import evaluate_image_models

        return evaluate_image_models(data, models, split, progress)

    def write_evaluation_page(self, path: Path, result: "EvaluationResult[ImageMetrics]") -> None:
        from millsight.report.data_pages import write_evaluation_page

        write_evaluation_page(path, result)

    def format_metrics(self, metrics: "ImageMetrics") -> "tuple[list[str], list[TextTable]]":
        from millsight.report.conclusions import summarize_metrics
        from millsight.report.metric_tables import build_metric_tables

        title = f"{metrics['pictures']:,} images ({metrics['split']}), model {metrics['model']}."
        return [title, *summarize_metrics(metrics)], list(build_metric_tables(metrics).values())


class TableTaskHandler(TaskHandler["TableModel", "TableMetrics"]):
    """Classification of rows of measurements."""

    def load_model(
        self, bundle: Bundle, harmless: Iterable[str], screen: bool, bits: int | None, device: str
    ) -> "TableModel":
        from millsight.tabular.model import TableModel

        if device.strip().lower() != "cpu":
            raise ConfigError(f"a table model runs only on the device 'cpu', not {device!r}")
        return TableModel(bundle, harmless)

    def inspect_inputs(
        self,
        paths: Any,
        out: Path,
        model: "TableModel",
        options: InspectOptions,
        progress: Progress,
    ) -> "Summary":
        from millsight.tabular.inspection import inspect_tables

        if options.export or options.measure or options.ray:
            raise ConfigError("--export, --measure and --ray are for images, not tables")
        return inspect_tables(
            paths,
            out,
            model,
            min_score=options.min_score,
            page_name=INSPECTION_PAGE if options.report else None,
            notice=options.notice,
            progress=progress,
        )

    def check_dataset(self, data: Any, columns: ColumnOptions) -> DatasetCheck:
        from millsight.api.table_check import check_table

        return check_table(data, columns)

    def train_model(
        self, sources: list[Any], out: Path, options: "TrainOptions", progress: Progress
    ) -> "TableModel":
        from millsight.api.table_training import train_table_model

        return train_table_model(sources, out, options, progress)

    def evaluate_model(
        self,
        data: Any,
        model: "TableModel",
        split: str | None,
        label: Sequence[str],
        mapping: "ClassMapping",
    ) -> "EvaluationResult[TableMetrics]":
        from millsight.tabular.evaluation import evaluate_table

        return evaluate_table(data, model, split, label, mapping)

    def evaluate_jointly(
        self, data: Any, models: "Mapping[str, TableModel]", split: str | None, progress: Progress
    ) -> JointEvaluation:
        from millsight.tabular.evaluation import evaluate_table_models

        results = evaluate_table_models(data, models, split, progress)
        return JointEvaluation(split=split, results={**results}, images_per_second={}, samples=[])

    def write_evaluation_page(self, path: Path, result: "EvaluationResult[TableMetrics]") -> None:
        from millsight.tabular.report import write_table_evaluation_page

        write_table_evaluation_page(path, result.metrics)

    def format_metrics(self, metrics: "TableMetrics") -> "tuple[list[str], list[TextTable]]":
        from millsight.tabular.report import build_row_metric_tables

        title = f"{metrics['rows']:,} rows ({metrics['split']}), model {metrics['model']}."
        return [title], list(build_row_metric_tables(metrics).values())

    def build_training_tables(self, model: "TableModel") -> "list[TextTable]":
        from millsight.tabular.report import build_training_tables

        return build_training_tables(model.bundle.manifest.training)


_IMAGE_HANDLER = ImageTaskHandler()
_TABLE_HANDLER = TableTaskHandler()

TASK_HANDLERS: Mapping[Task, TaskHandler[Any, Any]] = {
    "detection": _IMAGE_HANDLER,
    "classification": _IMAGE_HANDLER,
    "anomaly": _IMAGE_HANDLER,
    "table": _TABLE_HANDLER,
}


def detect_task_handler(
    data: Any, columns: ColumnOptions, task: Task | None = None
) -> TaskHandler[Any, Any]:
    """Return the handler for labelled `data`, before there is a model.

    It is a table if it looks like one, if any of `columns` is given, or if `task` says so.
    """
    from millsight.tabular.io.discovery import is_tabular_source

    if columns.is_given or task == "table" or is_tabular_source(data):
        return _TABLE_HANDLER
    return _IMAGE_HANDLER
