"""Opening and operating the station's pages in Chromium."""

import pytest
from playwright.sync_api import expect

DESKTOP = {"viewport": {"width": 1400, "height": 900}}


@pytest.fixture
def open_page(chromium, api):
    """Opens a page. A script error, an alert or a request to another host fails the test."""
    pages, errors = [], []

    def open_page(fragment, device=DESKTOP, station=api, token="owner"):
        page = chromium.new_page(**device)
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda box: errors.append(box) if box.type == "alert" else box.accept())
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or errors.append(sent.url))
        if secret := station.server.token if token == "owner" else token:
            page.context.add_cookies([{"name": "millsight", "value": secret, "url": station.home}])
        page.goto(f"{station.home}/#{fragment}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_image(page, name):
    """Wait until the Review page shows the image `name` and accepts a decision on it."""
    expect(page.locator(".stage-heading h2")).to_have_text(name)
    expect(get_button(page, "Save")).to_be_enabled()


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
