"""Searching and counting discrete parts, and the state of the cells that inspect them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response
from pydantic import BaseModel, Field

from millsight.core.part_records import PartCode
from millsight.report.results import escape_spreadsheet_formula
from millsight.store.database import StoreConnection
from millsight.store.filters import PageRequest
from millsight.store.part_cells import CellStateName, list_cells
from millsight.store.parts import PartFilter, count_parts, search_parts
from millsight.web.routes.coils import TimeQuery
from millsight.web.routes.common import (
    BigIdPath,
    PageDep,
    StationDep,
    TextQuery,
    build_page,
    create_csv_download,
    describe_file_response,
    get_first_or_404,
)
from millsight.web.schemas import Page

router = APIRouter(tags=["parts"])
_CSV_COLUMNS = "part time cell sequence verdict code label reason latency_ms".split()
_CSV_PAGE_SIZE = 2000

PartVerdict = Literal["pass", "reject"]


class PartView(BaseModel):
    name: str
    code: PartCode
    reason: str | None
    model: str | None
    score: float | None
    label: str | None
    defects: list[dict[str, Any]] = Field(description="In the whole frame's pixels.")
    picture: int | None = Field(description="Its id under `/pictures`, if the image is stored.")


class Part(BaseModel):
    id: int
    key: str = Field(description="The `id` of the result message.")
    cell: str
    part: str
    sequence: int | None
    time: datetime
    protocol: str
    verdict: PartVerdict
    code: PartCode
    reason: str | None
    label: str | None
    latency_ms: float | None = Field(description="Null until the answer is recorded as sent.")
    views: list[PartView]


class PartCounts(BaseModel):
    total: int
    passed: int
    rejected: int
    pass_fraction: float | None = Field(alias="yield", description="`passed` / `total`.")
    codes: dict[str, int] = Field(description="The rejects by code.")
    classes: dict[str, int] = Field(description="The rejects for a defect, by its class.")


class PartCellState(BaseModel):
    name: str
    state: CellStateName
    problems: list[str]
    updated: datetime


async def _get_part_filter(
    part: TextQuery = None,
    text: TextQuery = None,
    cell: TextQuery = None,
    verdict: PartVerdict | None = None,
    code: PartCode | None = None,
    label: TextQuery = None,
    since: TimeQuery = None,
    until: TimeQuery = None,
) -> PartFilter:
    return PartFilter(None, part, text, cell, verdict, code, label, since, until)


PartFilterDep = Annotated[PartFilter, Depends(_get_part_filter)]


@router.get("/parts", response_model=Page[Part])
def get_parts(station: StationDep, page: PageDep, part_filter: PartFilterDep) -> Any:
    """`part` is a whole part id, and `text` a substring of one."""
    with station.store.read() as connection:
        return build_page(page, search_parts(connection, page, part_filter))


@router.get("/parts.csv", **describe_file_response("text/csv"))
def export_parts(station: StationDep, part_filter: PartFilterDep) -> Response:
    """A row for each matching part."""
    return create_csv_download(
        station,
        "parts.csv",
        _CSV_COLUMNS,
        lambda connection: _generate_csv_rows(connection, part_filter),
    )


@router.get("/parts/{id}", response_model=Part)
def get_part(station: StationDep, id: BigIdPath) -> Any:
    """One inspection of a part, as it was answered."""
    with station.store.read() as connection:
        rows = search_parts(connection, PageRequest(1), PartFilter(id=id))
    return get_first_or_404(rows, f"part {id}")


@router.get("/part-counts", response_model=PartCounts)
def get_part_counts(station: StationDep, part_filter: PartFilterDep) -> Any:
    """The totals and the yield of the matching parts."""
    with station.store.read() as connection:
        return count_parts(connection, part_filter)


@router.get("/part-cells", response_model=list[PartCellState])
def get_part_cells(station: StationDep) -> Any:
    """Each cell that has run on the store. One that is `silent` was killed, or lost the store."""
    with station.store.read() as connection:
        return [vars(cell) for cell in list_cells(connection)]


def _generate_csv_rows(connection: StoreConnection, part_filter: PartFilter) -> Iterator[list[Any]]:
    page = PageRequest(_CSV_PAGE_SIZE)
    while rows := search_parts(connection, page, part_filter):
        for row in rows:
            row["time"] = row["time"].isoformat()
            yield [
                escape_spreadsheet_formula(value) if isinstance(value, str) else value
                for value in map(row.get, _CSV_COLUMNS)
            ]
        page = PageRequest(_CSV_PAGE_SIZE, rows[-1]["id"])
