"""Options that several commands share, and the parsing of their values.

`invoke` adds --quiet, --json, --threads, --memory and --scratch to every command by itself.
"""

import os
import re
from typing import Annotated

from splatpack.cli.parameters import Option, option
from splatpack.errors import OptionError
from splatpack.runtime.locations import is_url

Force = Annotated[bool, Option("--force", "-f", help="Replace an output that exists.")]
Scheduler = Annotated[str | None, option("ADDRESS", "Run the work on this Dask scheduler's workers.")]
OutDir = Annotated[
    str | None, option("DIR", "Run a batch: every input, or scene in a folder, gets its own output here.")
]
To = Annotated[str | None, option("ENDING", "How a batch's outputs end, such as spz.")]
CopyRest = Annotated[
    bool, Option("--copy-rest", help="In a batch, also copy every file that is not a scene.")
]

CameraPath = Annotated[
    str | None, option("PATH", "cameras.json, transforms.json, a COLMAP model, or a folder that holds one.")
]
Background = Annotated[
    str | None, option("COLOUR", "A name, #rrggbb, a grey level or r,g,b from 0 to 1. Default: black.")
]
TrainingCameras = Annotated[
    str | None, option("PATH", "The training poses: cameras.json, transforms.json or a COLMAP folder.")
]


def input_and_output(paths: list[str], to: str | None, copy_rest: bool) -> tuple[str, str | None]:
    """The arguments IN [OUT] of a command that is not running a batch."""
    if len(paths) > 2:
        raise OptionError("more than one input needs --out-dir, which runs a batch")
    check_single(paths, to, copy_rest)
    return paths[0], paths[1] if len(paths) == 2 else None


def check_single(paths: list[str], to: str | None, copy_rest: bool) -> None:
    """Name the usual slips in a command line that has no --out-dir."""
    if to is not None:
        raise OptionError(f"--to needs --out-dir; for one scene, name the output, as in out.{to.lstrip('.')}")
    if copy_rest:
        raise OptionError("--copy-rest needs --out-dir, which runs a batch")
    first, last = paths[0], paths[-1]
    if len(paths) > 1 and (os.path.isdir(last) or last.endswith("/")):
        raise OptionError(f"{last}: is a folder; name the output file, or give the folder as --out-dir")
    if len(paths) == 2 and os.path.isfile(last) and not (os.path.lexists(first) or is_url(first)):
        raise OptionError(f"{first}: No such file or directory; the input comes first, then the output")


def parse_numbers(flag: str, text: str | None) -> tuple[float, ...] | None:
    """The numbers in an option's value, such as "1,2,-3"."""
    try:
        return None if text is None else tuple(float(part) for part in text.split(","))
    except ValueError:
        raise OptionError(f"{flag} takes numbers with commas between them, not {text!r}") from None


def parse_background(text: str | None) -> list[float] | None:
    """One grey level, or red, green and blue, from 0 to 1."""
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


def parse_up(text: str | None) -> tuple[float, ...] | None:
    """A direction, from an axis such as "-y" or from its coordinates."""
    if text is None:
        return None
    if match := re.fullmatch(r"([+-]?)([xyz])", text.lower()):
        return tuple(float(match[1] + "1") * (axis == match[2]) for axis in "xyz")
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError as error:
        raise OptionError(f"--up {text!r} is not a direction; write it like -y, z or 0,-1,0.2") from error
