"""`splatpack view`."""

import os
import sys
from typing import Annotated

from splatpack.cli.options import CameraPath, Force, parse_up
from splatpack.cli.parameters import Argument, Option, option
from splatpack.runtime.report import Report

_EXPORT_HELP = "Write a static site here, for any host that honours Range, and do not serve."
_ASSETS_HELP = "A local npm install of the page's libraries, for use offline. Default: a public CDN."
_BUDGET_HELP = "The most splats to draw of a scene. Default: 4 million, and 1 million on a phone or tablet."


def command(
    scene: Annotated[str, Argument(metavar="FILE", help="A scene, in any format.")],
    other: Annotated[str | None, Argument(metavar="[OTHER]", help="A second one, for a split view.")] = None,
    export: Annotated[str | None, option("DIR", _EXPORT_HELP)] = None,
    assets: Annotated[str | None, option("DIR", _ASSETS_HELP)] = None,
    cameras: CameraPath = None,
    up: Annotated[str | None, option("AXIS", "As for render.")] = None,
    budget: Annotated[int | None, option("N", _BUDGET_HELP)] = None,
    port: Annotated[int, option("N", "The port on 127.0.0.1. Default: any free one.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Print the address, and open no browser.")] = False,
    force: Force = False,
) -> Report:
    """Look at a scene in the browser, or at two in a split view. Serves on loopback until Ctrl-C."""
    from splatpack.viewer.api import view

    return view(
        scene,
        other,
        export=export,
        assets=assets,
        cameras=cameras,
        up=parse_up(up),
        budget=budget,
        port=port,
        browser=not no_open and _has_desktop(),
        force=force,
    )


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
