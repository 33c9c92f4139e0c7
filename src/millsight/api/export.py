"""`export`: a bundle as one ONNX file."""

from pathlib import Path
from typing import Any

from millsight.api.pages import commit_page
from millsight.core.errors import require_packages
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import Model

_SUFFIX = ".onnx"


def export(model: str | Path | Model, out: str | Path | None = None) -> dict[str, Any]:
    """Write a model as a self-contained ONNX file, which runs without Millsight.

    Args:
        model: A bundle's directory, "starter", or a loaded model.
        out: The `.onnx` file, or a directory for it. By default, it is in the current directory
            and has the name of the bundle's directory.

    Returns:
        The file's `path`, and its metadata, with `classes`, `thresholds`, `inputs`, `outputs`, and
        the steps of an inspection that are `omitted`.
    """
    require_packages("onnx", extra="export", feature="export")
    from millsight.standalone.model import build_standalone_model

    if isinstance(model, Model):
        manifest = model.bundle.manifest.model_copy(update={"classes": model.classes})
        bundle = Bundle(model.bundle.directory, model.id, manifest, model.bundle.parts)
        bundle.reject_if_untrained()
    else:
        bundle = Bundle.open(model)
    path = Path(out or "")
    if path.suffix.lower() != _SUFFIX:
        path /= bundle.directory.resolve().name + _SUFFIX
    content, metadata = build_standalone_model(bundle)

    def write_model(staging_path: Path) -> None:
        staging_path.write_bytes(content)

    commit_page(path, f"export-{path.stem}", write_model)
    return {"path": str(path)} | metadata
