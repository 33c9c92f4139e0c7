"""Stored coils for certificates and reports, and the text of a PDF."""

import uuid
from dataclasses import replace
from datetime import UTC, datetime

import pypdfium2

from millsight.core.grading_rules import GradingRules
from millsight.core.line_records import DefectRecord
from millsight.store import line_results
from millsight.store.coils import load_coil, save_rules
from millsight.store.overrides import override_grade
from millsight.store.schema import line as tables
from millsight.streaming.regrade import regrade_stored_coil

START_TIME = datetime(2027, 1, 7, 9, tzinfo=UTC)


def store_coil(store, name, defects=(), rules=None, uninspected=(), **columns):
    """Store and grade a coil with `make_defect`s. `columns` replace defaults. Returns its id."""
    row = {"name": name, "key": uuid.uuid4().hex, "line": "mill", "run": "r", "state": "finished"}
    row |= {"started": START_TIME, "metric": True, "length": 1000, "width": 1000, "coverage": 1}
    row |= {"defect_count": len(defects), "faces": ["top", "bottom"], "details": {}} | columns
    row["product"] = row.get("metadata", {}).get("product")
    with store.write() as connection:
        row["rules_id"] = save_rules(connection, GradingRules.model_validate(rules or {}))
        coil_id = connection.scalar(tables.coils.insert().returning(tables.coils.c.id), row)
        records = [
            DefectRecord(replace(defect, id=id), None, None) for id, defect in enumerate(defects, 1)
        ]
        if records:
            line_results._insert_defects(connection, coil_id, records)
        line_results.add_derived_spans(connection, coil_id, uninspected)
        regrade_stored_coil(connection, coil_id)
    return coil_id


def override_coil(store, coil_id, grade, reason="agreed with the customer"):
    with store.write() as connection:
        override_grade(connection, load_coil(connection, coil_id), grade, "inspector", reason)


def read_pdf_pages(source):
    """The text of each page, with single spaces."""
    with pypdfium2.PdfDocument(source) as document:
        return [" ".join(page.get_textpage().get_text_range().split()) for page in document]
