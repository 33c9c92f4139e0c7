"""The result of an acceptance test as tables, a printable protocol and files."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from millsight.core.coils import format_length
from millsight.core.output import OutputDirectory
from millsight.evaluation.acceptance.evidence import MM_PER_M, LocatedDefect
from millsight.evaluation.acceptance.measurement import Measurement
from millsight.report.formatting import TextTable
from millsight.report.rendering import render_page
from millsight.report.results import DEFECTS_FILE, create_csv_writer, escape_spreadsheet_formula

PROTOCOL_PAGE = "protocol.html"
RESULT_FILE = "acceptance.json"
ACCEPTANCE_FILES = (PROTOCOL_PAGE, RESULT_FILE, DEFECTS_FILE)
HEADLINES = {
    "pass": "Accepted: every limit is met.",
    "fail": "Not accepted: a limit is not met.",
    "inconclusive": "Not accepted: the evidence is not sufficient.",
}
_METRIC_TITLES = {
    "detection": "detected",
    "classification": "right class, of those detected",
    "false_alarms_per_km": "false alarms per km",
    "false_alarms_per_m2": "false alarms per m²",
    "false_alarm_rate": "clean frames with a false alarm",
    "uninspected": "length not inspected",
    "excluded_frames": "frames excluded",
    "unfinished_coils": "coils seen only in part",
}
_PROPORTIONS = ("detection", "classification", "false_alarm_rate", "uninspected")
_EXPOSURE_UNITS = {"false_alarms_per_km": "km", "false_alarms_per_m2": "m²"}
_CSV_COLUMNS = ("outcome", "source", "class", "reported_class", "face", "along", "across", "size")

Result = Mapping[str, Any]


def _format_number(value: float, digit_count: int = 3) -> str:
    if abs(value) >= 10**digit_count:
        return f"{value:,.0f}"
    return np.format_float_positional(value, digit_count, fractional=False, trim="-")


def _format_value(metric: str, value: float, digit_count: int = 3) -> str:
    if metric in _PROPORTIONS:
        return f"{_format_number(round(100 * value, 8), digit_count)} %"
    return _format_number(float(value), digit_count)


def _format_estimate(metric: str, estimate: Result) -> str:
    if estimate["value"] is None:
        return "-"
    text = _format_value(metric, estimate["value"])
    if not estimate["interval"]:
        return text
    low, high = (_format_value(metric, bound).removesuffix(" %") for bound in estimate["interval"])
    return f"{text} ({low} to {high})"


def _format_evidence(metric: str, estimate: Result) -> str:
    if not estimate["total"]:
        return ""
    if unit := _EXPOSURE_UNITS.get(metric):
        return f"{estimate['count']:,} in {_format_number(estimate['total'])} {unit}"
    return f"{estimate['count']:,} of {estimate['total']:,}"


def name_criterion(criterion: Result) -> str:
    """Return the metric and the scope of `criterion`."""
    return ": ".join(filter(None, [_METRIC_TITLES[criterion["metric"]], criterion["scope"]]))


def build_criteria_table(result: Result) -> TextTable:
    """Return a row for each limit of `result`."""
    rows = [
        [
            name_criterion(criterion),
            ("at least " if criterion["bound"] == "min" else "at most ")
            + _format_value(criterion["metric"], criterion["limit"], 6),
            _format_estimate(criterion["metric"], criterion),
            _format_evidence(criterion["metric"], criterion),
            criterion["result"],
        ]
        for criterion in result["criteria"]
    ]
    return TextTable(("criterion", "limit", "measured (95 % interval)", "evidence", "result"), rows)


def build_class_tables(result: Result) -> dict[str, TextTable]:
    """Return the detection and the false alarms of `result` by class, by title."""
    groups = [*result["by_class"].items(), ("all classes", result)]
    detection_rows = [
        [
            name,
            _format_evidence("detection", metrics["detection"]) or "-",
            *(_format_estimate(key, metrics[key]) for key in ("detection", "classification")),
        ]
        for name, metrics in groups
    ]
    alarm_rows = [
        [
            name,
            f"{metrics['false_alarms_per_km']['count']:,}",
            *(_format_estimate(key, metrics[key]) for key in _EXPOSURE_UNITS),
        ]
        for name, metrics in groups
    ]
    detection_header = "class", "detected", "rate", _METRIC_TITLES["classification"]
    return {
        "Detection by class": TextTable(detection_header, detection_rows),
        "False alarms": TextTable(("reported class", "count", "per km", "per m²"), alarm_rows),
    }


def _build_size_tables(result: Result) -> dict[str, TextTable]:
    bins = result["by_size"]
    size_rows = [
        [
            entry["size"],
            _format_evidence("detection", entry["detection"]),
            _format_estimate("detection", entry["detection"]),
        ]
        for entry in bins
    ]
    class_rows = [
        [
            name,
            *(_format_evidence("detection", entry["detection_by_class"][name]) for entry in bins),
        ]
        for name, metrics in result["by_class"].items()
        if bins and metrics["detection"]["total"]
    ]
    class_header = "class", *(entry["size"] for entry in bins)
    return {
        "Detection by size": TextTable(("longer side", "detected", "rate"), size_rows),
        "Detection by class and size": TextTable(class_header, class_rows),
    }


def _build_confusion_table(result: Result) -> TextTable:
    labels, counts = result["confusion"]["labels"], result["confusion"]["counts"]
    rows = [
        [name, *(f"{count:,}" if count else "" for count in row)]
        for name, row in zip([*labels, "(no defect)"], counts, strict=True)
    ]
    return TextTable(("reference class", *labels, "(missed)"), rows)


def list_remarks(result: Result) -> list[str]:
    """Return the sentences that qualify `result`."""
    remarks = [
        f"Criterion '{name_criterion(criterion)}': {criterion['reason']}."
        for criterion in result["criteria"]
        if criterion["reason"]
    ]
    for cause, paths in result["excluded_frames"].items():
        remarks.append(f"Frames excluded because {cause}: {len(paths):,}, such as {paths[0]}.")
    for reason, length in result["uninspected"].items():
        remarks.append(f"Not inspected: {format_length(length, result['metric'])} ({reason}).")
    rate = result["false_alarm_rate"]
    if rate["total"]:
        counts, text = (
            form("false_alarm_rate", rate) for form in (_format_evidence, _format_estimate)
        )
        remarks.append(f"Clean frames with a false alarm: {counts}, or {text}.")
    return remarks + result["notes"]


def stage_acceptance_files(
    output: OutputDirectory, result: Result, measurement: Measurement
) -> None:
    """Write `ACCEPTANCE_FILES` for `result` and its `measurement`, staged in `output`."""
    output.get_staging_path(RESULT_FILE).write_text(json.dumps(result, indent=1) + "\n", "utf-8")
    _write_defects(output.get_staging_path(DEFECTS_FILE), measurement, result["metric"])
    tables = build_class_tables(result)
    render_page(
        "acceptance",
        output.get_staging_path(PROTOCOL_PAGE),
        result=result,
        headline=HEADLINES[result["result"]],
        length=format_length(result["length"], result["metric"]),
        criteria=build_criteria_table(result),
        remarks=list_remarks(result),
        confusion=_build_confusion_table(result),
        tables={
            "Detection by class": tables["Detection by class"],
            **_build_size_tables(result),
            "False alarms": tables["False alarms"],
        },
    )


def _write_defects(path: Path, measurement: Measurement, is_metric: bool) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = create_csv_writer(file, _CSV_COLUMNS)
        for outcome, defect, label, reported_label in _list_outcomes(measurement):
            texts = map(escape_spreadsheet_formula, (defect.source, label, reported_label))
            along = round(defect.box[1] / (MM_PER_M if is_metric else 1), 4)
            across = round((defect.box[0] + defect.box[2]) / 2, 1)
            writer.writerow([outcome, *texts, defect.face, along, across, defect.size])


def _list_outcomes(measurement: Measurement) -> Iterator[tuple[str, LocatedDefect, str, str]]:
    for reference, report, is_uninspected in measurement.outcomes:
        if report:
            yield "detected", reference, reference.label, report.label
        else:
            yield "uninspected" if is_uninspected else "missed", reference, reference.label, ""
    for report in measurement.false_alarms:
        yield "false alarm", report, "", report.label
