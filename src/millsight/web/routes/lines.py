"""The lines' state, latest strip and alarms."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from millsight.station.coil_announcements import announce_coil
from millsight.store import queries
from millsight.store.alarms import save_acknowledgement
from millsight.store.database import StoreConnection
from millsight.store.filters import JsonRow, PageRequest
from millsight.store.queries import CoilFilter, LineSummary
from millsight.store.request_errors import NotFoundError
from millsight.web.routes.common import (
    EditorNameDep,
    IdPath,
    PageDep,
    StationDep,
    TextQuery,
    build_page,
    describe_file_response,
)
from millsight.web.schemas import SINGLE_LINE_PATTERN, Alarm, AnnouncedCoil, Line, Page

router = APIRouter(tags=["coils", "lines"])
_LATEST_DEFECT_COUNT = 8
_MAX_ALARM_COUNT = 20
# The body is read as it was sent, since one that is invalid still marks a coil's boundary.
_COIL_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"type": "object", "required": ["id"]}},
        "text/plain": {"schema": {"type": "string"}},
    },
}


@router.get("/lines", response_model=list[Line])
def get_lines(station: StationDep) -> Any:
    """Each line's state, coil, latest defects and active alarms."""
    with station.store.read() as connection:
        return [_describe_line(connection, line) for line in queries.list_line_states(connection)]


@router.get("/lines/view", **describe_file_response("image/jpeg"))
def view_line(station: StationDep, line: TextQuery = None) -> Response:
    """The latest strip."""
    with station.store.read() as connection:
        content = queries.read_line_image(connection, line)
    if content is None:
        raise NotFoundError(f"there is no line {line!r}, or it has shown no strip")
    return Response(content, media_type="image/jpeg")


@router.post(
    "/lines/{line}/coil", response_model=AnnouncedCoil, openapi_extra={"requestBody": _COIL_BODY}
)
async def post_coil(
    station: StationDep,
    _username: EditorNameDep,
    line: Annotated[str, Path(max_length=100, pattern=SINGLE_LINE_PATTERN)],
    request: Request,
) -> Any:
    """Send the next coil's id, or its metadata as JSON, to a line that has `coils.id_http`.

    Invalid metadata gives 422, but the coil still begins, and is held.
    """
    received_at, payload = time.monotonic(), await request.body()
    return await run_in_threadpool(announce_coil, station.store, line, payload, received_at)


@router.get("/alarms", response_model=Page[Alarm])
def get_alarms(
    station: StationDep, page: PageDep, line: TextQuery = None, active: bool = False
) -> Any:
    """Active and cleared alarms, or with `active` only the former."""
    with station.store.read() as connection:
        return build_page(page, queries.list_alarms(connection, page, line, active))


@router.post("/alarms/{id}/acknowledgement", response_model=Alarm)
def acknowledge_alarm(station: StationDep, username: EditorNameDep, id: IdPath) -> Any:
    """Record who has seen the alarm, and tell the plant. It stays active while its cause lasts."""
    with station.store.write() as connection:
        return save_acknowledgement(connection, id, username)


def _describe_line(connection: StoreConnection, line: LineSummary) -> JsonRow:
    def find_latest_coil(coil_filter: CoilFilter) -> JsonRow | None:
        return next(iter(queries.search_coils(connection, PageRequest(1), coil_filter)), None)

    coil, defects = None, []
    if line.coil_id:
        coil = find_latest_coil(CoilFilter(id=line.coil_id))
        defects = queries.list_latest_defects(connection, line.coil_id, _LATEST_DEFECT_COUNT)
    alarm_page = PageRequest(_MAX_ALARM_COUNT)
    return vars(line) | {
        "state": "silent" if line.is_silent else line.state.value,
        "coil": coil,
        "defects": defects,
        "last_graded": find_latest_coil(CoilFilter(line=line.name, only_graded=True)),
        "alarms": queries.list_alarms(connection, alarm_page, line.name, only_active=True),
    }
