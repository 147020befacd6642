"""The machine's own Chromium, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=CHROMIUM)) as browser:
        yield browser
