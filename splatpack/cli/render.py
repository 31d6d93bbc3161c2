"""`splatpack render`."""

import re
from typing import Annotated, Any

from splatpack.cli.options import Force
from splatpack.cli.parameters import Argument, Option
from splatpack.errors import OptionError
from splatpack.runtime.report import Report

CameraPath = Annotated[
    str | None,
    Option(metavar="PATH", help="cameras.json, transforms.json, a COLMAP model, or a folder that holds one."),
]
Background = Annotated[
    str | None,
    Option(metavar="COLOUR", help="A name, #rrggbb, a grey level or r,g,b from 0 to 1. Default: black."),
]


def command(
    scene: Annotated[str, Argument(metavar="IN", help="A scene, in any format.")],
    output: Annotated[str, Argument(metavar="OUT", help="A .png or .jpg picture, or a .webp turntable.")],
    cameras: CameraPath = None,
    view: Annotated[
        str | None, Option(metavar="NAME", help="Which camera, by name or number. Default: the first.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Pixels, such as 1920x1080, or just a width.")
    ] = None,
    background: Background = None,
    transparent: Annotated[bool, Option("--transparent", help="Leave the background out.")] = False,
    frames: Annotated[
        int | None, Option(metavar="N", help="Frames in a turntable. Default: 60; 1 gives a still.")
    ] = None,
    sweep: Annotated[
        float | None,
        Option(metavar="DEGREES", help="A turntable's arc. Default: 360, or the part that was captured."),
    ] = None,
    azimuth: Annotated[float, Option(metavar="DEGREES", help="Walk this far round the subject.")] = 0.0,
    elevation: Annotated[
        float | None, Option(metavar="DEGREES", help="Look down from this far above the horizon.")
    ] = None,
    zoom: Annotated[float, Option(metavar="FACTOR", help="Stand this many times nearer.")] = 1.0,
    up: Annotated[
        str | None,
        Option(metavar="AXIS", help="Up, such as -y, z or 0,-1,0.2. Default: found from the scene."),
    ] = None,
    force: Force = False,
) -> Report:
    """Draw a picture of a scene, or a turntable. It finds the subject, and which way is up."""
    from splatpack.pipeline.pictures import Framing, draw

    framing = Framing(_parse_size(size), azimuth, elevation, zoom, parse_up(up), sweep)
    looks: dict[str, Any] = {"background": parse_background(background), "transparent": transparent}
    return draw(scene, output, cameras, view=view, framing=framing, frames=frames, force=force, **looks)


def parse_background(text: str | None) -> list[float] | None:
    if text is None:
        return None
    from PIL import ImageColor

    try:
        if re.fullmatch(r"[\d., ]+", text):
            levels = [float(part) for part in text.split(",")]
        else:
            levels = [level / 255 for level in ImageColor.getrgb(text)[:3]]
    except ValueError:
        levels = []
    if len(levels) not in (1, 3) or max(levels) > 1:
        raise OptionError(
            f"--background {text!r} is not a colour; write it like white, #ff8000, 0.5 or 1,0.5,0"
        )
    return levels


def _parse_size(text: str | None) -> tuple[int, int | None] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:[x×,]([1-9]\d{0,8}))?", text.lower().replace(" ", ""))):
        raise OptionError(f"--size {text!r} is not a size in pixels; write it like 1920x1080, or just 1920")
    return int(match[1]), int(match[2]) if match[2] else None


def parse_up(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([+-]?)([xyz])", text.lower()):
        return tuple(float(match[1] + "1") * (axis == match[2]) for axis in "xyz")
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError as error:
        raise OptionError(f"--up {text!r} is not a direction; write it like -y, z or 0,-1,0.2") from error
