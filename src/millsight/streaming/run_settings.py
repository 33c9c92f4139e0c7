"""What a line's run is given, and the model that follows from it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from millsight.runtime.bundle import Bundle
from millsight.store.database import Store
from millsight.streaming.config import LineConfig
from millsight.streaming.config_loader import ConfigWatcher
from millsight.streaming.products import ProductCatalog
from millsight.streaming.sources.base import SourceSpec


@dataclass(frozen=True)
class RunSettings:
    config: LineConfig
    source_specs: Sequence[SourceSpec]
    source_name: str
    output_directory: Path
    store_location: str | Path | None
    named_bundle: Bundle | None
    """A model that the user named, which no promotion replaces."""
    config_watcher: ConfigWatcher | None
    open_maintenance: Callable[[Store], AbstractContextManager[object]]

    def open_line_bundle(self, promoted_path: str | None) -> Bundle:
        """Return the named model, or else the one at `promoted_path`, or else the starter."""
        return self.named_bundle or Bundle.open(promoted_path)

    def list_named_model_ids(self, catalog: ProductCatalog) -> list[str]:
        """Return the ids of the named model and of the products' models in `catalog`."""
        line_model_id = self.named_bundle.id if self.named_bundle else ""
        return [line_model_id, *(model.id for model in catalog.models.values())]
