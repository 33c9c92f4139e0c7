"""The registry of frame sources, and the selection of one for a `source` argument."""

import os
from collections.abc import Callable
from pathlib import Path

from millsight.core.errors import ConfigError, SourceError
from millsight.core.text import escape_surrogates
from millsight.streaming.config_sections import BaseLineConfig
from millsight.streaming.messages import SourcePosition
from millsight.streaming.sources.arrays import ArraySource
from millsight.streaming.sources.base import (
    FrameArrays,
    FrameSource,
    LineSource,
    SourceContext,
    SourceItems,
    SourceSpec,
    get_url_scheme,
    resolve_existing_path,
)
from millsight.streaming.sources.directory import DirectorySource
from millsight.streaming.sources.genicam import GenicamSource
from millsight.streaming.sources.simulator import SimulatorSource

SOURCES: dict[str, type[FrameSource]] = {
    "arrays": ArraySource,
    "simulator": SimulatorSource,
    "genicam": GenicamSource,
    "files": DirectorySource,
}
"""The first class that accepts a source reads it. A key also names its table in `line.toml`."""


def get_source_name(source: LineSource) -> str:
    """Return the name of `source` in results, which is also its coil's default name."""
    if not isinstance(source, str | Path):
        return "strip"
    if scheme := get_url_scheme(source):
        return scheme  # The rest of a URL may hold a password.
    path = Path(os.path.abspath(source))
    return escape_surrogates(path.name if path.is_dir() else path.stem) or "strip"


def resolve_sources(source: LineSource, config: BaseLineConfig, live: bool) -> list[SourceSpec]:
    """Return what each camera of `config` reads from `source`. `live` marks arrays as live."""
    kind = _select_source_kind(source)
    source_class = SOURCES[kind]
    if live and source_class is not ArraySource:
        raise ConfigError("live=True is for arrays: other sources know whether they are live")
    if config.coils.begin == "folder" and not source_class.has_coil_directories:
        raise ConfigError(f'coils.begin = "folder" needs a directory as the source, not {kind}')
    locations = [source_class.locate_camera(source, config, camera) for camera in config.camera]
    return [
        SourceSpec(kind=kind, path=os.fsencode(location.address), live=live or location.is_live)
        for location in locations
    ]


def _select_source_kind(source: LineSource) -> str:
    for kind, source_class in SOURCES.items():
        if source_class.accepts_source(source):
            return kind
    if scheme := get_url_scheme(str(source)):
        raise SourceError(
            f"{scheme}:// sources are not supported: give a directory, a file or a GenTL "
            "producer (.cti), or pass the stream's frames to millsight.line with live=True"
        )
    resolve_existing_path(Path(str(source)))
    raise SourceError(f"{source}: not a directory, image, video or GenTL producer (.cti)")


def open_source(
    spec: SourceSpec,
    config: BaseLineConfig,
    camera_index: int,
    position: SourcePosition,
    needs_colour: Callable[[], bool],
    arrays: FrameArrays,
    started_at: float,
) -> SourceItems:
    """Read `spec` from `position` on. `SourceContext` describes the other parameters."""
    context = SourceContext(spec.address, config, camera_index, needs_colour, arrays, started_at)
    return SOURCES[spec.kind](context).read_items(position)


def is_resumable(spec: SourceSpec) -> bool:
    """Whether a later run can continue `spec` where this one stops."""
    return SOURCES[spec.kind].is_resumable and not spec.live


def can_resume_source(spec: SourceSpec, position: SourcePosition) -> bool:
    """Whether `spec` can be continued from `position`, which an earlier run reached."""
    return is_resumable(spec) and SOURCES[spec.kind].can_resume(spec.address, position)


def is_simulated_source(spec: SourceSpec) -> bool:
    """Whether `spec` yields simulated strip, whose grades the plant must not act on."""
    return SOURCES[spec.kind].is_simulated
