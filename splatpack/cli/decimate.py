"""`splatpack decimate`."""

from typing import Any

from splatpack.cli.command import Argument, command, options_of
from splatpack.cli.options import EDITING, READING, SCHEDULER, Writing, writing
from splatpack.jobs.decimate import decimate
from splatpack.runtime.report import Report


@command(
    Argument("scene", "IN", "A scene, or a trainer's output folder."),
    Argument("output", "OUT", "Its ending chooses the format."),
    options_of(decimate, SCHEDULER),
    READING,
    writing(),
    EDITING,
)
def main(scene: str, output: str, writing: Writing, **options: Any) -> Report:
    """Merge splats down to an exact count, keeping brightness and coverage. Edits apply first."""
    return decimate(scene, output, **options | writing.keywords(output))
