"""Options that several jobs share, and `public`, which gives every job the same keywords and errors."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, ParamSpec, TypedDict, TypeVar

from splatpack.edit.settings import Edits
from splatpack.errors import OptionError, UnknownOptionError
from splatpack.formats.reading import RENDER_MODES
from splatpack.formats.registry import Format, all_formats, get_format, split_ending
from splatpack.runtime.locations import file_name
from splatpack.runtime.options import Option, nearest
from splatpack.runtime.progress import Event, watched
from splatpack.runtime.resources import resources

P = ParamSpec("P")
R = TypeVar("R")


def parse_background(text: str) -> list[float]:
    """One grey level, or red, green and blue, from 0 to 1."""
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


def parse_up(text: str) -> tuple[float, ...]:
    """A direction, from an axis such as "-y" or from its coordinates."""
    if match := re.fullmatch(r"([+-]?)([xyz])", text.lower()):
        return tuple(float(match[1] + "1") * (axis == match[2]) for axis in "xyz")
    try:
        return tuple(float(part) for part in text.split(","))
    except ValueError as error:
        raise OptionError(f"--up {text!r} is not a direction; write it like -y, z or 0,-1,0.2") from error


Force = Annotated[bool, Option("Replace an output that exists.", flags=["--force", "-f"])]
RefineSteps = Annotated[int | None, Option("N", "Refine for this many steps.")]
Background = Annotated[
    Any,
    Option(
        "COLOUR",
        "A name, #rrggbb, a grey level or r,g,b from 0 to 1. Default: black.",
        parse=parse_background,
    ),
]
CAMERAS = Option("PATH", "cameras.json, transforms.json, a COLMAP model, or a folder that holds one.")
TRAINING_CAMERAS = Option("PATH", "The training poses: cameras.json, transforms.json or a COLMAP folder.")
UP = Option("AXIS", "Up, such as -y, z or 0,-1,0.2. Default: found from the scene.", parse=parse_up)
INPUT_FORMAT = Option("NAME", "Read as this format, whatever the content.", flags=["--input-format"])
RENDER_MODE = Option(
    "|".join(RENDER_MODES),
    "How the scene was trained, if the file does not say. gsplat and nerfstudio write no tag.",
)


class Shared(TypedDict, total=False):
    """For type checkers: the keywords that `public` takes out of a call before the function sees it."""

    threads: int | None
    memory: int | str | None
    scratch: str | os.PathLike[str] | None
    scheduler: Any
    progress: Callable[[float], object] | None
    cancel: Event | None
    input_format: str | None
    render_mode: str | None
    activated: str | bool | None
    input_axes: str | None
    level: int | None
    partial: bool


def reading_options() -> dict[str, tuple[str, Option]]:
    """Every reading option by the name of its flag, with the keyword that a reader knows it by."""
    pairs = [
        ("format", INPUT_FORMAT),
        ("render_mode", RENDER_MODE),
        *(p for f in all_formats(plugins=False) for p in f.read_options.items()),
    ]
    return {option.keyword(keyword): (keyword, option) for keyword, option in pairs}


def writing_options(formats: Iterable[Format] | None = None) -> dict[str, tuple[str, Option]]:
    """As `reading_options`, for the writers of these formats, or of all."""
    pairs = [p for f in formats or all_formats(plugins=False) for p in f.write_options.items()]
    return {option.keyword(keyword): (keyword, option) for keyword, option in pairs}


def writer_keywords(format: Format, output: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with flags' names, such as `spz_version`, changed to the keywords of this format's writer."""
    own, every = writing_options([format]), writing_options()
    for name in options.keys() - own.keys():
        if name in every and every[name][0] != name:
            owners = [other.name for other in all_formats(plugins=False) if name in writing_options([other])]
            flag = every[name][1].flags[0]
            raise OptionError(
                f"{file_name(output)}: {flag} is for {' or '.join(owners)} output, not {format.name}"
            )
    return {own[name][0] if name in own else name: value for name, value in options.items()}


def public(
    others: Literal["reader", "writer"] | None = None, works: bool = True
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorator for a function of the Python API.

    It applies the keywords of `resources` and of `watched`, unless the function returns before the work is
    done (`works=False`). It gathers the reading options into `read_options`, if the function has that
    parameter. `others` says who gets the keywords that are left: the input's reader, through
    `read_options`; the output's writer, through `**options`; or nobody.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        own = [name for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD]
        shared = [*_LIMITS, *_WATCHING] if works else []

        def sort_out(rest: dict[str, Any], bound: dict[str, Any]) -> dict[str, Any]:
            """The keywords that stand for `rest`, which the function does not name."""
            output, keywords = bound.get("output", bound.get("location")), {}
            format = _named_format(output, bound.get("format")) if others == "writer" else None
            if "read_options" in own:
                reading = _take_reading(rest, format)
                if others == "reader":
                    reading, rest = reading | rest, {}
                keywords["read_options"] = reading | (bound.get("read_options") or {})
                if "taken" in keywords["read_options"]:  # It would pass for that argument of `open_source`.
                    raise OptionError("no reader has an option 'taken'")
            if rest and others is None:
                raise _unknown_keyword(function.__name__, next(iter(rest)), [*own, *shared])
            return keywords | (writer_keywords(format, output, rest) if format else rest)

        @functools.wraps(function)
        def call(*arguments: Any, **given: Any) -> R:
            keywords = {name: value for name, value in given.items() if name in own}
            rest = {name: value for name, value in given.items() if name not in (*own, *shared)}
            if rest or "read_options" in keywords:
                keywords |= sort_out(dict(rest), signature.bind(*arguments, **keywords).arguments)
            limits, watching = ({n: given[n] for n in names if n in given} for names in (_LIMITS, _WATCHING))
            try:
                with resources(**limits), watched(**watching):
                    return function(*arguments, **keywords)
            except UnknownOptionError as error:
                if error.name in rest.keys() - _format_keywords():
                    known = [*own, *shared, *error.known]
                    raise _unknown_keyword(function.__name__, error.name, known) from None
                raise

        return call

    return decorate


_LIMITS = tuple(inspect.signature(resources).parameters)
_WATCHING = tuple(inspect.signature(watched).parameters)
_MISTAKEN = {name: f"edits=Edits({name}=...)" for name in Edits.__dataclass_fields__} | {"overwrite": "force"}
"""Keywords that people expect, and what to write instead."""


def _named_format(output: Any, name: str | None) -> Format | None:
    return get_format(name) if name else None if output is None else split_ending(file_name(output))[1]


def _take_reading(keywords: dict[str, Any], output: Format | None) -> dict[str, Any]:
    """Move the reading options out of `keywords`. One that the output's writer has too, `level`, stays."""
    names = {name: keyword for name, (keyword, _) in reading_options().items()}
    mine = [name for name in keywords if name in names and not (output and name in output.write_options)]
    given = {names[name]: keywords.pop(name) for name in mine}
    return {name: value for name, value in given.items() if value is not None}


def _format_keywords() -> set[str]:
    """Names that are real options of some format, for which "this format lacks it" is the better message."""
    options = reading_options() | writing_options()
    return {*options, *(keyword for keyword, _ in options.values())}


def _unknown_keyword(function: str, name: str, own: list[str]) -> OptionError:
    real = [*own, *(reading_options() if "read_options" in own else ())]
    meant = {word: hint for word, hint in _MISTAKEN.items() if hint.partition("=")[0] in own}
    meant |= {word: word for word in real}
    close = nearest(name, meant, cutoff=0.6)
    hint = f"did you mean {meant[close]}?" if close else f"its keywords are {', '.join(dict.fromkeys(real))}"
    return OptionError(f"{function} has no keyword {name!r}; {hint}")
