"""`splatpack demo`."""

from typing import Annotated

from splatpack.cli.options import Force
from splatpack.cli.parameters import Argument, option
from splatpack.runtime.report import Report

_FOLDER_HELP = "Where the files go. Default: a new folder, splatpack-demo."


def command(
    folder: Annotated[str | None, Argument(metavar="[DIR]", help=_FOLDER_HELP)] = None,
    splats: Annotated[int, option("N", "Splats in the scene.")] = 120_000,
    quality: Annotated[float | None, option("DB", "As for compress.")] = None,
    force: Force = False,
) -> Report:
    """Generate a still life, compress it, and measure and draw the loss from cameras that were held back."""
    from splatpack.jobs.demo import run_demo

    return run_demo(folder, splats, quality, force)
