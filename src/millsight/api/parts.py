"""`parts`: from a trigger to a pass or a reject."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from millsight.core.config_files import parse_config
from millsight.core.progress import Progress
from millsight.core.text import escape_surrogates
from millsight.part_inspection.cell import PartCell
from millsight.part_inspection.config import PartsConfig, read_parts_config
from millsight.runtime.model import Model


def parts(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    model: str | Path | Model | None = None,
    store: str | Path | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> PartCell:
    """Start a cell that inspects discrete parts, and return once it takes triggers.

    It answers the protocols in `config` in the background, and `PartCell.inspect` triggers it from
    Python. `parts(...).wait()` blocks.

    Args:
        config: The path of a `parts.toml`, or its content as a dictionary. None means one view,
            whose image is passed to `inspect`.
        model: A bundle's directory, "starter", or a loaded model, for the views that name none.
            None means the store's promoted model, and follows promotions.
        store: A SQLite file or a postgresql:// URL. None means `store.url` of `config`, then
            $MILLSIGHT_STORE, then `millsight.db`.
        device: What runs the networks, as in `load`. A loaded model keeps its own.
        progress: Receives the cell's problems, changes of model, and counts.
    """
    config_path = None
    if isinstance(config, str | Path):
        settings = read_parts_config(config)
        config_path = escape_surrogates(str(Path(config).resolve()))
    else:
        settings = parse_config(PartsConfig, config or {}, "the cell's settings")
    store = store or settings.store.url
    return PartCell(settings, config_path, model, device, store, progress or Progress())
