"""`splatpack render`."""

import re
from typing import Annotated, Any

from splatpack.cli.options import Background, CameraPath, Force, parse_background, parse_up
from splatpack.cli.parameters import Argument, Option, option
from splatpack.errors import OptionError
from splatpack.runtime.report import Report


def command(
    scene: Annotated[str, Argument(metavar="IN", help="A scene, in any format.")],
    output: Annotated[str, Argument(metavar="OUT", help="A .png or .jpg picture, or a .webp turntable.")],
    cameras: CameraPath = None,
    view: Annotated[
        str | None, option("NAME", "Which camera, by name or number. Default: the first.")
    ] = None,
    size: Annotated[str | None, option("WxH", "Pixels, such as 1920x1080, or just a width.")] = None,
    background: Background = None,
    transparent: Annotated[bool, Option("--transparent", help="Leave the background out.")] = False,
    frames: Annotated[int | None, option("N", "Frames in a turntable. Default: 60; 1 gives a still.")] = None,
    sweep: Annotated[
        float | None, option("DEGREES", "A turntable's arc. Default: 360, or the part that was captured.")
    ] = None,
    azimuth: Annotated[float, option("DEGREES", "Walk this far round the subject.")] = 0.0,
    elevation: Annotated[
        float | None, option("DEGREES", "Look down from this far above the horizon.")
    ] = None,
    zoom: Annotated[float, option("FACTOR", "Stand this many times nearer.")] = 1.0,
    up: Annotated[
        str | None, option("AXIS", "Up, such as -y, z or 0,-1,0.2. Default: found from the scene.")
    ] = None,
    force: Force = False,
) -> Report:
    """Draw a picture of a scene, or a turntable. It finds the subject, and which way is up."""
    from splatpack.jobs.pictures import Framing, draw

    framing = Framing(_parse_size(size), azimuth, elevation, zoom, parse_up(up), sweep)
    looks: dict[str, Any] = {"background": parse_background(background), "transparent": transparent}
    return draw(scene, output, cameras, view=view, framing=framing, frames=frames, force=force, **looks)


def _parse_size(text: str | None) -> tuple[int, int | None] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:[x×,]([1-9]\d{0,8}))?", text.lower().replace(" ", ""))):
        raise OptionError(f"--size {text!r} is not a size in pixels; write it like 1920x1080, or just 1920")
    return int(match[1]), int(match[2]) if match[2] else None
