"""Parts in the station: the API, the review queue and the page."""

import pytest
from playwright.sync_api import expect
from support.browser import pytestmark  # noqa: F401
from support.parts import make_part_pixels, start_cell
from support.station import MARKUP, get_json, post_json, start_station

from millsight.store.parts import count_parts_before
from millsight.store.schema.line import get_utc_now


@pytest.fixture(scope="module")
def station(tmp_path_factory, starter):
    with start_station(tmp_path_factory.mktemp("station")) as client:
        with start_cell(client.store, starter, name="press") as cell:
            cell.inspect("A-1", make_part_pixels())
            cell.inspect("A-2", make_part_pixels())
            cell.inspect("100%")
            cell.inspect(MARKUP, make_part_pixels(has_hole=True))
        yield client


def test_part_counts_give_yield_and_causes(station):
    counts = get_json(station, "/part-counts", cell="press")
    assert (counts["total"], counts["passed"], counts["yield"]) == (4, 2, 0.5)
    assert counts["codes"] == {"defect": 1, "missing_view": 1}
    assert sum(counts["classes"].values()) == 1


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"text": "a-"}, {"A-1", "A-2"}),
        ({"text": "%"}, {"100%"}),
        ({"part": "A-1"}, {"A-1"}),
        ({"verdict": "reject"}, {"100%", MARKUP}),
        ({"until": "2020-01-01"}, set()),
    ],
)
def test_parts_search_applies_filter(station, query, expected):
    assert {row["part"] for row in get_json(station, "/parts", **query)["items"]} == expected


def test_parts_csv_escapes_formula(station):
    assert f"\n'{MARKUP}," in station.get("/parts.csv").text


def test_part_image_reaches_review_queue_and_review_exempts_part_from_retention(station):
    (part,) = get_json(station, "/parts", code="defect")["items"]
    image_id, groups = part["views"][0]["picture"], get_json(station, "/queue")["groups"]
    assert image_id in [item["id"] for group in groups for item in group["items"]]
    post_json(station, f"/pictures/{image_id}/review", objects=[])
    with station.store.read() as connection:
        assert count_parts_before(connection, get_utc_now()) == 3


def test_parts_page_shows_yield_and_opens_part(station, chromium):
    page, errors = chromium.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"{station.home}/#parts?verdict=reject")
    expect(page.locator(".totals")).to_contain_text("50.0 %", timeout=30_000)
    expect(page.get_by_role("row")).to_have_count(3)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("link", name="Review this image")).to_be_visible(timeout=30_000)
    page.close()
    assert errors == []
