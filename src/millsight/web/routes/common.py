"""Dependencies, parameters and responses that the operations share."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path as FilePath
from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request
from fastapi.responses import FileResponse, StreamingResponse
from starlette.background import BackgroundTask

from millsight.report.results import create_csv_writer
from millsight.station.services import Station
from millsight.store.database import StoreConnection
from millsight.store.filters import JsonRow, PageRequest
from millsight.store.request_errors import NotFoundError
from millsight.web.middleware import require_editor
from millsight.web.schemas import SINGLE_LINE_PATTERN

MAX_ID = 2**31 - 1
MAX_BIG_ID = 2**53


# These are coroutines so that FastAPI does not send each to a thread.
async def _get_station(request: Request) -> Station:
    return request.app.state.station


async def get_username(request: Request) -> str:
    """Return the name to record for `request`."""
    return request.app.state.station.authenticator.get_acting_user(request.state.identity).name


async def _get_editor_name(request: Request) -> str:
    return require_editor(request.state.identity).name


async def _get_page_request(
    after: Annotated[int | None, Query(ge=1, le=MAX_BIG_ID)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> PageRequest:
    return PageRequest(limit + 1, after)  # The extra row shows whether there is a next page.


StationDep = Annotated[Station, Depends(_get_station)]
UsernameDep = Annotated[str, Depends(get_username)]
EditorNameDep = Annotated[str, Depends(_get_editor_name)]
"""For operations that change a grade or a line's model: they need authentication on any host."""
PageDep = Annotated[PageRequest, Depends(_get_page_request)]
IdPath = Annotated[int, Path(ge=1, le=MAX_ID)]
BigIdPath = Annotated[int, Path(ge=1, le=MAX_BIG_ID)]
CoilIdQuery = Annotated[int | None, Query(ge=1, le=MAX_ID)]
TextQuery = Annotated[str | None, Query(max_length=200, pattern=SINGLE_LINE_PATTERN)]


def build_page(page: PageRequest, rows: Sequence[JsonRow]) -> JsonRow:
    """Return the response for the `rows` that a query gave for `page`, a `PageDep`."""
    items = rows[: page.limit - 1]
    return {"items": items, "next": items[-1]["id"] if len(rows) == page.limit else None}


def get_first_or_404(rows: Sequence[JsonRow], description: str) -> JsonRow:
    """Return the first of `rows`, or raise `NotFoundError` with `description`."""
    if not rows:
        raise NotFoundError(f"there is no {description}")
    return rows[0]


def describe_file_response(media_type: str) -> dict[str, Any]:
    """Return the route options that document a response of `media_type`."""
    return {"response_class": StreamingResponse, "responses": {200: {"content": {media_type: {}}}}}


def create_download(
    file_name: str, media_type: str, write_file: Callable[[FilePath], object]
) -> FileResponse:
    """Return what `write_file` writes to a path, as an attachment `file_name` of `media_type`.

    It is written in full first, so that a failure gives an error and not a truncated file.
    """
    with ExitStack() as cleanup:
        path = FilePath(cleanup.enter_context(tempfile.TemporaryDirectory()), "download")
        write_file(path)
        delete_file = BackgroundTask(cleanup.pop_all().close)
    return FileResponse(path, media_type=media_type, filename=file_name, background=delete_file)


def create_csv_download(
    station: Station,
    file_name: str,
    columns: Sequence[str],
    generate_rows: Callable[[StoreConnection], Iterable[Iterable[Any]]],
) -> FileResponse:
    """Return the CSV `file_name`: `columns`, and what `generate_rows` reads from `station`."""

    def write_csv(path: FilePath) -> None:
        with (
            path.open("w", encoding="utf-8", newline="") as file,
            station.store.read() as connection,
        ):
            create_csv_writer(file, columns).writerows(generate_rows(connection))

    return create_download(file_name, "text/csv", write_csv)
