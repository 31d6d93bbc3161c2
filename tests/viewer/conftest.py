"""Headless Chromium, which may reach only the servers that these tests start."""

import shutil
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import splatpack
from splatpack.viewer.libraries import LIBRARIES
from tests.viewer.hosts import Host
from tests.viewer.tabs import Tab

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
ARGUMENTS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


def chromium():
    """The body of a fixture."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=program, args=ARGUMENTS)
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def assets():
    folder = Path(__file__).parent
    if not all((folder / "node_modules" / library.package).is_dir() for library in LIBRARIES.values()):
        pytest.skip("needs `npm ci` in tests/viewer")
    return folder


@pytest.fixture(scope="module")
def browser(assets):
    """One for each module: while Playwright runs, it holds the thread's event loop, which notebooks need."""
    yield from chromium()


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def new_tab(browser, stack):
    def make(**options):
        tab = Tab(browser, **options)
        stack.callback(tab.page.close)
        return tab

    return make


@pytest.fixture
def serve(assets, stack):
    return lambda *scenes, **options: (
        stack.enter_context(splatpack.view(*scenes, assets=assets, **options)).url
    )


@pytest.fixture
def host(stack):
    return lambda folder, **habits: stack.enter_context(Host(folder, **habits))


@pytest.fixture(scope="session")
def tree_file(tmp_path_factory):
    """A level-of-detail file of the default preset, well over the size that a first frame may take."""
    path = tmp_path_factory.mktemp("tree") / "tree.spk"
    splatpack.compress(splatpack.demo_scene(24_000, 1), path, lod=True, quality=54)
    assert path.stat().st_size > 200_000
    return path


@pytest.fixture(scope="session")
def project(assets, tmp_path_factory):
    """A copy of `app/` in which the decoder is installed from its packed tarball."""
    app, folder = assets / "app", tmp_path_factory.mktemp("project")
    if not ((app / "node_modules").is_dir() and shutil.which("npm")):
        pytest.skip("needs `npm ci` in tests/viewer/app")
    shutil.copytree(app, folder, ignore=shutil.ignore_patterns("node_modules"), dirs_exist_ok=True)
    source, modules = Path(splatpack.__file__).parent / "viewer/static/spk", folder / "node_modules"
    subprocess.run([shutil.which("npm"), "pack", "--silent", source], cwd=folder, check=True)
    with tarfile.open(next(folder.glob("splatpack-*.tgz"))) as tarball:
        tarball.extractall(modules, filter="data")
    (modules / "package").rename(modules / "splatpack")
    for package in (*(app / "node_modules").glob("[!.]*"), assets / "node_modules/fzstd"):
        (modules / package.name).symlink_to(package, target_is_directory=True)
    return folder
