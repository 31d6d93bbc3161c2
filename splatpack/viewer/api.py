"""`splatpack.view`: serve the viewer, or export it."""

from __future__ import annotations

import html
import os
import threading
import webbrowser
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Unpack

from splatpack.errors import OptionError
from splatpack.jobs.arguments import cameras_in, loaded_cameras
from splatpack.jobs.opening import Eye, Target, Up, Viewpoint, opening_orbit
from splatpack.jobs.options import CAMERAS, Force, Shared, public
from splatpack.jobs.poses import placed_cameras
from splatpack.jobs.scenes import Scene
from splatpack.render.camera_files import Cameras
from splatpack.runtime import progress
from splatpack.runtime.locations import join
from splatpack.runtime.options import Option
from splatpack.runtime.outputs import check_output
from splatpack.runtime.report import Report, Table, format_size
from splatpack.viewer.live import LiveSite
from splatpack.viewer.scenes import prepare
from splatpack.viewer.server import PAGE, size_of
from splatpack.viewer.site import Site, library_files, make_site

_running: set[Viewer] = set()
"""Keeps a viewer's files open when its caller drops the result."""


@dataclass(eq=False)
class Viewer(Report):
    """A running viewer, which serves until it is closed or the process ends. In Jupyter it shows the page."""

    url: str
    scenes: list[str]
    notes: list[str]
    _live: LiveSite = field(repr=False)
    _closed: threading.Event = field(default_factory=threading.Event, repr=False)

    def tables(self) -> list[Table]:
        return [Table([("showing", " and ".join(self.scenes)), ("at", self.url)])]

    def wait(self) -> None:
        """Serve until Ctrl-C, or until another thread closes the viewer."""
        try:
            while not self._closed.wait(1):  # On Windows, Ctrl-C does not end a wait that has no limit.
                pass
        except KeyboardInterrupt:
            self.close()

    def close(self) -> None:
        self._live.close()
        self._closed.set()
        _running.discard(self)

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        style = "width:100%;height:520px;border:0"
        return f'<iframe src="{html.escape(self.url)}" style="{style}" allow="fullscreen"></iframe>'


@dataclass
class SiteReport(Report):
    output: str
    """The path of the site's page."""
    scenes: list[str]
    files: int
    size: int
    notes: list[str]

    def tables(self) -> list[Table]:
        return [Table([(self.output, f"a site of {self.files} files, {format_size(self.size)}")])]


@public()
def view(
    scene: Scene,
    other: Scene | None = None,
    *,
    export: Annotated[
        str | os.PathLike[str] | None,
        Option("DIR", "Write a static site here, for any host that honours Range, and do not serve."),
    ] = None,
    assets: Annotated[
        str | os.PathLike[str] | None,
        Option("DIR", "A local npm install of the page's libraries, for use offline. Default: a public CDN."),
    ] = None,
    cameras: Annotated[Cameras | None, CAMERAS] = None,
    up: Up = None,
    eye: Eye = None,
    target: Target = None,
    budget: Annotated[
        int | None,
        Option(
            "N", "The most splats to draw of a scene. Default: 4 million, and 1 million on a phone or tablet."
        ),
    ] = None,
    port: Annotated[int, Option("N", "The port on 127.0.0.1. Default: any free one.")] = 0,
    browser: bool = False,
    force: Force = False,
    read_options: dict[str, Any] | None = None,
    **shared: Unpack[Shared],
) -> Viewer | SiteReport:
    """Serve a page that shows a scene, or two in a split view, on loopback. Returns at once.

    With `export`, write the page and the scenes to that folder as a static site instead. `assets` is a local
    npm install of the page's libraries, for use offline. `cameras`, `up`, `eye` and `target` set the opening
    view. `budget` caps the splats drawn of a scene. `port` 0 takes any free one; `browser` opens the page.
    """
    if budget is not None and budget < 1:
        raise OptionError(f"--budget must be at least 1 splat, not {budget}")
    if export is not None and port:
        raise OptionError("--export starts no server, and so takes no --port")
    asked = Viewpoint(eye, target, up)
    page = None if export is None else join(os.fspath(export), PAGE)
    if page:
        check_output(page, force)
    libraries = library_files(None if assets is None else Path(assets))
    poses = loaded_cameras(cameras_in(scene) if cameras is None else cameras)

    def build(stack: ExitStack) -> Site:
        shown = prepare([scene] if other is None else [scene, other], stack, read_options)
        placed, moved = placed_cameras(poses or (), shown[0].source)
        for text in moved:
            progress.note(text)
        return make_site(shown, opening_orbit(shown[0].source, placed, asked), libraries, budget)

    if page:
        with ExitStack() as stack:
            return _export(build(stack), page, force)
    live = LiveSite(build, port)
    viewer = Viewer(live.url, [each.name for each in live.site.scenes], _notes(live.site), live)
    _running.add(viewer)
    if browser:
        webbrowser.open(viewer.url)
    return viewer


def _export(site: Site, page: str, force: bool) -> SiteReport:
    site.export(page, force)
    notes = _notes(site) + [
        f"{each.name} went in as half floats, in {format_size(each.file.size)}; "
        "`splatpack compress --lod` makes a far smaller file, which draws from its first bytes."
        for each in site.scenes
        if each.is_copy
    ]
    names, size = [each.name for each in site.scenes], sum(map(size_of, site.files.values()))
    return SiteReport(page, names, len(site.files), size, notes)


def _notes(site: Site) -> list[str]:
    return [note for each in site.scenes for note in each.source.header.notes]
