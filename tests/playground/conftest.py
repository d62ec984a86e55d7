import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import require

# Chromium must not call home.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield running
        running.close()


@pytest.fixture
def page(browser):
    """A test fails if the page throws, breaks its own security policy or opens an alert."""
    complaints = []
    context = browser.new_context(viewport={"width": 1440, "height": 860})
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    opened = context.new_page()
    opened.on("pageerror", complaints.append)
    opened.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda line: "Failed to load resource" in line.text or complaints.append(line.text))
    yield opened
    context.close()
    assert not complaints
