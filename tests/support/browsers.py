"""This module drives the machine's own Chromium with Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright


def _find_chromium():
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if path := shutil.which(name):
            return path
    return None


CHROMIUM = _find_chromium()
"""This is the path of the browser, or None if the machine has none."""


@contextmanager
def chromium():
    """Run a headless browser for the length of a `with` block."""
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=CHROMIUM)) as browser:
        yield browser
