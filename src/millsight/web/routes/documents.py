"""Certificates, cut plans and shift reports."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from millsight.api.certificate import (
    build_file_name,
    get_font_path,
    load_certificate,
)
from millsight.api.cut_plan import MAX_LENGTH, plan_stored_coil
from millsight.api.shift_statistics import build_shift_report
from millsight.core.coil_pieces import PiecePlan
from millsight.core.shift_report import ShiftReport
from millsight.core.shifts import Interval, ShiftCalendar
from millsight.report.certificate.document import write_certificate
from millsight.report.piece_files import write_pieces_csv
from millsight.report.shift_page import render_shift_fragment, write_shift_page
from millsight.report.shift_workbook import write_shift_workbook
from millsight.store.snapshots import read_snapshot
from millsight.web.routes.common import (
    IdPath,
    StationDep,
    TextQuery,
    create_download,
    describe_file_response,
)

router = APIRouter(tags=["documents"])
_XLSX_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
LengthQuery = Annotated[float, Query(ge=0, le=MAX_LENGTH)]


def _load_cut_plan(
    station: StationDep, id: IdPath, min_length: LengthQuery = 0, margin: LengthQuery = 0
) -> PiecePlan:
    with read_snapshot(station.store) as connection:
        return plan_stored_coil(connection, id, min_length, margin)


def _load_shift_report(
    station: StationDep,
    since: TextQuery = None,
    until: TextQuery = None,
    shifts: TextQuery = None,
    timezone: TextQuery = None,
    interval: Interval | None = None,
    line: TextQuery = None,
    product: TextQuery = None,
    label: TextQuery = None,
) -> ShiftReport:
    calendar = ShiftCalendar(shifts, timezone)
    return build_shift_report(
        station.store, calendar, since, until, interval, line=line, product=product, label=label
    )


CutPlanDep = Annotated[PiecePlan, Depends(_load_cut_plan)]
ShiftReportDep = Annotated[ShiftReport, Depends(_load_shift_report)]


@router.get("/coils/{id}/certificate.pdf", **describe_file_response("application/pdf"))
def export_certificate(
    station: StationDep, id: IdPath, issuer: TextQuery = None, timezone: TextQuery = None
) -> Response:
    """The coil's certificate. The parameters are the options of `millsight certificate`."""
    with read_snapshot(station.store) as connection:
        content = load_certificate(connection, id, issuer, timezone)
    write_file = partial(write_certificate, content=content, font_path=get_font_path())
    return create_download(build_file_name(content), "application/pdf", write_file)


@router.get("/coils/{id}/cut-plan")
def get_cut_plan(plan: CutPlanDep) -> PiecePlan:
    """The pieces that meet the coil's rules. Lengths are in the coil's unit of `along`."""
    return plan


@router.get("/coils/{id}/cut-plan.csv", **describe_file_response("text/csv"))
def export_cut_plan(plan: CutPlanDep) -> Response:
    """A row for each piece."""
    write_file = partial(write_pieces_csv, plan=plan)
    return create_download(f"cut-plan-{plan.coil}.csv", "text/csv", write_file)


@router.get("/reports/shift")
def get_shift_report(report: ShiftReportDep) -> ShiftReport:
    """The parameters are the options of `millsight shift-report`."""
    return report


@router.get("/reports/shift.html", **describe_file_response("text/html"))
def export_shift_page(report: ShiftReportDep) -> Response:
    """The shift report as an offline page."""
    write_file = partial(write_shift_page, report=report)
    return create_download(f"shift-report-{report.since.date()}.html", "text/html", write_file)


@router.get("/reports/shift.xlsx", **describe_file_response(_XLSX_TYPE))
def export_shift_workbook(report: ShiftReportDep) -> Response:
    """The shift report as a workbook."""
    write_file = partial(write_shift_workbook, report=report)
    return create_download(f"shift-report-{report.since.date()}.xlsx", _XLSX_TYPE, write_file)


@router.get("/reports/shift-fragment", include_in_schema=False)
def get_shift_fragment(report: ShiftReportDep) -> dict[str, str]:
    """The offline page's content, for the station's own page."""
    return {"html": render_shift_fragment(report)}
