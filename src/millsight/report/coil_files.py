"""`coil.json`, `defects.csv` and `report.html` for one coil."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TextIO

from millsight.core.boxes import Box
from millsight.core.coil_metadata import format_metadata
from millsight.core.coils import Coil, format_length, get_units, round_inward
from millsight.report.rendering import render_page
from millsight.report.results import create_csv_writer, escape_spreadsheet_formula

COIL_FILES = ("coil.json", "defects.csv", "report.html")
MAX_EMBEDDED_BYTES = 20_000_000
"""Of crops in one report, so that it can still be mailed."""
DefectCrops = Iterable[tuple[int, Box, bytes]]
# The report is sent to customers, so it embeds only the fields that its scripts display.
_EMBEDDED_FIELDS = ("units", "length", "width", "faces", "cut")
_EMBEDDED_ITEM_FIELDS = {
    "defects": ("id", "label", "score", "box", "harmless", "face", "along", "across"),
    "uninspected": ("face", "along", "across", "reason"),
    "periodic": ("face", "along", "across"),
    "reasons": ("grade", "text", "defects"),
}


def describe_coil(coil: Coil) -> str:
    """Return one line with the grade, length, coverage and defect count of `coil`."""
    length = format_length(coil.length, coil.metric)
    return (
        f"Coil {coil.name}: {coil.grade}. {length}, {coil.coverage:.2%} inspected, "
        f"defects: {len(coil.defects):,}."
    )


def write_coil_files(get_path: Callable[[str], Path], coil: Coil, crops: DefectCrops) -> None:
    """Write `coil` to `COIL_FILES`, at the paths that `get_path` gives for those names.

    `crops` holds the id, region and JPEG of each defect to show in the report.
    """
    json_path, csv_path, page_path = map(get_path, COIL_FILES)
    record = coil.to_dict()
    json_path.write_text(json.dumps(record, ensure_ascii=False) + "\n", "utf-8")
    with csv_path.open("w", encoding="utf-8", newline="") as file:
        write_coil_csv(coil, file)
    _render_coil_page(page_path, coil, record, crops)


def write_coil_csv(coil: Coil, file: TextIO) -> None:
    """Write one row for each defect of `coil` to `file`."""
    header = ["coil", "grade", "defect", "label", "score", "face"]
    for axis, unit in get_units(coil.metric).items():
        header += [f"{axis}_from_{unit}", f"{axis}_to_{unit}"]
    header += ["x0", "y0", "x1", "y1", "harmless", "camera", "model"]
    coil_name = escape_spreadsheet_formula(coil.name)
    create_csv_writer(file, header).writerows(
        (
            coil_name,
            coil.grade,
            defect.id,
            escape_spreadsheet_formula(defect.label),
            defect.score,
            defect.face,
            *defect.along,
            *defect.across,
            *defect.box,
            str(defect.harmless).lower(),
            escape_spreadsheet_formula(defect.camera),
            defect.model,
        )
        for defect in coil.defects
    )


def write_coil_page(path: Path, coil: Coil, crops: DefectCrops) -> None:
    """Write the report of `coil`, with its defects' `crops` embedded, to the HTML file `path`."""
    _render_coil_page(path, coil, coil.to_dict(), crops)


def _render_coil_page(path: Path, coil: Coil, record: dict[str, Any], crops: DefectCrops) -> None:
    cut = record["cut"]
    defect_ids = {defect.id for defect in coil.defects}
    render_page(
        "coil",
        path,
        coil=record,
        metadata=format_metadata(coil.metadata),
        embedded_coil=_select_embedded_fields(record),
        cut=cut and round_inward((cut["from"], cut["to"]), 2 if coil.metric else 0),
        counts=Counter(defect.label for defect in coil.defects).most_common(),
        # A generator, so that megabytes of crops are never copied as one string.
        crops=(
            (defect_id, box, base64.b64encode(jpeg).decode())
            for defect_id, box, jpeg in crops
            if defect_id in defect_ids
        ),
    )


def _select_embedded_fields(record: dict[str, Any]) -> dict[str, Any]:
    embedded = {name: record[name] for name in _EMBEDDED_FIELDS}
    for name, fields in _EMBEDDED_ITEM_FIELDS.items():
        embedded[name] = [{field: item[field] for field in fields} for item in record[name]]
    return embedded
