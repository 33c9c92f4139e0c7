"""`line`: from frames to graded coils."""

import math
import threading
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from millsight.api.load import resolve_model
from millsight.core.line_records import LineSummary
from millsight.core.progress import Progress
from millsight.runtime.backends.devices import resolve_device
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import ImageModel, Model
from millsight.streaming.config import resolve_line_config
from millsight.streaming.sources.base import FrameArrays, LineSource
from millsight.streaming.sources.registry import (
    get_source_name,
    resolve_sources,
)
from millsight.streaming.workers.supervisor import CameraSupervisor
from millsight.streaming.workers.window_inference import get_line_preprocessing


def line(
    source: LineSource,
    out: str | Path,
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    model: str | Path | Model | None = None,
    store: str | Path | None = None,
    live: bool = False,
    follow: bool = False,
    device: str | None = None,
    stop: threading.Event | None = None,
    progress: Progress | None = None,
) -> LineSummary:
    """Inspect strip until the source ends or `stop` is set, and grade each coil.

    Each camera runs in a process of its own, unless `source` is arrays or `model` is loaded.

    Args:
        source: A directory of frames, a TIFF, a video, a GenTL producer (.cti) or "simulator";
            or an iterable of arrays, height x width with RGB channels last, with None for a
            dropped frame; or a dictionary of such iterables by camera name.
        out: The directory that gets a directory for each coil. A run with the same `out` resumes.
        config: The path of a `line.toml`, or its content as a dictionary. Edits to the file's
            rules and products apply from the next coil.
        model: A bundle's directory, "starter", or a loaded model. None means the store's promoted
            model, and follows promotions; without one, the starter runs and holds every real coil.
        store: A SQLite file or a postgresql:// URL. None means `store.url` of `config`, then
            $MILLSIGHT_STORE, then `millsight.db`.
        live: Whether the arrays in `source` come in real time. If so, they are never kept
            waiting: what cannot be inspected in time is recorded as not inspected.
        follow: Wait for new frames until stopped, whatever `wait_seconds` is.
        device: As for `load`. By default the CPU, or the device of a loaded model.
        stop: Stops the line when it is set. A coil that has not ended is then held.
        progress: Receives alarms, grades and the line's position.

    Returns:
        The run's coils, their directories, and its throughput.
    """
    config_path = Path(config) if isinstance(config, str | Path) else None
    base_config = resolve_line_config(config)
    line_config = base_config.model_copy(update={"wait_seconds": math.inf} if follow else {})
    if isinstance(model, Model):
        device = resolve_model(model, device).device
    else:
        device = resolve_device(device or "cpu").name
    if isinstance(source, np.ndarray) and source.ndim == 2:
        source = [source]
    source_specs = resolve_sources(source, line_config, live)
    arrays: dict[str, FrameArrays] = {}
    if isinstance(source, Mapping):
        arrays = dict(source)
    elif not isinstance(source, str | Path):
        arrays = {line_config.camera[0].name: source}
    loaded_model, named_bundle = None, None
    if isinstance(model, Model):
        named_bundle = model.bundle
        loaded_model = model if isinstance(model, ImageModel) else None
    elif model:
        named_bundle = Bundle.open(model)
    if named_bundle:
        named_bundle.reject_if_untrained()
        get_line_preprocessing(named_bundle)
    with closing(
        CameraSupervisor(line_config, source_specs, loaded_model, arrays, device)
    ) as supervisor:
        supervisor.spawn_processes(str(named_bundle.directory.resolve()) if named_bundle else None)
        # The store's libraries are imported while the workers start.
        from millsight.operations.line_maintenance import LineMaintenance
        from millsight.streaming.config_loader import ConfigWatcher
        from millsight.streaming.run_settings import RunSettings
        from millsight.streaming.runner import run_line

        settings = RunSettings(
            config=line_config,
            source_specs=source_specs,
            source_name=get_source_name(source),
            output_directory=Path(out),
            store_location=store or line_config.store.url,
            named_bundle=named_bundle,
            config_watcher=ConfigWatcher(config_path, base_config) if config_path else None,
            open_maintenance=partial(
                LineMaintenance,
                line=line_config.name,
                retention=line_config.retention,
                config_path=config_path,
                output_directory=out,
            ),
        )
        return run_line(settings, supervisor, stop or threading.Event(), progress or Progress())
