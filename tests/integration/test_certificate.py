import re
from pathlib import Path

import pypdfium2
import pytest
import reportlab
import sqlalchemy as sa
from support.documents import override_coil, read_pdf_pages, store_coil
from support.grading import make_defect

import millsight
from millsight.core.coils import UninspectedSpan
from millsight.core.errors import ConfigError, OutputError
from millsight.core.grading_rules import GradingRule
from millsight.store.coils import correct_defect
from millsight.store.database import Store
from millsight.store.schema import line as tables
from millsight.store.schema.station import reviews
from millsight.streaming.regrade import regrade_stored_coil

PIT = make_defect(12.345, 0.0205, across=321)
GAP = UninspectedSpan("top", "camera", (100, 150), None, "too dark")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("certificates")) as database:
        yield database


@pytest.fixture
def issue(store, tmp_path):
    def issue_certificate(name, **options):
        result = millsight.certificate(name, tmp_path, store=store.location, **options)
        return result, " ".join(read_pdf_pages(result.path))

    return issue_certificate


def test_certificate_released_coil_states_order_limits_and_defects(store, issue):
    rule = {"name": "Few pits", "classes": ["pit"], "more_than": 2, "per_m": 100}
    rules = {"name": "Exposed", "trim_head_m": 8, "rule": [rule]}
    store_coil(store, "4711", [PIT], rules, metadata={"order": "PO-42", "thickness_mm": 0.8})
    result, text = issue("4711", issuer="Example Works", timezone="Europe/Berlin")
    assert (result.status, result.path.name) == ("conforming", "certificate-4711.pdf")
    for expected in (
        "Example Works",
        "Order PO-42",
        "Inspected 2027-01-07 10:00 UTC+01:00",
        "100 % of both faces",
        "Few pits At most 2 in any 100 m: pit. met",
        "8.000 m at the head",
        "pit: 1 defect",
        "1 pit top 12.345 321.0 20.5 4.0",
        "Page 1 of ",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("arguments", "override", "status"),
    [
        ({"defects": [PIT]}, None, "held"),
        ({}, "hold", "held"),
        ({}, "reject", "rejected"),
        ({"defects": [PIT]}, "release", "concession"),
        ({"state": "interrupted"}, "release", "incomplete"),
        ({"state": "running"}, None, "incomplete"),
        ({"details": {"notice": "simulated"}}, None, "simulated"),
    ],
)
def test_certificate_other_coil_is_never_called_conforming(
    store, issue, arguments, override, status
):
    coil_id = store_coil(store, "other", **arguments)
    if override:
        override_coil(store, coil_id, override)
    result, text = issue("other")
    assert result.status == status
    assert "conform" not in text.lower()
    assert ("Surface inspection certificate" in text) == (status == "concession")


@pytest.mark.parametrize(("start", "status"), [(0, "partly_inspected"), (100, "incomplete")])
def test_certificate_tolerated_uninspected_strip_is_excluded(store, issue, start, status):
    rules = {"uninspected": "release", "trim_head_m": start}
    store_coil(store, "gap", rules=rules, uninspected=[GAP], length=150)
    result, text = issue("gap")
    assert result.status == status
    assert "top 100.000 150.000 all too dark" in text


def test_certificate_review_that_awaits_grading_is_not_conforming(store, issue):
    coil_id = store_coil(store, "pending", [make_defect(1, harmless=True)])
    with store.write() as connection:
        defect_id = connection.scalar(sa.select(tables.defects.c.id).filter_by(coil_id=coil_id))
        correct_defect(connection, defect_id, {"label": "crack", "harmless": False})
        review = {"time": tables.get_utc_now(), "who": "inspector", "defect_id": defect_id}
        review |= {"latest": True, "grade_due": True, "width": 1, "height": 1, "note": ""}
        connection.execute(reviews.insert(), review)
    assert issue("pending")[0].status == "ungraded"


def test_certificate_holds_no_dismissed_defect_or_internal_value(store, issue):
    details = {"source": "secret-share", "receivers": ["secret-broker"]}
    coil_id = store_coil(store, "reviewed", [make_defect(5, label="secret-class")], details=details)
    with store.write() as connection:
        defect_id = connection.scalar(sa.select(tables.defects.c.id).filter_by(coil_id=coil_id))
        correct_defect(connection, defect_id, {"dismissed": True})
        regrade_stored_coil(connection, coil_id)
    result, text = issue("reviewed", timezone="UTC")
    assert result.status == "conforming"
    assert "secret" not in text
    with pypdfium2.PdfDocument(result.path) as document:
        metadata = document.get_metadata_dict()
        assert document.count_attachments() == 0
    for key, value in metadata.items():
        if key.endswith("Date"):
            value = re.sub(r"D:(....)(..)(..)(..)(..)00Z", r"\1-\2-\3 \4:\5", value)
        assert value in text


def test_certificate_every_rule_condition_is_printed(store, issue):
    numbers = [name for name in GradingRule.model_fields if name.startswith(("min_", "per_"))]
    values = {name: (index + 11) / 100 for index, name in enumerate(numbers)}
    conditions = {"classes": ["pit"], "face": "bottom", "zone": "edge", "periodic": True}
    assert {"name", "grade", "more_than", *numbers, *conditions} == set(GradingRule.model_fields)
    rules = [{"name": "all", **conditions}]
    rules += [{"name": name, "more_than": 1, name: value} for name, value in values.items()]
    store_coil(store, "rules", rules={"rule": rules})
    text = issue("rules")[1]
    assert "pit; on the bottom face; within 50 mm of an edge; repeating" in text
    assert all(f" {value}" in text for value in values.values())


def test_certificate_long_list_has_every_defect_once_and_numbered_pages(store, issue):
    store_coil(store, "long", [make_defect(index * 1.01**index) for index in range(200)])
    result, text = issue("long")
    assert re.findall(r"(\d+) pit top", text) == [str(number) for number in range(1, 201)]
    page_count = result.page_count
    assert page_count > 3
    for number, page in enumerate(read_pdf_pages(result.path), 1):
        assert f"Page {number} of {page_count}" in page
        assert "On hold" in page


@pytest.mark.parametrize(
    ("name", "expected", "warning_count"),
    [
        ("Северсталь Łódź İşçi Việt", "Северсталь Łódź İşçi Việt", 0),
        ("<b>a</b> &amp; ../\\", "<b>a</b> &amp; ../\\", 0),
        ("宝山钢铁", "宝山钢铁", 1),
        ("포스코", "포스코", 1),
        ("ش\x07😀", "[U+0634][U+0007][U+1F600]", 1),
    ],
)
def test_certificate_names_are_printed_literally(store, issue, name, expected, warning_count):
    store_coil(store, name, [make_defect(1, label=name)], metadata={"customer": name})
    result, text = issue(name)
    assert f"Customer {expected}" in text
    assert f"1 {expected} top" in text
    assert len(result.warnings) == warning_count


def test_certificate_invalid_font_raises(store, issue):
    store_coil(store, "font")
    with pytest.raises(ConfigError, match="not a TrueType font"):
        issue("font", font=Path(reportlab.__file__))


def test_certificate_foreign_file_is_not_replaced(store, issue, tmp_path):
    store_coil(store, "kept")
    (path := tmp_path / "certificate-kept.pdf").write_text("signed copy")
    with pytest.raises(OutputError, match="was not written by this command"):
        issue("kept")
    assert path.read_text() == "signed copy"


def test_certificate_second_coil_keeps_the_first_file(store, issue):
    store_coil(store, "a/b")
    store_coil(store, "a:b")
    first, second = issue("a/b")[0].path, issue("a:b")[0].path
    assert first != second
    assert first.exists()
