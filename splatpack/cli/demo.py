"""`splatpack demo`."""

from typing import Any

from splatpack.cli.command import Argument, command, options_of
from splatpack.jobs.demo import run_demo
from splatpack.runtime.report import Report

_FOLDER = "Where the files go. Default: a new folder, splatpack-demo."


@command(Argument("folder", "[DIR]", _FOLDER, required=False), options_of(run_demo))
def main(**options: Any) -> Report:
    """Generate a still life, compress it, and measure and draw the loss from cameras that were held back."""
    return run_demo(**options)
