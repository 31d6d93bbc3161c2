"""`splatpack info`."""

from typing import Annotated, Any

from splatpack.cli.format_options import with_read_options
from splatpack.cli.parameters import Argument, Option
from splatpack.runtime.report import Report


@with_read_options
def command(
    file: Annotated[str, Argument(metavar="FILE", help="A scene in any format: a path, a folder or a URL.")],
    reading: dict[str, Any],
    stats: Annotated[bool, Option("--stats", help="Add bounds, histograms and the byte budget.")] = False,
) -> Report:
    """Say what a scene file holds. Without --stats, only its header is read."""
    from splatpack.jobs.info import describe
    from splatpack.jobs.scenes import Input

    with Input(file, options=reading) as scene:
        return describe(scene, stats)
