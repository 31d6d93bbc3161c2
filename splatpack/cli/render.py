"""`splatpack render`."""

from typing import Any

from splatpack.cli.command import Argument, Section, command, flags_of, options_of
from splatpack.cli.options import READING
from splatpack.jobs.pictures import Framing, draw
from splatpack.runtime.report import Report


@command(
    Argument("scene", "IN", "A scene, in any format."),
    Argument("output", "OUT", "A .png or .jpg picture, or a .webp turntable."),
    options_of(draw),
    Section("Framing", list(flags_of(Framing).values()), lambda **given: {"framing": Framing(**given)}),
    READING,
)
def main(**options: Any) -> Report:
    """Draw a picture of a scene, or a turntable. It finds the subject, and which way is up."""
    return draw(**options)
