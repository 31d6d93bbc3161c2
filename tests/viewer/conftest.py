"""Headless Chromium, which may reach only the servers that these tests start."""

import shutil
from pathlib import Path

import pytest

from splatpack.viewer.libraries import LIBRARIES

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
ARGUMENTS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture(scope="session")
def assets():
    folder = Path(__file__).parent
    if not all((folder / "node_modules" / library.package).is_dir() for library in LIBRARIES.values()):
        pytest.skip("needs `npm ci` in tests/viewer")
    return folder


@pytest.fixture(scope="module")
def browser(assets):
    """One for each module: while Playwright runs, it holds the thread's event loop, which notebooks need."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=program, args=ARGUMENTS)
        yield launched
        launched.close()
