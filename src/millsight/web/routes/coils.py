"""Coils, their defects, grades and history, and trends."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Query, Response
from fastapi import Path as PathParameter
from fastapi.responses import JSONResponse
from pydantic import AfterValidator

from millsight.core.coil_metadata import SIZE_KEYS, TEXT_KEYS
from millsight.core.coils import get_units
from millsight.core.grading_rules import Grade
from millsight.report.coil_files import MAX_EMBEDDED_BYTES, write_coil_csv, write_coil_page
from millsight.report.results import escape_spreadsheet_formula
from millsight.station.coil_service import (
    build_map_record,
    override_coil_grade,
)
from millsight.station.regrade_service import CoilRegrading, regrade_coil_range
from millsight.store import queries
from millsight.store.coil_history import list_coil_events, load_coil_status
from millsight.store.coils import iterate_coil_crops
from millsight.store.database import StoreConnection
from millsight.store.effective_coils import load_effective_coil
from millsight.store.filters import NO_ROWS, PageRequest
from millsight.store.queries import CoilFilter
from millsight.store.request_errors import NotFoundError
from millsight.web.routes.common import (
    BigIdPath,
    CoilIdQuery,
    EditorNameDep,
    IdPath,
    PageDep,
    StationDep,
    TextQuery,
    build_page,
    create_csv_download,
    create_download,
    describe_file_response,
    get_first_or_404,
)
from millsight.web.schemas import (
    CoilHistory,
    CoilMap,
    CoilSummary,
    Day,
    Defect,
    NewOverride,
    NewRegrading,
    Override,
    Page,
)

router = APIRouter(tags=["coils"])
_CSV_COLUMNS = (
    "name line started ended length width coverage defects grade by_rules override".split()
)
_CSV_METADATA_KEYS = (*TEXT_KEYS, *SIZE_KEYS)


def _default_to_utc(time: datetime) -> datetime:
    if not 1900 <= time.year <= 9000:
        raise ValueError(f"the year must lie between 1900 and 9000, not {time.year}")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


TimeQuery = Annotated[datetime, AfterValidator(_default_to_utc)] | None
PositionQuery = Annotated[float, Query(ge=-1e15, le=1e15)]
DefectNumberQuery = Annotated[int | None, Query(ge=-(2**31), lt=2**31)]


async def _get_coil_filter(
    text: TextQuery = None,
    grade: Grade | None = None,
    label: TextQuery = None,
    line: TextQuery = None,
    since: TimeQuery = None,
    until: TimeQuery = None,
    product: TextQuery = None,
    customer: TextQuery = None,
    order: TextQuery = None,
    heat: TextQuery = None,
) -> CoilFilter:
    return CoilFilter(
        text,
        grade,
        label,
        line,
        since,
        until,
        product=product,
        customer=customer,
        order=order,
        heat=heat,
    )


CoilFilterDep = Annotated[CoilFilter, Depends(_get_coil_filter)]


@router.get("/coils", response_model=Page[CoilSummary])
def get_coils(station: StationDep, page: PageDep, coil_filter: CoilFilterDep) -> Any:
    """`text` is part of a name or of a metadata value, and `label` a class that the coil has.

    Times without a zone are UTC.
    """
    with station.store.read() as connection:
        return build_page(page, queries.search_coils(connection, page, coil_filter))


@router.get("/coils.csv", **describe_file_response("text/csv"))
def export_coils(station: StationDep, coil_filter: CoilFilterDep) -> Response:
    """A row for each matching coil."""
    return create_csv_download(
        station,
        "coils.csv",
        [*_CSV_COLUMNS, "length_unit", "width_unit", *_CSV_METADATA_KEYS],
        lambda connection: _generate_csv_rows(connection, coil_filter),
    )


@router.get("/products")
def get_products(station: StationDep) -> list[str]:
    """The products that coils have had, up to 1,000."""
    with station.store.read() as connection:
        return queries.list_products(connection)


@router.get("/trends", response_model=list[Day])
def get_trends(
    station: StationDep,
    coil_filter: CoilFilterDep,
    utc_offset: Annotated[int, Query(ge=-1440, le=1440, description="Minutes east.")] = 0,
) -> Any:
    """For each day, the grades of the coils that began on it, and their defects by class."""
    with station.store.read() as connection:
        return queries.compute_trends(connection, utc_offset, coil_filter)


@router.get("/coils/{id}", response_model=CoilMap)
def get_coil(
    station: StationDep,
    id: IdPath,
    start: PositionQuery = -1e15,
    end: PositionQuery = 1e15,
    include: DefectNumberQuery = None,
) -> Response:
    """`coil.json` for the map: at most about 3,000 defects, from between `start` and `end`.

    Subsampling keeps the defect whose `id` is `include`.
    """
    with station.store.read() as connection:
        return JSONResponse(build_map_record(connection, id, (start, end), include))


@router.get("/coils/{id}/history", response_model=CoilHistory)
def get_coil_history(station: StationDep, id: IdPath) -> Any:
    """The coil's changes of grade, overrides and latest 500 reviews, newest first."""
    with station.store.read() as connection:
        version = load_coil_status(connection, id).version
        return {"version": version, "items": list_coil_events(connection, id)}


@router.get("/coils/{id}/reasons/{index}/defects")
def get_reason_defects(
    station: StationDep, id: IdPath, index: Annotated[int, PathParameter(ge=0)]
) -> list[int]:
    """The `id` in `coil.json` of every defect of the coil's reason at `index`, from 0."""
    with station.store.read() as connection:
        grading = load_effective_coil(connection, id, NO_ROWS).coil.grading
    if not grading or index >= len(grading.reasons):
        raise NotFoundError(f"coil {id} has no reason at index {index}")
    return grading.reasons[index].defects


@router.get("/coils/{id}/coil.json", **describe_file_response("application/json"))
def export_coil(station: StationDep, id: IdPath) -> Response:
    """Every defect, as reviewed."""
    with station.store.read() as connection:
        effective = load_effective_coil(connection, id)
    text = json.dumps(effective.to_dict())
    return create_download(
        f"{effective.coil.name}.json", "application/json", lambda path: path.write_text(text)
    )


@router.get("/coils/{id}/defects.csv", **describe_file_response("text/csv"))
def export_defects(station: StationDep, id: IdPath) -> Response:
    """A row for each defect, as reviewed."""
    with station.store.read() as connection:
        coil = load_effective_coil(connection, id).coil

    def write_csv(path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_coil_csv(coil, file)

    return create_download(f"{coil.name}.csv", "text/csv", write_csv)


@router.get("/coils/{id}/report.html", **describe_file_response("text/html"))
def export_report(station: StationDep, id: IdPath) -> Response:
    """The offline coil report."""
    with station.store.read() as connection:
        coil = load_effective_coil(connection, id).coil
        crops = iterate_coil_crops(connection, id, MAX_EMBEDDED_BYTES)
        return create_download(
            f"{coil.name}.html", "text/html", lambda path: write_coil_page(path, coil, crops)
        )


@router.post("/coils/{id}/overrides", name="override", response_model=Override)
def override_grade(
    station: StationDep, username: EditorNameDep, id: IdPath, body: NewOverride
) -> Any:
    """Set the grade in place of the rules'. Who, when and why are kept, and the plant is told."""
    return override_coil_grade(
        station.store, id, body.grade, username=username, reason=body.why, based_on=body.based_on
    )


@router.post("/regradings")
def regrade_coils(
    station: StationDep, username: EditorNameDep, coil_filter: CoilFilterDep, body: NewRegrading
) -> list[CoilRegrading]:
    """Grade the matching coils again, up to 1,000. `since` or `until` is required."""
    return regrade_coil_range(
        station.store, coil_filter, body.rules, save=body.save, username=username
    )


@router.get("/defects", response_model=Page[Defect])
def get_defects(
    station: StationDep,
    page: PageDep,
    coil: CoilIdQuery = None,
    number: DefectNumberQuery = None,
    label: TextQuery = None,
) -> Any:
    """As the model reported them. `number` is a defect's `id` in its coil's `coil.json`."""
    with station.store.read() as connection:
        rows = queries.list_defects(connection, page, coil_id=coil, number=number, label=label)
    return build_page(page, rows)


@router.get("/defects/{id}", response_model=Defect)
def get_defect(station: StationDep, id: BigIdPath) -> Any:
    """One defect, as the model reported it."""
    with station.store.read() as connection:
        rows = queries.list_defects(connection, PageRequest(1), id=id)
    return get_first_or_404(rows, f"defect {id}")


def _generate_csv_rows(connection: StoreConnection, coil_filter: CoilFilter) -> Iterator[list[Any]]:
    units = {metric: list(get_units(metric).values()) for metric in (False, True)}
    for row in queries.iterate_coil_table(connection, coil_filter):
        name, line, *values, rules_grade, override, metric, metadata_json = row
        metadata = orjson.loads(metadata_json) if metadata_json else {}
        yield [
            escape_spreadsheet_formula(name),
            escape_spreadsheet_formula(line),
            *values,
            override or rules_grade,
            rules_grade,
            override,
            *units[metric],
            *[
                escape_spreadsheet_formula(value) if isinstance(value, str) else value
                for value in map(metadata.get, _CSV_METADATA_KEYS)
            ],
        ]
