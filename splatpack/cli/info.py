"""`splatpack info`."""

from typing import Any

from splatpack.api import info
from splatpack.cli.command import Argument, command, options_of
from splatpack.cli.options import READING
from splatpack.runtime.report import Report


@command(
    Argument("scene", "FILE", "A scene in any format: a path, a folder or a URL."), options_of(info), READING
)
def main(**options: Any) -> Report:
    """Say what a scene file holds. Without --stats, only its header is read."""
    return info(**options)
