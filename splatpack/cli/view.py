"""`splatpack view`."""

import os
import sys
from typing import Any

from splatpack.cli.command import Argument, command, flag, options_of
from splatpack.cli.options import READING
from splatpack.runtime.options import Option
from splatpack.runtime.report import Report
from splatpack.viewer.api import view


@command(
    Argument("scene", "FILE", "A scene, in any format."),
    Argument("other", "[OTHER]", "A second one, for a split view.", required=False),
    options_of(view, flag("no_open", Option("Print the address, and open no browser."))),
    READING,
)
def main(no_open: bool = False, **options: Any) -> Report:
    """Look at a scene in the browser, or at two in a split view. Serves on loopback until Ctrl-C."""
    return view(browser=not no_open and _has_desktop(), **options)


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
