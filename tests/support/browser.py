"""A Chromium page that fails its test on a script error or a network request."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER_COMMANDS = "chromium-headless-shell", "chromium", "chromium-browser", "chrome"
BROWSER = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
pytestmark = pytest.mark.skipif(
    not BROWSER and "CI" not in os.environ, reason="no Chromium on PATH"
)
MARKUP = "</script><img src=x onerror=alert(1)>"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        browser = playwright.chromium.launch(executable_path=BROWSER, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    new_page, errors = chromium.new_page(offline=True), []
    new_page.on("pageerror", lambda error: errors.append(error))
    new_page.on("dialog", lambda dialog: errors.append(dialog.message))
    new_page.on("requestfailed", lambda request: errors.append(request.url))
    yield new_page
    new_page.close()
    assert errors == []
