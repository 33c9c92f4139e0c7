"""Health, backups, retention and checks, for an administrator."""

import zipfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse
from pydantic import ConfigDict

from millsight.core.config_files import parse_config
from millsight.core.retention import RetentionConfig
from millsight.operations.checks import CheckResult
from millsight.operations.retention import PruneResult
from millsight.operations.setup_files import SetupOptions, render_setup_files
from millsight.station.administration import MaintenanceJob, SystemSummary
from millsight.web.routes.common import (
    EditorNameDep,
    StationDep,
    TextQuery,
    create_download,
    describe_file_response,
)

router = APIRouter(prefix="/system", tags=["monitoring"])


class PruningLimits(RetentionConfig):
    """The ages, in days, past which records and coil directories are deleted."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns about a deferred model.


@router.get("")
def get_system(station: StationDep) -> SystemSummary:
    """The health of each line, the outbox and the disks, and the latest backups and deletions."""
    return station.administration.build_summary()


@router.post("/backups", status_code=202)
def start_backup(station: StationDep, username: EditorNameDep) -> MaintenanceJob:
    """Back up into a new directory in `serve --backups`. `job` of `/system` has the outcome."""
    return station.administration.start_backup(username)


@router.get("/pruning")
def preview_pruning(station: StationDep, limits: Annotated[PruningLimits, Query()]) -> PruneResult:
    """Count what these limits would delete."""
    return station.administration.preview_pruning(limits)


@router.post("/pruning", status_code=202)
def start_pruning(
    station: StationDep, username: EditorNameDep, limits: PruningLimits
) -> MaintenanceJob:
    """Delete what is past these limits, but no held coil. `job` of `/system` has the outcome."""
    return station.administration.start_pruning(limits, username)


@router.post("/checks")
def run_checks(station: StationDep, username: EditorNameDep) -> list[CheckResult]:
    """Check this PC, the store, and the settings and receivers of this PC's lines."""
    return station.administration.run_checks()


@router.delete("/lines", status_code=204)
def remove_line(station: StationDep, username: EditorNameDep, line: TextQuery = None) -> None:
    """Stop monitoring a line that is not running, until it starts again. Its coils stay."""
    station.administration.remove_line(line or "", username)


@router.get("/setup.zip", **describe_file_response("application/zip"))
def download_setup_files(
    station: StationDep, name: TextQuery = None, source: TextQuery = None
) -> FileResponse:
    """The files of `millsight init`, for the station's directory and its store."""
    content = {"name": name, "source": source, "store": station.store.name.replace(":***@", "@")}
    content = {key: value for key, value in content.items() if value}
    files = render_setup_files(parse_config(SetupOptions, content, "the query"), Path.cwd())

    def write_archive(path: Path) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for file_name, text in files.items():
                archive.writestr(file_name, text.encode(errors="surrogateescape"))

    return create_download("millsight-setup.zip", "application/zip", write_archive)
