"""`init`: the files with which a line and its station run as services."""

import os
from contextlib import ExitStack
from pathlib import Path

from millsight.core.config_files import parse_config
from millsight.core.errors import OutputError
from millsight.operations.setup_files import CONFIG_FILE, SetupOptions, render_setup_files


def init(
    directory: str | Path = ".",
    *,
    name: str = "line",
    source: str | Path | None = None,
    model: str | Path | None = None,
    store: str | Path | None = None,
    out: str | Path | None = None,
    pixel_mm: float | None = None,
) -> list[Path]:
    """Write a commented `line.toml`, and service definitions for systemd and Windows.

    It writes the files that are missing and replaces none, so an existing `line.toml` is kept.

    Args:
        directory: Where the files go, and the services run. It is created if necessary.
        name: The line's name.
        source: The line's source. By default, `frames` in `directory`.
        model: The line's bundle. By default, the store's promoted model.
        store: A SQLite file, or a PostgreSQL URL without a password. By default, `millsight.db`
            in `directory`.
        out: The line's output directory. By default, `coils` in `directory`.
        pixel_mm: A pixel's size across the strip.

    Returns:
        The paths of the files that were written.

    Raises:
        MillsightError: If all the files exist.
    """
    root = Path(directory).resolve()
    paths = {"source": source, "model": model, "store": store, "out": out}
    content = {key: _rebase_path(str(value), root) for key, value in paths.items() if value}
    options = parse_config(
        SetupOptions, {"name": name, "pixel_mm": pixel_mm, **content}, "the options"
    )
    files = {root / name: text for name, text in render_setup_files(options, root).items()}
    missing = [path for path in files if not path.exists()]
    if not missing:
        raise OutputError(
            f"{root} already has {CONFIG_FILE} and the service definitions, and init never "
            "overwrites: delete those that it should write again, or give another directory"
        )
    root.mkdir(parents=True, exist_ok=True)
    with ExitStack() as rollback:
        for path in missing:
            with path.open("x", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
                rollback.callback(path.unlink)
                file.write(files[path])
        rollback.pop_all()
    return missing


def _rebase_path(value: str, root: Path) -> str:
    """The services run in `root`, while the caller's paths start at the current directory."""
    if "://" in value or (value in ("simulator", "starter") and not Path(value).exists()):
        return value
    path = Path(os.path.abspath(Path(value).expanduser()))
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
